#include "rollout/warden.h"

#include "base/log.h"
#include "recovery/recovery.h"
#include "recovery/rescue.h"
#include "recovery/step.h"
#include "rollout/queue.h"

#include <systemd/sd-daemon.h>

#define TICK 200
/* By then it has moved to its -chdir. */
#define YOUNG 100
#define WATCH_LIMIT 256
#define STATES_PER_SWEEP 1000

typedef struct {
    Site *site;
    StepWatch *steps;
    size_t count;
    json_t *due;    /* the states to look at, by name */
    json_t *alerts; /* by state: what a person must know, or null */
    json_t *kept;   /* the same for a lock that is kept */
    Millis next_sweep, retry_at, retry_gap;
    Lookout lookout;
    int64_t queue_size; /* in the record, at the last sweep */
    bool troubled;
    Error trouble;
} Warden;

static void report_trouble(Warden *warden, const Error *error) {
    warden->troubled = true;
    log_trouble(&warden->trouble, "recovery-failed", error);
}

static bool open_state_of(const Warden *warden, const StepWatch *step, State *state) {
    const char *name = json_text(step->where, "state");
    return name && state_open_configured(warden->site, name, state) &&
           text_equal(json_text(step->where, "table"), state->backend->table);
}

static void meet_new_engines(Warden *warden) {
    AUTO_FREE ProcessId *engines = NULL;
    size_t count = 0;
    Error error;
    if (!engines_list(&engines, &count, &error))
        report_trouble(warden, &error);
    for (size_t i = 0; i < count && warden->count < WATCH_LIMIT; i++) {
        bool known = false;
        for (size_t j = 0; j < warden->count; j++)
            known |= process_same(warden->steps[j].engine.id, engines[i]);
        if (known)
            continue;
        sleep_for(MAX(MIN(process_start_time(engines[i]) + YOUNG - wall_now(), YOUNG), 0));
        StepWatch *step = APPEND(warden->steps, warden->count);
        if (local_engine_open(engines[i], &step->engine) && step->engine.options.locks)
            step->where = local_engine_state(&step->engine);
    }
}

static void watch_engines(Warden *warden) {
    AUTO(witness_clear) Witness witness = fleet_witness(warden->site);
    meet_new_engines(warden);
    for (size_t i = warden->count; i-- > 0;) {
        StepWatch *step = &warden->steps[i];
        AUTO(state_close) State state = {0};
        bool covered = open_state_of(warden, step, &state);
        Error error;
        if (!process_gone(step->engine.id)) {
            if (covered && !step_claim(step, &state, &witness, &error))
                log_trouble(&warden->trouble, "claim-failed", &error);
            continue;
        }
        if (step->engine.options.locks)
            step_rescue(step);
        if (covered) {
            json_put_flag(warden->due, state.name, true);
            warden->retry_at = 0;
        }
        step_clear(step);
        *step = warden->steps[--warden->count];
    }
}

static Millis held_for(const Warden *warden, Recovery *recovery) {
    const char *id = NULL;
    json_t *claim = NULL, *claims = recovery->looked ? NULL : json_at(recovery->state.ledger, "claims");
    Millis since = recovery->lock.held ? recovery->lock.created : 0;
    json_object_foreach (claims, id, claim)
        if (json_at(claim, "lock_id") && !json_flag(claim, "lock_gone"))
            since = json_time(claim, "at");
    return since ? site_now(warden->site) - since : 0;
}

/* The fleet's record is widely readable, so this names no resource. */
static char *describe_need(const Warden *warden, Recovery *recovery) {
    size_t findings = json_array_size(recovery->findings);
    Millis limit = warden->site->config->fleet.lock_alert;
    if (recovery->lock.held && !*recovery->lock.id)
        return xstrdup("it is locked, and the lock does not say by whom");
    if (held_for(warden, recovery) >= limit)
        return xasprintf("%s has held its lock for over %s", text_or(recovery->lock.who, "a run"),
                         duration_text(limit).text);
    return findings
               ? xasprintf("a run that ended badly left %zu thing%s to recover", findings, plural(findings))
               : NULL;
}

typedef struct {
    const char *state, *instance;
    const List *done;
} News;

static bool log_news(Record *record, Millis now, const void *context, Error *error) {
    const News *news = context;
    for (size_t i = 0; i < news->done->count; i++) {
        AUTO_FREE char *detail = xasprintf("%s: %s", news->state, news->done->items[i]);
        const char *event = text_after(news->done->items[i], "released") ? "lock-released" : NULL;
        event = text_after(news->done->items[i], "pushed") ? "state-pushed" : event;
        if (event)
            record_log(record, now, event, news->instance, detail);
    }
    return true;
}

