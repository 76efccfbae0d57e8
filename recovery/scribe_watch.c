/* Journals a running apply, claims its lock, and looks after what it leaves behind. */
#include "recovery/scribe.h"

#include "base/container.h"
#include "base/log.h"
#include "base/message.h"
#include "recovery/commits.h"
#include "recovery/engines.h"
#include "recovery/rescue.h"
#include "terraform/engine.h"
#include "terraform/scribe_link.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#define TICK 10
/* An apply that ends sooner needs no journal, and no provider has created anything by then. */
#define BRIEF 300
#define QUIET_AFTER SECOND
#define RETRY_GAP SECOND
#define EVIDENCE_GAP 200
/* Terraform says how it ended sooner than this after it has unlocked. */
#define UNLOCK_TO_END 300
#define LINGER (30 * MINUTE)

typedef struct {
    Scribe *scribe;
    json_t *claim;
    OutputReader readers[2];
    int files[2];
    int64_t offsets[2];
    size_t events;
    Millis last_event, retry_at, evidence_at;
    bool claim_unsent, commit_sent, quiet, warned;
    char candidate[64]; /* the lock that was held when it last looked */
    Millis candidate_at;
    size_t candidate_events;
    int code; /* -1 until the keeper says */
    bool keeper_gone;
} Watch;

static void open_output(Watch *watch, const json_t *started) {
    static const char *const names[] = {"stdout", "stderr"};
    const json_t *order = watch->scribe->order;
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", json_text(order, "folder"), names[i]);
        watch->files[i] = i && json_flag(order, "merge_output") ? -1 : open(path, O_RDONLY | O_CLOEXEC);
        watch->offsets[i] = json_int(started, names[i]);
        watch->readers[i] = (OutputReader){journal_event, &watch->scribe->journal};
    }
}

static bool has_said_how_it_ended(const Watch *watch) {
    return watch->readers[0].over || watch->readers[1].over;
}

static void read_output(Watch *watch) {
    for (size_t i = 0; i < COUNT(watch->readers); i++)
        output_follow(&watch->readers[i], watch->files[i], &watch->offsets[i]);
    if (watch->readers[0].events != watch->events) {
        watch->events = watch->readers[0].events;
        watch->last_event = monotonic_now();
        watch->quiet = false;
    }
}

static json_t *make_claim(const Scribe *scribe, const json_t *started) {
    ProcessId child = json_process(started, "process");
    json_t *claim =
        claim_new(&scribe->recovery.witness, "run", getuid(), child, child.pid, json_time(started, "at"));
    json_put_process(claim, "scribe", process_id(getpid()));
    json_put_flag(claim, "changes", true);
    json_put_flag(claim, "journal", !scribe->options.silent);
    json_put_flag(claim, "waits", scribe->options.waits);
    json_put_flag(claim, "lockless", !scribe->options.locks);
    json_put_int(claim, "creates", (int64_t)scribe->journal.creates);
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
}

static bool send_claim(Watch *watch, bool succeeded, Error *error) {
    Scribe *scribe = watch->scribe;
    State *state = &scribe->recovery.state;
    json_t *patch = json_object();
    bool untouched = json_at(watch->claim, "ended_at") && !watch->events && !scribe->options.silent;
    bool commits = !watch->commit_sent && (succeeded || watch->events);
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
        commit_record(&scribe->checkout, scribe->run, json_at(watch->claim, "clean"), patch);
    if (!ledger_merge(state, patch, error))
        return false;
    watch->commit_sent |= commits;
    watch->claim_unsent = false;
    return true;
}

static bool send_all(Watch *watch) {
    Scribe *scribe = watch->scribe;
    Error error;
    if (monotonic_now() < watch->retry_at)
        return false;
    /* A claim that says the run has ended must not be there before the journal's last lines are. */
    bool ended = json_at(watch->claim, "ended_at") != NULL;
    if ((ended || !watch->claim_unsent || send_claim(watch, false, &error)) &&
        journal_flush(&scribe->journal, &error) && (!watch->claim_unsent || send_claim(watch, false, &error)))
        return true;
    if (!watch->warned)
        say("warning: the journal is not reaching storage, and Launchpad keeps trying: %s", error.text);
    watch->warned = true;
    watch->retry_at = monotonic_now() + RETRY_GAP;
    return false;
}

