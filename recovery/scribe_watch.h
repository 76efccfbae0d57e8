/* What the scribe knows of a running engine. */
#pragma once

#include "recovery/scribe.h"

#define RETRY_GAP SECOND

typedef struct {
    Scribe *scribe;
    json_t *claim;
    OutputReader readers[2];
    int files[2];
    int64_t offsets[2], reserved[2];
    size_t events;
    Millis retry_at, evidence_at;
    bool claim_unsent, commit_sent, warned;
    bool output_lost;   /* to a full disk */
    bool hole;          /* the journal may lack events, by that or by -concise */
    char candidate[64]; /* the lock that was held when it last looked */
    Millis candidate_at;
    size_t candidate_events;
    int code; /* -1 until the keeper says */
    bool keeper_gone;
} Watch;

/* scribe_watch.c */
json_t *watch_claim_new(const Scribe *scribe, const json_t *started);
void watch_open_output(Watch *watch, const json_t *started);
void watch_claim_lock(Watch *watch);
bool watch_send_claim(Watch *watch, bool succeeded, Error *error);
bool watch_send_all(Watch *watch);
/* Waits a moment for the keeper's word. */
bool watch_is_running(Watch *watch);
bool watch_saw_ending(const Watch *watch);
/* Its plan names this state, or it was seen to hold this state's lock. */
bool watch_knows_state(const Watch *watch);

/* scribe_end.c */
void scribe_rescue(Scribe *scribe, Millis since, const char *lock_id, bool unlocked);
/* recovery_mend, after this run's own engine has ended. */
MUST_USE bool scribe_mend_own(Recovery *recovery, const json_t *claim, Error *error);
/* After a mend. */
void scribe_tell_of_nameless_lock(const Recovery *recovery);
void watch_end_badly(Watch *watch);
void watch_end_well(Watch *watch);
