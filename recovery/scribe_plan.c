/* A plan changes nothing, but it holds the lock. */
#include "recovery/scribe_watch.h"

#include "base/log.h"

static json_t *make_plan_claim(const Scribe *scribe, const json_t *message) {
    json_t *claim = watch_claim_new(scribe, message);
    json_put_flag(claim, "changes", false);
    json_put_flag(claim, "keeps_lock", false);
    json_put_flag(claim, "journal", false);
    return claim;
}

/* NULL withdraws it. */
static bool send_plan_claim(Scribe *scribe, json_t *claim, Error *error) {
    AUTO_FREE char *id = xasprintf("plan-%s", scribe->run);
    json_t *patch = json_object();
    json_object_set(json_child(patch, "claims"), id, claim ? claim : json_null());
    json_put_text(patch, "table", scribe->recovery.state.backend->table);
    return ledger_merge(&scribe->recovery.state, patch, error);
}

static void bury_plan(Scribe *scribe, json_t *claim) {
    Recovery *recovery = &scribe->recovery;
    json_put_time(claim, "ended_at", wall_now());
    recovery->engine = NULL;
    recovery->unattended = true;
    recovery->witness.patient = false;
    Error error;
    bool ok = send_plan_claim(scribe, claim, &error) && scribe_mend_own(recovery, claim, &error);
    recovery_end(recovery);
    recovery_print_outcome(recovery, stderr);
    if (!ok)
        say("the plan may have left its lock: %s. See: launchpadctl recover", error.text);
    else
        scribe_tell_of_nameless_lock(recovery);
}

/* With 0 or 1 it has unlocked, unless the reply to its lock was lost. -detailed-exitcode gives 2, and so does
 * a crash. */
static bool may_have_left_lock(Scribe *scribe, const json_t *started, int code, json_t *claim) {
    if (code != 1)
        return code != 0;
    Watch watch = {scribe};
    bool failed = false;
    watch_open_output(&watch, started);
    for (size_t i = 0; i < COUNT(watch.readers); i++) {
        watch.readers[i].visit = NULL;
        output_follow(&watch.readers[i], watch.files[i], &watch.offsets[i]);
        failed |= watch.readers[i].lock_failed;
        output_clear(&watch.readers[i]);
        close_descriptor(&watch.files[i]);
    }
    json_put_flag(claim, "orderly", true);
    json_put_flag(claim, "lock_failed", failed);
    return failed;
}

void scribe_bury_plan(Scribe *scribe, const json_t *killed) {
    AUTO_JSON json_t *claim = make_plan_claim(scribe, killed);
    if (may_have_left_lock(scribe, killed, (int)json_int(killed, "code"), claim))
        bury_plan(scribe, claim);
}

void scribe_watch_plan(Scribe *scribe, const json_t *planning) {
    AUTO_JSON json_t *claim = make_plan_claim(scribe, planning);
    Watch watch = {scribe, claim, .files = {-1, -1}, .claim_unsent = true, .code = -1};
    Error ignored;
    do {
        watch_claim_lock(&watch);
        if (watch.claim_unsent && monotonic_now() >= watch.retry_at) {
            watch.claim_unsent = !send_plan_claim(scribe, claim, &ignored);
            watch.retry_at = watch.claim_unsent ? monotonic_now() + RETRY_GAP : 0;
        }
    } while (watch_is_running(&watch));
    if (may_have_left_lock(scribe, planning, watch.code, claim))
        bury_plan(scribe, claim);
    else if (!send_plan_claim(scribe, NULL, &ignored))
        say("warning: the plan's claim stays until the next run: %s", ignored.text);
}
