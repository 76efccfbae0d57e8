#include "rollout/locks/lock_recovery.h"

#include "base/log.h"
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
    FleetServices *services;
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
} LockRecovery;

static void report_trouble(LockRecovery *self, const Error *error) {
    self->troubled = true;
    log_trouble(&self->trouble, "recovery-failed", error);
}

static bool open_state_of(const LockRecovery *self, const StepWatch *step, State *state) {
    const char *name = json_text(step->where, "state");
    return name && state_open_configured(self->services, name, state) &&
           text_equal(json_text(step->where, "table"), state->backend->table);
}

static void meet_new_engines(LockRecovery *self) {
    AUTO_FREE ProcessId *engines = NULL;
    size_t count = 0;
    Error error;
    if (!engines_list(&engines, &count, &error))
        report_trouble(self, &error);
    for (size_t i = 0; i < count && self->count < WATCH_LIMIT; i++) {
        bool known = false;
        for (size_t j = 0; j < self->count; j++)
            known |= process_same(self->steps[j].engine.id, engines[i]);
        if (known)
            continue;
        sleep_for(MAX(MIN(process_start_time(engines[i]) + YOUNG - wall_now(), YOUNG), 0));
        StepWatch *step = APPEND(self->steps, self->count);
        if (local_engine_open(engines[i], &step->engine) && step->engine.options.locks)
            step->where = local_engine_state(&step->engine);
    }
}

static void watch_engines(LockRecovery *self) {
    AUTO(liveness_check_clear) LivenessCheck liveness = fleet_liveness(self->services);
    meet_new_engines(self);
    for (size_t i = self->count; i-- > 0;) {
        StepWatch *step = &self->steps[i];
        AUTO(state_close) State state = {0};
        bool covered = open_state_of(self, step, &state);
        Error error;
        if (!process_gone(step->engine.id)) {
            if (covered && !step_claim(step, &state, &liveness, &error))
                log_trouble(&self->trouble, "claim-failed", &error);
            continue;
        }
        if (step->engine.options.locks)
            step_rescue(step);
        if (covered) {
            json_put_flag(self->due, state.name, true);
            self->retry_at = 0;
        }
        step_clear(step);
        *step = self->steps[--self->count];
    }
}

static Millis held_for(const LockRecovery *self, Recovery *recovery) {
    Millis since = recovery->lock.held ? recovery->lock.created : 0;
    for (Claim claim = {0}; claim_next(recovery->looked ? NULL : recovery->state.ledger, &claim);)
        if (claim.lock_id && !claim.lock_gone)
            since = claim.at;
    return since ? services_now(self->services) - since : 0;
}

/* The fleet's record is widely readable, so this names no resource. */
static char *describe_need(const LockRecovery *self, Recovery *recovery) {
    size_t findings = json_array_size(recovery->findings);
    Millis limit = self->services->config->fleet.lock_alert;
    if (recovery->lock.held && !*recovery->lock.id)
        return xstrdup("it is locked, and the lock does not say by whom");
    if (held_for(self, recovery) >= limit)
        return xasprintf("%s has held its lock for over %s", text_or(recovery->lock.who, "a run"),
                         duration_text(limit).text);
    return findings
               ? xasprintf("a run that ended badly left %zu thing%s to recover", findings, plural(findings))
               : NULL;
}

typedef struct {
    const char *state, *instance;
    const List *events;
} News;

static bool log_news(Record *record, Millis now, const void *context, Error *error) {
    const News *news = context;
    for (size_t i = 0; i < news->events->count; i += 2) {
        AUTO_FREE char *detail = xasprintf("%s: %s", news->state, news->events->items[i + 1]);
        record_log(record, now, news->events->items[i], news->instance, detail);
    }
    return true;
}

