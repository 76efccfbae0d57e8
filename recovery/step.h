/* An engine that an ordinary step started. Nobody tells us of it, so it is watched from outside. */
#pragma once

#include "recovery/engines.h"
#include "recovery/ledger.h"
#include "recovery/proof.h"

typedef struct {
    LocalEngine engine;
    json_t *where; /* local_engine_state's */
    bool claimed;
    Millis next_look;
    char candidate[64]; /* the lock that was held at the last look */
} StepWatch;

/* Claims the lock on `state` once it is sure to be this engine's. */
MUST_USE bool step_claim(StepWatch *step, State *state, const LivenessCheck *liveness, Error *error);
/* After its end: spools its errored state, if it left one. */
void step_rescue(const StepWatch *step);
void step_clear(StepWatch *step);