/* The lock that is there is this run's only if the run held one both before and after the look. */
static void claim_lock(Watch *watch) {
    Scribe *scribe = watch->scribe;
    State *state = &scribe->recovery.state;
    Millis now = monotonic_now();
    if (json_at(watch->claim, "lock_id") || json_flag(watch->claim, "lockless") ||
        has_said_how_it_ended(watch) ||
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

static bool is_running(Watch *watch) {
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
    send_claim(watch, false, &ignored);
    for (Millis end = monotonic_now() + BRIEF; monotonic_now() < end;)
        if (!is_running(watch))
            return;
    note_cleanliness(watch);
    while (is_running(watch)) {
        read_output(watch);
        if (!watch->quiet && monotonic_now() - watch->last_event > QUIET_AFTER) {
            journal_mark(&scribe->journal, "quiet");
            watch->quiet = true;
        }
        send_all(watch);
        claim_lock(watch);
        watch->claim_unsent |= watch->events && !watch->commit_sent && *scribe->checkout.commit;
        send_all(watch);
    }
}

/* Only a run that gave its lock back itself is known to have held it all along. */
static void rescue(Scribe *scribe, Millis since, const char *lock_id, bool unlocked) {
    AUTO_JSON json_t *found = rescue_describe(".", &scribe->environment, since);
    Error error;
    if (!found)
        return;
    json_put_flag(found, "watched", true);
    json_put_text(found, "lock_id", lock_id);
    if (!rescue_spool(found, &error)) {
        say("cannot keep a copy of " ERRORED_STATE ": %s", error.text);
        return;
    }
    say("kept a copy of " ERRORED_STATE " as %s", json_text(found, "path"));
    supervisor_nudge();
    AUTO_FREE char *base = unlocked ? rescue_base(&scribe->recovery.state, found) : NULL;
    json_put_text(found, "base", base);
    /* A container's disk goes with its job, and the platform's store may work though the state's does not. */
    if (scribe->opened && platform_name()) {
        if (!rescue_save(&scribe->recovery, found, &error))
            say("that copy goes with this container, so keep it as an artifact: %s", error.text);
        return;
    }
    if (!base)
        return;
    bool spooled = rescue_is_spooled(found) && rescue_spool(found, &error);
    /* The coordinator may be moving it beside the state just now. */
    json_t *patch = json_object();
    json_object_set_new(
        json_child(patch, "rescues"), json_text(found, "id"),
        json_pack("{sO sO ss}", "at", json_at(found, "at"), "who", json_at(found, "who"), "base", base));
    if (!ledger_merge(&scribe->recovery.state, patch, &error) && !spooled)
        say("%s", error.text);
}

static bool clean_up(Watch *watch, bool last_try) {
    Recovery *recovery = &watch->scribe->recovery;
    Error error;
    recovery->engine = NULL; /* the job's credentials and checkout may be gone by now */
    recovery->unattended = true;
    recovery->witness.patient = false;
    bool ok = send_all(watch) && recovery_mend(recovery, &error);
    recovery_end(recovery);
    if (!ok && !last_try)
        return false;
    recovery_print_outcome(recovery, stderr);
    AUTO_JSON json_t *own = json_array();
    size_t lost = 0;
    for (size_t i = 0; ok && i < json_array_size(recovery->findings); i++) {
        json_t *finding = json_array_get(recovery->findings, i);
        if (finding_is(finding, "lost"))
            lost++;
        else if (!finding_is(finding, "unchecked") &&
                 (finding_is(finding, "rescued-state") ||
                  text_equal(json_text(finding, "run"), watch->scribe->run)))
            json_array_append(own, finding);
    }
    findings_print(own, stderr);
    if (lost)
        say("the state lacks %zu resource%s that had been created. The next 'launchpadctl apply' or "
            "'launchpadctl recover' imports what it safely can",
            lost, plural(lost));
    if (!ok)
        say("the state is not recovered yet. Once its storage works, run: launchpadctl recover");
    return ok;
}

static void end_badly(Watch *watch) {
    Scribe *scribe = watch->scribe;
    const OutputReader *out = &watch->readers[0];
    bool saved =
        has_said_how_it_ended(watch) && !out->abandoned && !watch->readers[1].abandoned && watch->code <= 1;
    json_put_time(watch->claim, "ended_at", wall_now());
    json_put_flag(watch->claim, "orderly", saved);
    json_put_flag(watch->claim, "interrupted", out->interrupted || watch->readers[1].interrupted);
    json_put_flag(watch->claim, "waits", scribe->options.waits && out->waited && !watch->events);
    journal_mark(&scribe->journal, "end");
    watch->claim_unsent = true;
    watch->retry_at = 0;
    rescue(scribe, json_time(watch->claim, "at"), json_text(watch->claim, "lock_id"),
           saved && scribe->options.locks && !out->unlock_failed && !watch->readers[1].unlock_failed);
    bool done = false;
    for (int tries = 1; !done && tries <= 5; tries++)
        if (!(done = clean_up(watch, tries == 5)))
            sleep_for(200L * tries);
    /* The keeper may go now. The journal is the only record of what was created, so it must get through. */
    close(STDIN_FILENO);
    for (Millis end = monotonic_now() + LINGER;
         watch->claim_unsent && !send_all(watch) && monotonic_now() < end;)
        sleep_for(RETRY_GAP);
}

/* A claim that stays behind could be taken for that of a namesake's lock. */
static void end_well(Watch *watch) {
    Scribe *scribe = watch->scribe;
    Error ignored;
    for (int tries = 1; !send_claim(watch, true, &ignored); tries++) {
        if (tries == 3)
            return;
        sleep_for(200L * tries);
    }
    journal_remove(&scribe->recovery.state, scribe->run, scribe->journal.written);
}

void scribe_watch(Scribe *scribe, const json_t *started) {
    if (!scribe->opened) {
        if (scribe->trouble.kind != ERROR_NOT_FOUND || scribe->recovery.state.backend)
            say("warning: the state was not checked and this run has no journal, so a crash would need "
                "recovery by hand: %s",
                scribe->trouble.text);
        json_decref(scribe_receive(STDIN_FILENO));
        rescue(scribe, json_time(started, "at"), NULL, false);
        return;
    }
    const State *state = &scribe->recovery.state;
    if (scribe->options.silent)
        say("warning: -concise hides what is being created, so this run has no journal");
    else if (!state->beside && !state->shared)
        say("note: this backend has no room beside the state, so the journal stays on this machine");
    Watch watch = {scribe, make_claim(scribe, started), .last_event = monotonic_now(), .claim_unsent = true,
                   .code = -1};
    open_output(&watch, started);
    follow(&watch);
    read_output(&watch);
    note_cleanliness(&watch);
    if (watch.code != 0)
        end_badly(&watch);
    else
        end_well(&watch);
    json_decref(watch.claim);
}

static json_t *make_plan_claim(const Scribe *scribe, const json_t *message) {
    json_t *claim = make_claim(scribe, message);
    json_put_flag(claim, "changes", false);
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
    bool ok = send_plan_claim(scribe, claim, &error) && recovery_mend(recovery, &error);
    recovery_end(recovery);
    recovery_print_outcome(recovery, stderr);
    if (!ok)
        say("the plan may have left its lock: %s. See: launchpadctl recover", error.text);
}

void scribe_bury_plan(Scribe *scribe, const json_t *killed) {
    AUTO_JSON json_t *claim = make_plan_claim(scribe, killed);
    bury_plan(scribe, claim);
}

void scribe_watch_plan(Scribe *scribe, const json_t *planning) {
    AUTO_JSON json_t *claim = make_plan_claim(scribe, planning);
    Watch watch = {scribe, claim, .files = {-1, -1}, .claim_unsent = true, .code = -1};
    Error ignored;
    do {
        claim_lock(&watch);
        if (watch.claim_unsent && monotonic_now() >= watch.retry_at) {
            watch.claim_unsent = !send_plan_claim(scribe, claim, &ignored);
            watch.retry_at = watch.claim_unsent ? monotonic_now() + RETRY_GAP : 0;
        }
    } while (is_running(&watch));
    /* With these it has unlocked. -detailed-exitcode gives 2, and so does a crash. */
    if (watch.code != 0 && watch.code != 1)
        bury_plan(scribe, claim);
    else if (!send_plan_claim(scribe, NULL, &ignored))
        say("warning: the plan's claim stays until the next run: %s", ignored.text);
}
