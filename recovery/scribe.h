/* The scribe, which a keeper starts as the run's user. See terraform/scribe_link.h. */
#pragma once

#include "recovery/recovery.h"
#include "terraform/apply_args.h"
#include "terraform/checkout.h"
#include "terraform/plan_file.h"

#include <pthread.h>

typedef struct {
    json_t *order;
    const char *run;
    List command, environment;
    EngineOptions options;
    Engine engine;
    Checkout checkout;
    pthread_t reader;
    bool reading_checkout;
    bool opened, unknown_backend, credentials_last;
    Error trouble; /* why not */
    Recovery recovery;
    Millis loaded_at;
    bool mended, saves_each;
    bool borrowed; /* the kept lock, for an engine that is yet to start */
    char backend_type[32];
    bool has_plan; /* at SCRIBE_PLAN_FD */
    PlanFile plan_file;
    bool state_assumed; /* the plan is encrypted, so it may be for another state than the directory's */
    char plan_hash[65];
    JournalWriter journal;
} Scribe;

int scribe_main(void);
/* scribe_check.c. Returns the exit code that ends the run, or 0. `plan` is NULL before there is one. */
int scribe_check(Scribe *scribe, json_t *plan);
/* scribe_watch.c. From "started" to the end. */
void scribe_watch(Scribe *scribe, const json_t *started);
/* scribe_plan.c. On "killed". The plan may have taken its lock too lately for anyone to have claimed it. */
void scribe_bury_plan(Scribe *scribe, const json_t *killed);
/* From "planning" to "ended". */
void scribe_watch_plan(Scribe *scribe, const json_t *planning);
