/* Journals a running apply, and claims its lock. */
#include "recovery/scribe_watch.h"

#include "base/log.h"
#include "base/message.h"
#include "recovery/commits.h"
#include "recovery/engines.h"
#include "terraform/engine.h"
#include "terraform/run.h"
#include "terraform/scribe_link.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#define TICK 10
/* An apply that ends sooner needs no journal, and no provider has created anything by then. */
#define BRIEF 300
#define EVIDENCE_GAP 200
/* Terraform says how it ended sooner than this after it has unlocked. */
#define UNLOCK_TO_END 300

void watch_open_output(Watch *watch, const json_t *started) {
    static const char *const names[] = {"stdout", "stderr"};
    const json_t *order = watch->scribe->order;
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", json_text(order, "folder"), names[i]);
        watch->files[i] = i && json_flag(order, "merge_output") ? -1 : open(path, O_RDONLY | O_CLOEXEC);
        watch->offsets[i] = json_int(started, names[i]);
        watch->readers[i] = (OutputReader){journal_event, &watch->scribe->journal};
    }
}

bool watch_saw_ending(const Watch *watch) {
    return watch->readers[0].over || watch->readers[1].over;
}

bool watch_knows_state(const Watch *watch) {
    return !watch->scribe->state_assumed || json_at(watch->claim, "lock_id");
}

static void note_hole(Watch *watch) {
    if (!watch->hole)
        journal_mark(&watch->scribe->journal, "hole");
    watch->hole = true;
}

static void keep_room(Watch *watch) {
    static const int streams[] = {STDOUT_FILENO, STDERR_FILENO};
    for (size_t i = 0; i < COUNT(streams); i++)
        watch->output_lost |= watch->files[i] >= 0 && !run_output_reserve(streams[i], &watch->reserved[i]);
    if (watch->output_lost)
        note_hole(watch);
}

static void read_output(Watch *watch) {
    keep_room(watch);
    for (size_t i = 0; i < COUNT(watch->readers); i++)
        output_follow(&watch->readers[i], watch->files[i], &watch->offsets[i]);
    watch->events = watch->readers[0].events;
}

json_t *watch_claim_new(const Scribe *scribe, const json_t *started) {
    ProcessId child = json_process(started, "process");
    json_t *claim =
        claim_new(&scribe->recovery.witness, "run", getuid(), child, child.pid, json_time(started, "at"));
    json_put_process(claim, "scribe", process_id(getpid()));
    json_put_flag(claim, "changes", true);
    json_put_flag(claim, "keeps_lock", true);
    json_put_flag(claim, "journal", true);
    json_put_flag(claim, "saves_each", scribe->saves_each);
    json_put_flag(claim, "unplanned", !scribe->journal.planned);
    json_put_int(claim, "clock_behind_ms", scribe->recovery.state.clock_behind);
    json_put_flag(claim, "waits", scribe->options.waits);
    json_put_flag(claim, "lockless", !scribe->options.locks);
    json_put_int(claim, "creates", (int64_t)scribe->journal.creates);
    json_put_text(claim, "lineage", text_or(scribe->plan_file.lineage, NULL));
    json_put_text(claim, "account", text_or(scribe->recovery.state.backend->account, NULL));
    json_put_flag(claim, "state_assumed", scribe->state_assumed);
    json_put_text(claim, "plan", text_or(scribe->plan_hash, NULL));
    json_put_text(claim, "job_url", text_or(json_text(scribe->order, "job_url"), NULL));
    json_put_text(claim, "commit", text_or(scribe->checkout.commit, NULL));
    return claim;
}

/* An earlier failure to create what exists is about to be repeated, or has been mended. */
static void drop_stale_advice(const Recovery *recovery, json_t *patch) {
    AUTO_JSON json_t *keep = json_object();
    for (size_t i = 0; i < json_array_size(recovery->findings); i++)
        if (!finding_is(json_array_get(recovery->findings, i), "exists"))
            json_put_flag(keep, json_text(json_array_get(recovery->findings, i), "run"), true);
    JSON_EACH (repeat, recovery->repeats)
        json_put_flag(keep, json_text(repeat, "run"), true);
    for (size_t i = 0; i < json_array_size(recovery->findings); i++) {
        const char *run = json_text(json_array_get(recovery->findings, i), "run");
        if (!json_object_get(keep, run))
            json_put_flag(patch_entry(patch, "claims", run), "dismissed_whole", true);
    }
}

static void close_imported(const Recovery *recovery, json_t *patch) {
    for (size_t i = 0; i < json_array_size(recovery->findings); i++)
        if (json_flag(json_array_get(recovery->findings, i), "in_plan"))
            finding_dismiss(json_array_get(recovery->findings, i), "an apply imported it", patch);
    JSON_EACH (repeat, recovery->repeats)
        if (json_flag(repeat, "in_plan"))
            finding_dismiss(repeat, "an apply created it", patch);
}

bool watch_send_claim(Watch *watch, bool succeeded, Error *error) {
    Scribe *scribe = watch->scribe;
    State *state = &scribe->recovery.state;
    json_t *patch = json_object();
    bool untouched = json_at(watch->claim, "ended_at") && !watch->events && !watch->hole;
    bool commits = !watch->commit_sent && (succeeded || watch->events) && watch_knows_state(watch);
    json_object_set(json_child(patch, "claims"), scribe->run, succeeded ? json_null() : watch->claim);
    json_put_text(patch, "table", state->backend->table);
    drop_stale_advice(&scribe->recovery, patch);
    if (succeeded)
        close_imported(&scribe->recovery, patch);
    if (*scribe->plan_hash && (succeeded || untouched))
        patch_remove(patch, "plans", scribe->plan_hash);
    else if (*scribe->plan_hash)
        json_object_set_new(json_child(patch, "plans"), scribe->plan_hash,
                            json_pack("{sO ss}", "at", json_at(watch->claim, "at"), "run", scribe->run));
    if (commits)
        commit_record(&scribe->checkout, scribe->run, watch->claim, patch);
    if (!ledger_merge(state, patch, error))
        return false;
    watch->commit_sent |= commits;
    watch->claim_unsent = false;
    return true;
}