static bool mend(Warden *warden, const char *name, Error *error) {
    AUTO(recovery_clear) Recovery recovery = {.witness = lookout_witness(&warden->lookout),
                                              .unattended = true};
    if (!state_open_configured(warden->site, name, &recovery.state)) {
        json_put_text(warden->alerts, name, NULL);
        json_put_text(warden->kept, name, NULL);
        return true;
    }
    bool ok = recovery_mend(&recovery, error);
    recovery_end(&recovery);
    for (size_t i = 0; i < recovery.done.count; i++)
        log_event(LOG_NOTICE, "recovered", NULL, "%s: %s", name, recovery.done.items[i]);
    Error unlogged;
    if (recovery.done.count &&
        !record_update(warden->site, log_news, &(News){name, warden->site->identity.instance, &recovery.done},
                       &unlogged))
        log_trouble(&warden->trouble, "store-failed", &unlogged);
    bool needs_person = !ok && (error->kind == ERROR_REFUSED || error->kind == ERROR_FAILED);
    AUTO_FREE char *need = ok ? describe_need(warden, &recovery) : xstrdup(error->text);
    bool kept = recovery_is_kept(&recovery);
    size_t open = recovery_count_open(&recovery);
    AUTO_FREE char *why_kept = xasprintf(
        "its lock is kept, since a run that ended badly left %zu thing%s to recover", open, plural(open));
    if (ok || needs_person)
        json_put_text(warden->kept, name, kept ? why_kept : NULL);
    if ((ok || needs_person) && !kept)
        json_put_text(warden->alerts, name, need);
    return ok || error->kind == ERROR_REFUSED || FAIL_WITHIN(error, "%s", name);
}

static void set_alerts_of(Record *record, Millis now, AlertKind kind, json_t *texts) {
    const char *name = NULL;
    json_t *text = NULL;
    json_object_foreach (texts, name, text)
        if (record_alert(record, now, kind, name, json_string_value(text)))
            log_event(LOG_WARNING, "state-alert", NULL, "%s: %s. See: launchpadctl recover --dry-run", name,
                      json_string_value(text));
}

static bool set_alerts(Record *record, Millis now, const void *context, Error *error) {
    const Warden *warden = context;
    set_alerts_of(record, now, ALERT_OTHER, warden->alerts);
    set_alerts_of(record, now, ALERT_KEPT_LOCK, warden->kept);
    return true;
}

static void find_due_states(Warden *warden) {
    Site *site = warden->site;
    AUTO(record_clear) Record record = {0};
    AUTO_JSON json_t *spooled = rescues_spooled();
    const char *name = NULL;
    json_t *entry = NULL;
    Error error;
    json_object_foreach (spooled, name, entry)
        if (json_text(entry, "state"))
            json_put_flag(warden->due, json_text(entry, "state"), true);
    for (size_t i = 0; i < site->config->state_count; i++) {
        StateBackend *backend = site->states[i];
        StateLocks locks = {0};
        if (backend->looks_by_locking)
            json_put_flag(warden->due, backend->name, true);
        else if (!backend->can->locks(backend, &locks, &error))
            report_trouble(warden, &error);
        for (size_t j = 0; j < MIN(locks.count, STATES_PER_SWEEP); j++)
            json_put_flag(warden->due, locks.items[j].state, true);
        free(locks.items);
    }
    AUTO_JSON json_t *alerts = record_load(site, &record, &error) ? record_alerts(&record) : NULL;
    warden->queue_size = record.queue.size;
    warden->lookout = (Lookout){
        site, queue_may_sweep(&record, &site->config->fleet, site->identity.instance, site_now(site))};
    json_object_foreach (alerts, name, entry)
        json_put_flag(warden->due, name, true);
}

static bool note_size(Record *record, Millis now, const void *size, Error *error) {
    if (!record->queue.size || !record_is_rolling(record))
        queue_begin(&record->queue, *(const int64_t *)size, "", now);
    return true;
}

/* So that the others wait for their slots, in a fleet that has never had a rollout too. */
static void share_size(Warden *warden) {
    int64_t size = (int64_t)warden->lookout.size;
    Error ignored;
    if (size && (size > SMALL_FLEET ? size : 0) != warden->queue_size &&
        record_update(warden->site, note_size, &size, &ignored))
        warden->lookout.size = 0;
}

static void mend_due_states(Warden *warden) {
    const FleetConfig *config = &warden->site->config->fleet;
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    Error error;
    json_object_foreach_safe (warden->due, next, name, value) {
        sd_notify(0, "WATCHDOG=1");
        if (mend(warden, name, &error))
            json_object_del(warden->due, name);
        else
            report_trouble(warden, &error);
    }
    if (json_object_size(warden->kept) && !record_update(warden->site, set_alerts, warden, &error))
        report_trouble(warden, &error);
    json_object_clear(warden->alerts);
    json_object_clear(warden->kept);
    share_size(warden);
    warden->retry_gap =
        warden->troubled ? MIN(MAX(2 * warden->retry_gap, SECOND / 2), 4 * config->poll_interval) : 0;
    warden->retry_at = monotonic_now() + warden->retry_gap;
}

void warden_run(Site *site) {
    Warden warden = {site, .due = json_object(), .alerts = json_object(), .kept = json_object()};
    do {
        sd_notify(0, "WATCHDOG=1");
        watch_engines(&warden);
        Millis now = monotonic_now();
        bool sweeps = now >= warden.next_sweep || (warden.troubled && now >= warden.retry_at);
        if (sweeps) {
            warden.troubled = false;
            warden.next_sweep = now + 4 * site->config->fleet.poll_interval;
            find_due_states(&warden);
        }
        if (sweeps || (json_object_size(warden.due) && now >= warden.retry_at))
            mend_due_states(&warden);
        if (warden.count || warden.troubled)
            sleep_for(TICK);
    } while (warden.count || warden.troubled);
    json_decref(warden.due);
    json_decref(warden.alerts);
    json_decref(warden.kept);
    free(warden.steps);
}
