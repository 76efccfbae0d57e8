/* A claim ties a process, on one boot of one machine, to a state and, once that is certain, to a lock's id.
 * A lock's own "user@host" proves nothing: host names repeat. */
#pragma once

#include "base/process.h"

/* For a field whose "no" must overwrite a stored "yes", or differs from saying nothing. */
typedef enum {
    ANSWER_NONE,
    ANSWER_NO,
    ANSWER_YES,
} Answer;

/* It borrows its text and its JSON, so one that was read lasts until the ledger is next loaded or saved. */
typedef struct {
    const char *id;   /* NULL if there is no such claim */
    const char *kind; /* "run", "step" or "recover" */
    char who[256];
    Millis at, ended_at;
    json_t *machine; /* as LivenessCheck has it */
    ProcessId process, recorder;
    int64_t group;     /* 0, or the process group in which any engine counts as the process */
    int64_t member_of; /* a step's own process group */

    /* What the process set out to do. */
    const char *lock_id, *account, *lineage, *plan, *job_url, *commit;
    int64_t creates, clock_behind;
    bool changes, keeps_lock, journal, saves_each, unplanned, lockless, state_assumed;
    Answer waits, clean;

    /* How it ended. */
    bool orderly, saved, lock_failed, interrupted;

    /* What recoveries have found since. */
    const char *declared_dead, *seen_by;
    bool lock_gone, dismissed_whole;
    Answer unlocked, kept, harmless;
    json_t *lent_to; /* the claim of the process that has borrowed the kept lock */
    json_t *open, *weighed_events;
    json_t *dismissed, *rejected, *found, *stored_early; /* by address */
} Claim;

static inline Answer answer_of(bool yes) {
    return yes ? ANSWER_YES : ANSWER_NO;
}

Claim claim_read(const char *id, const json_t *stored);
Claim claim_find(const json_t *ledger, const char *id);
/* Goes through the ledger's claims, from a zeroed one. */
bool claim_next(const json_t *ledger, Claim *claim);

/* Only the fields that are set, so a merge keeps all others, unknown ones too. A JSON null removes one. */
json_t *claim_to_json(const Claim *claim);
/* Adds those fields to a patch of the ledger. */
void claim_patch(json_t *patch, const Claim *change);