bool watch_send_all(Watch *watch) {
    Scribe *scribe = watch->scribe;
    Error error;
    if (monotonic_now() < watch->retry_at)
        return false;
    /* A claim that says the run has ended must not be there before the journal's last lines are. */
    bool ended = json_at(watch->claim, "ended_at") != NULL;
    if ((ended || !watch->claim_unsent || watch_send_claim(watch, false, &error)) &&
        journal_flush(&scribe->journal, &error) &&
        (!watch->claim_unsent || watch_send_claim(watch, false, &error)))
        return true;
    if (!watch->warned)
        say("warning: the journal is not reaching storage, and Launchpad keeps trying: %s", error.text);
    watch->warned = true;
    watch->retry_at = monotonic_now() + RETRY_GAP;
    return false;
}

/* The lock that is there is this run's only if the run held one both before and after the look. */
void watch_claim_lock(Watch *watch) {
    Scribe *scribe = watch->scribe;
    State *state = &scribe->recovery.state;
    Millis now = monotonic_now();
    if (json_at(watch->claim, "lock_id") || json_flag(watch->claim, "lockless") || watch_saw_ending(watch) ||
        (now < watch->evidence_at && (watch->events == watch->candidate_events)))
        return;
    watch->evidence_at = now + EVIDENCE_GAP;
    ProcessId engine = engine_in_group((pid_t)json_int(watch->claim, "group"));
    bool later_event = *watch->candidate && watch->events > watch->candidate_events;
    watch->candidate_events = watch->events;
    if (!*watch->candidate) {
        StateLock lock;
        Error ignored;
        if ((!watch->events && !engine_has_child(engine, true)) ||
            !state->backend->can->look(state->backend, state->key, &lock, &ignored) || !lock.held ||
            !claim_fits(watch->claim, &lock))
            return;
        SET_TEXT(watch->candidate, "%s", lock.id);
        read_output(watch);
        watch->candidate_at = monotonic_now();
        watch->candidate_events = watch->events;
    }
    bool lasted = now - watch->candidate_at > UNLOCK_TO_END && process_alive(engine);
    if (!later_event && !lasted && !engine_has_child(engine, !watch->events))
        return;
    json_put_text(watch->claim, "lock_id", watch->candidate);
    watch->claim_unsent = true;
}

bool watch_is_running(Watch *watch) {
    struct pollfd wait = {watch->keeper_gone || watch->code >= 0 ? -1 : STDIN_FILENO, POLLIN, 0};
    if (poll(&wait, 1, wait.fd < 0 ? 10 * TICK : TICK) > 0) {
        AUTO_JSON json_t *message = scribe_receive(STDIN_FILENO);
        watch->keeper_gone = !message;
        watch->code = message ? (int)json_int(message, "code") : -1;
    }
    if (watch->code == 0)
        return false;
    return (!watch->keeper_gone && watch->code < 0) ||
           watch->scribe->recovery.witness.process(watch->claim) != HOLDER_DEAD;
}

static void note_cleanliness(Watch *watch) {
    const Checkout *checkout = &watch->scribe->checkout;
    if (*checkout->commit && !json_at(watch->claim, "clean"))
        json_put_flag(watch->claim, "clean", checkout_is_clean(checkout));
}

static void follow(Watch *watch) {
    Scribe *scribe = watch->scribe;
    Error ignored;
    watch_send_claim(watch, false, &ignored);
    for (Millis end = monotonic_now() + BRIEF; monotonic_now() < end;)
        if (!watch_is_running(watch))
            return;
    note_cleanliness(watch);
    while (watch_is_running(watch)) {
        read_output(watch);
        watch_send_all(watch);
        watch_claim_lock(watch);
        watch->claim_unsent |=
            watch->events && !watch->commit_sent && *scribe->checkout.commit && watch_knows_state(watch);
        watch_send_all(watch);
    }
}

void scribe_watch(Scribe *scribe, const json_t *started) {
    if (!scribe->opened) {
        if (!scribe->unknown_backend)
            say("warning: the state was not checked and this run has no journal, so after a crash nothing "
                "would tell what was in flight: %s",
                scribe->trouble.text);
        json_decref(scribe_receive(STDIN_FILENO));
        scribe_rescue(scribe, json_time(started, "at"), NULL, false);
        return;
    }
    const State *state = &scribe->recovery.state;
    if (scribe->options.silent)
        say("note: -concise hides what is being created, so after a crash each planned create is in doubt");
    if (!state->beside && !state->shared)
        say("note: this backend has no room beside the state, so the journal stays on this machine");
    Watch watch = {scribe, watch_claim_new(scribe, started), .claim_unsent = true, .code = -1};
    watch_open_output(&watch, started);
    keep_room(&watch);
    if (scribe->options.silent || watch.files[0] < 0)
        note_hole(&watch);
    follow(&watch);
    read_output(&watch);
    note_cleanliness(&watch);
    if (watch.code != 0)
        watch_end_badly(&watch);
    else
        watch_end_well(&watch);
    json_decref(watch.claim);
}
