/* What is known of a runner's unit while it has no Listener. It is kept on disk, since the supervisor, the
 * coordinator and `doctor` each start at any moment. */
#pragma once

#include "providers/runner.h"

typedef struct {
    char root[1024]; /* the runner's folder */
    char registration[REGISTRATION_SIZE];
    bool ephemeral;
    json_t *stored; /* as last read */
} Memory;

/* Takes over what another program has stored since the last call. */
void memory_load(Memory *memory, const char *unit);
/* If the disk refuses, this program still remembers. */
void memory_save(Memory *memory, const char *unit);
/* From the runner's .runner file. Changes nothing if that cannot be read. */
void memory_read_settings(Memory *memory, pid_t listener);