static bool recover(LockRecovery *self, const char *name, Error *error) {
    AUTO(recovery_clear) Recovery recovery = {.liveness = lookout_liveness(&self->lookout),
                                              .unattended = true};
    if (!state_open_configured(self->services, name, &recovery.state)) {
        json_put_text(self->alerts, name, NULL);
        json_put_text(self->kept, name, NULL);
        return true;
    }
    bool ok = recovery_repair(&recovery, error);
    recovery_end(&recovery);
    for (size_t i = 0; i < recovery.done.count; i++)
        log_event(LOG_NOTICE, "recovered", NULL, "%s: %s", name, recovery.done.items[i]);
    Error unlogged;
    if (recovery.done.count &&
        !record_update(self->services, log_news,
                       &(News){name, self->services->identity.instance, &recovery.events}, &unlogged))
        log_trouble(&self->trouble, "store-failed", &unlogged);
    bool needs_person = !ok && (error->kind == ERROR_REFUSED || error->kind == ERROR_FAILED);
    AUTO_FREE char *need = ok ? describe_need(self, &recovery) : xstrdup(error->text);
    bool kept = recovery_is_kept(&recovery);
    size_t open = recovery_count_open(&recovery);
    AUTO_FREE char *why_kept = xasprintf(
        "its lock is kept, since a run that ended badly left %zu thing%s to recover", open, plural(open));
    if (ok || needs_person)
        json_put_text(self->kept, name, kept ? why_kept : NULL);
    if ((ok || needs_person) && !kept)
        json_put_text(self->alerts, name, need);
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
    const LockRecovery *self = context;
    set_alerts_of(record, now, ALERT_OTHER, self->alerts);
    set_alerts_of(record, now, ALERT_KEPT_LOCK, self->kept);
    return true;
}

static void find_due_states(LockRecovery *self) {
    FleetServices *services = self->services;
    AUTO(record_clear) Record record = {0};
    AUTO_JSON json_t *spooled = rescues_spooled();
    const char *name = NULL;
    json_t *entry = NULL;
    Error error;
    json_object_foreach (spooled, name, entry)
        if (json_text(entry, "state"))
            json_put_flag(self->due, json_text(entry, "state"), true);
    for (size_t i = 0; i < services->config->state_count; i++) {
        StateBackend *backend = services->states[i];
        StateLocks locks = {0};
        if (backend->looks_by_locking)
            json_put_flag(self->due, backend->name, true);
        else if (!backend->can->locks(backend, &locks, &error))
            report_trouble(self, &error);
        for (size_t j = 0; j < MIN(locks.count, STATES_PER_SWEEP); j++)
            json_put_flag(self->due, locks.items[j].state, true);
        free(locks.items);
    }
    AUTO_JSON json_t *alerts = record_load(services, &record, &error) ? record_alerts(&record) : NULL;
    self->queue_size = record.queue.size;
    self->lookout = (Lookout){services, queue_may_sweep(&record, &services->config->fleet,
                                                        services->identity.instance, services_now(services))};
    json_object_foreach (alerts, name, entry)
        json_put_flag(self->due, name, true);
}

static bool note_size(Record *record, Millis now, const void *size, Error *error) {
    if (!record->queue.size || !record_is_rolling(record))
        queue_begin(&record->queue, *(const int64_t *)size, "", now);
    return true;
}

/* So that the others wait for their slots, in a fleet that has never had a rollout too. */
static void share_size(LockRecovery *self) {
    int64_t size = (int64_t)self->lookout.size;
    Error ignored;
    if (size && (size > SMALL_FLEET ? size : 0) != self->queue_size &&
        record_update(self->services, note_size, &size, &ignored))
        self->lookout.size = 0;
}

static void recover_due_states(LockRecovery *self) {
    const FleetConfig *config = &self->services->config->fleet;
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    Error error;
    json_object_foreach_safe (self->due, next, name, value) {
        sd_notify(0, "WATCHDOG=1");
        if (recover(self, name, &error))
            json_object_del(self->due, name);
        else
            report_trouble(self, &error);
    }
    if (json_object_size(self->kept) && !record_update(self->services, set_alerts, self, &error))
        report_trouble(self, &error);
    json_object_clear(self->alerts);
    json_object_clear(self->kept);
    share_size(self);
    self->retry_gap =
        self->troubled ? MIN(MAX(2 * self->retry_gap, SECOND / 2), 4 * config->poll_interval) : 0;
    self->retry_at = monotonic_now() + self->retry_gap;
}

void lock_recovery_run(FleetServices *services) {
    LockRecovery self = {services, .due = json_object(), .alerts = json_object(), .kept = json_object()};
    do {
        sd_notify(0, "WATCHDOG=1");
        watch_engines(&self);
        Millis now = monotonic_now();
        bool sweeps = now >= self.next_sweep || (self.troubled && now >= self.retry_at);
        if (sweeps) {
            self.troubled = false;
            self.next_sweep = now + 4 * services->config->fleet.poll_interval;
            find_due_states(&self);
        }
        if (sweeps || (json_object_size(self.due) && now >= self.retry_at))
            recover_due_states(&self);
        if (self.count || self.troubled)
            sleep_for(TICK);
    } while (self.count || self.troubled);
    json_decref(self.due);
    json_decref(self.alerts);
    json_decref(self.kept);
    free(self.steps);
}
