/* Runs a program that is not ours, as root and free of our unit's confinement: what an operator's command or
 * az needs cannot be known. systemd starts it in a unit of its own. */
#pragma once

#include "base/clock.h"

typedef struct {
    const char *name; /* for people */
    const List *argv, *environment;
    int out, err;
    Millis timeout; /* after which it is killed, with its process group */
} Unconfined;

/* Whether this process is in one of the confined units. */
bool process_is_confined(void);
/* True once it has ended by itself, whatever its exit code. */
MUST_USE bool unconfined_run(const Unconfined *what, int *code, Error *error);
