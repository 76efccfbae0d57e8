/* The few calls to systemd that Launchpad makes. A Systemd belongs to one thread, and connects on demand. */
#pragma once

#include "base/error.h"

typedef struct {
    struct sd_bus *bus;
} Systemd;

typedef struct {
    char name[256];
    char path[1024]; /* on the bus */
    bool stopped;    /* inactive or failed, with no start queued */
    bool stopping;
} Unit;

typedef struct {
    const char *name, *description, *program;
    int input, output; /* become the program's standard input and output */
} TransientUnit;

MUST_USE bool systemd_list(Systemd *systemd, const char *pattern, Unit **units, size_t *count, Error *error);
char *systemd_service_property(Systemd *systemd, const Unit *unit, const char *name, Error *error);
/* `type` is the property's on the bus: 'i', 'u' or 't'. */
MUST_USE bool systemd_service_number(Systemd *systemd, const Unit *unit, const char *name, char type,
                                     uint64_t *number, Error *error);
/* These three queue the job and return. */
MUST_USE bool systemd_start(Systemd *systemd, const char *unit, Error *error);
MUST_USE bool systemd_stop(Systemd *systemd, const char *unit, Error *error);
MUST_USE bool systemd_start_transient(Systemd *systemd, const TransientUnit *unit, Error *error);
MUST_USE bool systemd_reload(Systemd *systemd, Error *error);
/* Asks logind to hold off shutdown and sleep until the returned descriptor is closed. -1 on failure. */
int systemd_inhibit(Systemd *systemd, const char *why, Error *error);
void systemd_close(Systemd *systemd);
