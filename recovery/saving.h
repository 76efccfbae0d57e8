/* Has the engine store its state after every resource, so that a crash loses nothing that has finished. */
#pragma once

#include "recovery/recovery.h"

#define SAVE_INTERVAL_VARIABLE "TF_STATE_PERSIST_INTERVAL"
/* In seconds, and at least 20. This many overflow Go's count of nanoseconds, so a save is always due. An
 * engine that repairs the overflow would save nothing until the end: never set it without a trial. */
#define ALWAYS_DUE "9223372037"

typedef struct {
    const char *version; /* the engine's, as its plan gives it; or NULL */
    size_t state_size, changes;
    const char *backend; /* its type */
} Workload;

/* Whether to set the variable. If not, it says what a crash would lose. */
bool saving_choose(Engine *engine, const Workload *workload);
/* The same for an apply whose plan nobody has seen. */
bool saving_choose_unplanned(Engine *engine, const char *backend);

/* saving_trial.c. Applies a harmless configuration to a backend on loopback, and counts the saves. */
MUST_USE bool saving_try(const Engine *engine, const char *version, bool *obeys, Error *error);
