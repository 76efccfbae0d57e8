/* What a run did that the state does not show. Pure.
 *
 * A finding is JSON: run, address, kind, reason, and for a resource its id, import_block and target, which is
 * its address today. Those of kind "lost" may be imported, and carry "secrets", "unused" and "room" ("forget"
 * or "park") for that. Those of kind "unprovisioned" may be tainted, and those of kind "moved" forgotten.
 *
 * A repeat is a create that was cut off and that the next apply can safely make again. It needs nobody. */
#pragma once

#include "recovery/journal.h"

#define UNKNOWN_ID "ITS-ID"
#define NOT_DECLARED                                                                                         \
    "the run created it, but this checkout does not declare it. Check out the run's commit, or delete it"

typedef struct {
    const Claim *claim;
    const Journal *journal;
    const json_t *index; /* state_file_index's */
    const json_t *moves; /* moves_read's, or NULL */
    bool untouched;      /* nothing has written the state since */
} DeadRun;

/* It ended by itself, and the engine saved all that it had begun. */
bool run_lost_nothing(const Claim *claim);
/* Whether the journal may lack events that matter. */
bool journal_is_cut(const Journal *journal, const Claim *claim);

void losses_find(const DeadRun *dead, json_t *findings, json_t *repeats, List *notes);

json_t *finding_new(const char *run, const char *address, const char *kind, const char *format, ...)
    PRINTF(4, 5);
void finding_set(json_t *finding, const char *kind, const char *format, ...) PRINTF(3, 4);
bool finding_is(const json_t *finding, const char *kind);
/* The engine can settle it, given a checkout. */
bool finding_is_automatic(const json_t *finding);
