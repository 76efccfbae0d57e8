/* What a run did that the state does not show. Pure.
 *
 * A finding is JSON: run, address, kind, reason, and for a resource its id and import_block.
 * Those of kind "lost" may be adopted, and carry "secrets" and "room" ("forget" or "park") for that. */
#pragma once

#include "recovery/journal.h"

#define UNKNOWN_ID "ITS-ID"
#define NOT_DECLARED                                                                                         \
    "the run created it, but this checkout does not declare it. Check out the run's commit, or delete it"

/* `index` is state_file_index's. */
void losses_find(const char *run, const json_t *claim, const Journal *journal, const json_t *index,
                 json_t *findings, List *notes);

json_t *finding_new(const char *run, const char *address, const char *kind, const char *format, ...)
    PRINTF(4, 5);
void finding_set(json_t *finding, const char *kind, const char *format, ...) PRINTF(3, 4);
bool finding_is(const json_t *finding, const char *kind);
