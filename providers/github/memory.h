/* What is known of a runner's unit while it has no Listener. It is kept on disk, since the supervisor, the
 * coordinator and `doctor` each start at any moment. */
#pragma once

#include "providers/runner.h"

typedef struct {
    char root[1024]; /* the runner's folder */
    char registration[REGISTRATION_SIZE];
    bool ephemeral;    /* it takes one job */
    ProcessId settled; /* the Listener that those two are of */
    /* For a unit that svc.sh did not name: its file, as it was when the unit proved to be the runner's. */
    char unit_file[1024];
    Millis unit_file_changed;
    bool connected;     /* some Listener has listened */
    bool used;          /* the last one to listen took its one job */
    bool took_job;      /* and nobody has stopped the unit since */
    Millis finished_at; /* when that one was first seen gone */
    json_t *stored;     /* as last read */
} Memory;

/* The units that something is stored about. */
MUST_USE bool memory_units(List *units, Error *error);
/* Takes over what another program has stored since the last call. */
void memory_load(Memory *memory, const char *unit);
/* If the disk refuses, this program still remembers. */
void memory_save(Memory *memory, const char *unit);
/* From the runner's .runner file. Changes nothing if that cannot be read. */
void memory_read_settings(Memory *memory, pid_t listener);
