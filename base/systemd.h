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

/* How a service is set up, and how it last ended. */
typedef struct {
    char *file, *file_state, *folder, *type, *restart, *state, *result;
    List command; /* the words of ExecStart, which can hold secrets */
    bool transient;
    pid_t main_pid;
    uint64_t left_active_at, main_ended_at; /* monotonic, and 0 if it never did */
} ServiceFacts;

typedef struct {
    const char *name, *description, *program;
    int input, output; /* become the program's standard input and output */
} TransientUnit;

MUST_USE bool systemd_list(Systemd *systemd, const char *pattern, Unit **units, size_t *count, Error *error);
/* Fills in the name and the path. ERROR_NOT_FOUND if no unit holds the process. */
MUST_USE bool systemd_unit_of(Systemd *systemd, pid_t pid, Unit *unit, Error *error);
MUST_USE bool systemd_describe(Systemd *systemd, const Unit *unit, ServiceFacts *service, Error *error);
void service_facts_clear(ServiceFacts *service);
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
