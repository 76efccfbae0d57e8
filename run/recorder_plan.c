/* A plan changes nothing, but it holds the lock. */
#include "run/recorder_watch.h"

#include "base/log.h"

static Claim make_plan_claim(const Recorder *recorder, const json_t *message) {
    Claim claim = watch_claim_new(recorder, message);
    claim.changes = claim.keeps_lock = claim.journal = false;
    return claim;
}

/* NULL withdraws it. */
static bool send_plan_claim(Recorder *recorder, const Claim *claim, Error *error) {
    AUTO_FREE char *id = xasprintf("plan-%s", recorder->run);
    json_t *patch = json_object();
    json_object_set_new(json_child(patch, "claims"), id, claim ? claim_to_json(claim) : json_null());
    json_put_text(patch, "table", recorder->recovery.state.backend->table);
    return ledger_merge(&recorder->recovery.state, patch, error);
}

static void free_plan_lock(Recorder *recorder, Claim *claim) {
    Recovery *recovery = &recorder->recovery;
    claim->ended_at = wall_now();
    recovery->engine = NULL;
    recovery->unattended = true;
    recovery->liveness.patient = false;
    Error error;
    bool ok = send_plan_claim(recorder, claim, &error) && recorder_repair_own(recovery, claim, &error);
    recovery_end(recovery);
    recovery_print_outcome(recovery, stderr);
    if (!ok)
        say("the plan may have left its lock: %s. See: launchpadctl recover", error.text);
    else
        recorder_tell_of_nameless_lock(recovery);
}

/* With 0 or 1 it has unlocked, unless the reply to its lock was lost. -detailed-exitcode gives 2, and so does
 * a crash. */
static bool may_have_left_lock(Recorder *recorder, const json_t *started, int code, Claim *claim) {
    if (code != 1)
        return code != 0;
    Watch watch = {recorder};
    bool failed = false;
    watch_open_output(&watch, started);
    for (size_t i = 0; i < COUNT(watch.readers); i++) {
        watch.readers[i].visit = NULL;
        output_follow(&watch.readers[i], watch.files[i], &watch.offsets[i]);
        failed |= watch.readers[i].lock_failed;
        output_clear(&watch.readers[i]);
        close_descriptor(&watch.files[i]);
    }
    claim->orderly = true;
    claim->lock_failed = failed;
    return failed;
}

void recorder_free_plan_lock(Recorder *recorder, const json_t *killed) {
    Claim claim = make_plan_claim(recorder, killed);
    if (may_have_left_lock(recorder, killed, (int)json_int(killed, "code"), &claim))
        free_plan_lock(recorder, &claim);
}

void recorder_watch_plan(Recorder *recorder, const json_t *planning) {
    Watch watch = {recorder, make_plan_claim(recorder, planning), .files = {-1, -1}, .claim_unsent = true,
                   .code = -1};
    Error ignored;
    do {
        watch_claim_lock(&watch);
        if (watch.claim_unsent && monotonic_now() >= watch.retry_at) {
            watch.claim_unsent = !send_plan_claim(recorder, &watch.claim, &ignored);
            watch.retry_at = watch.claim_unsent ? monotonic_now() + RETRY_GAP : 0;
        }
    } while (watch_is_running(&watch));
    if (may_have_left_lock(recorder, planning, watch.code, &watch.claim))
        free_plan_lock(recorder, &watch.claim);
    else if (!send_plan_claim(recorder, NULL, &ignored))
        say(WARNING "cannot record that the plan has ended, which the next run will correct: %s",
            ignored.text);
}
