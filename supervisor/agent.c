/* Speaks for this instance in the store, and starts the coordinator when there is work. */
#include "supervisor/supervisor.h"

#include "base/log.h"
#include "base/message.h"
#include "base/paths.h"
#include "recovery/ledger_relay.h"
#include "rollout/capacity/sizer.h"
#include "rollout/capacity/sizing.h"
#include "rollout/control.h"
#include "rollout/locks/lock_recovery.h"
#include "rollout/managed.h"
#include "rollout/protection.h"
#include "rollout/queue.h"
#include "rollout/state_list.h"
#include "supervisor/doctor/doctor.h"

#define RETRY_GAP (5 * SECOND)
#define APPLY_HASTE 5
#define IDLE_HASTE 3
#define IDLE_GAP (5 * SECOND)

typedef struct {
    Worker worker;
    Control control;
    Systemd systemd;
    bool introduced, reads;
    json_t *published;
    Millis next_poll, next_check, retry_at, next_sweep;
    bool knows_boots, pinned, script_failed, upgrades_in_batch;
    char ended_boots[sizeof(((Presence *)0)->ended_boots)];
    Millis checked_request, checked_turn, answers;
    Freshness freshness;
    uint64_t told_states; /* as Local's digest */
    Error disk_trouble, list_trouble;
} Agent;

/* The guard reads this, so that it knows the fleet even while the supervisor is down. */
static bool introduce(Agent *agent, Error *error) {
    if (!worker_connect(&agent->worker, error))
        return false;
    const Identity *identity = &agent->worker.services->identity;
    agent->control.services = agent->worker.services;
    if (agent->introduced)
        return true;
    AUTO_JSON json_t *document =
        json_pack("{si ss ss ss}", "format", 1, "fleet", identity->fleet, "instance", identity->instance,
                  "boot_id", agent->worker.supervisor->constant.boot_id);
    agent->introduced = json_write_file(IDENTITY_PATH, document, 0644, error);
    log_trouble(&agent->disk_trouble, "identity-unsaved", agent->introduced ? NULL : error);
    if (agent->introduced)
        log_event(LOG_INFO, "identified", NULL, "this is instance %s of %s", identity->instance,
                  identity->fleet);
    return true; /* a full disk must not keep this instance from speaking */
}

static bool deliver_notices(Agent *agent, Error *error) {
    bool news = false, ok = control_report_runs(agent->worker.services, &news, error);
    agent->next_poll = news ? 0 : agent->next_poll;
    return ok;
}

/* Nothing waits for this list, so a failure holds nothing up. */
static void tell_of_states(Agent *agent) {
    AUTO(runs_clear) Runs runs = {0};
    Error error;
    bool ok = runs_read(RUNS_FOLDER, &runs, &error) &&
              (state_list_digest(&runs) == agent->told_states ||
               state_list_note_runs(agent->worker.services, &runs, &error));
    agent->told_states = ok ? state_list_digest(&runs) : agent->told_states;
    log_trouble(&agent->list_trouble, "store-failed", ok ? NULL : &error);
}

/* The claim on a protection goes with its disk, and the protection may stay. */
static void inherit_protection(Agent *agent, const Presence *before) {
    bool same_disk = text_equal(before->install_id, agent->worker.supervisor->constant.install_id);
    Error error;
    agent->pinned = before->pinned;
    if (before->present && !before->pinned && !(same_disk && before->tells_pinned) &&
        !protection_claim(&error))
        log_event(LOG_WARNING, "protection-failed", NULL, "%s", error.text);
}

/* Whatever boot spoke for this instance before has ended, which lets a peer free the locks that it left. */
static bool recall_boots(Agent *agent, Error *error) {
    Instance self = {0};
    Presence before = {0};
    SET_TEXT(self.id, "%s", agent->worker.services->identity.instance);
    if (!presence_load(agent->worker.services, &self, &before, error))
        return false;
    inherit_protection(agent, &before);
    bool new_boot = before.present && !text_equal(before.boot_id, agent->worker.supervisor->constant.boot_id);
    SET_TEXT(agent->ended_boots, "%s%s%s", new_boot ? before.boot_id : "", new_boot ? " " : "",
             before.ended_boots);
    return agent->knows_boots = true;
}

/* Only on change: the storage account keeps every version. */
static bool publish(Agent *agent, Error *error) {
    Supervisor *supervisor = agent->worker.supervisor;
    pthread_mutex_lock(&supervisor->lock);
    Presence presence = supervisor->presence;
    pthread_mutex_unlock(&supervisor->lock);
    if (!agent->knows_boots && !recall_boots(agent, error))
        return false;
    const FleetConfig *config = &supervisor->config.fleet;
    if (!text_equal(config->max_unavailable, "1"))
        SET_TEXT(presence.max_unavailable, "%s", config->max_unavailable);
    if (!text_equal(config->max_surge, "0"))
        SET_TEXT(presence.max_surge, "%s", config->max_surge);
    presence.answers = agent->answers;
    presence.script_failed = agent->script_failed;
    presence.pinned = agent->pinned &= !protection_is_claimed();
    SET_TEXT(presence.ended_boots, "%s", agent->ended_boots);
    AUTO_JSON json_t *current = presence_to_json(&presence);
    if (json_equal(current, agent->published))
        return true;
    json_decref(TAKE(agent->published));
    FleetServices *services = agent->worker.services;
    if (!presence_publish(services, services->identity.instance, &presence, error))
        return false;
    agent->published = TAKE(current);
    return true;
}

static bool check_self(Agent *agent, const Record *record, bool outdated, Error *error) {
    FleetServices *services = agent->worker.services;
    Instance self;
    Presence stored = {0};
    if (!services->fleet_session) /* which only makes `status` quicker */
        services_separate_fleet(services);
    if (!text_equal(record->spare.instance, services->identity.instance))
        freshness_check(&agent->freshness, services, agent->worker.supervisor->constant.install_id);
    const char *cause = record_owes_reimage(record, services->identity.instance)
                            ? "its forced reimage did not succeed"
                            : text_or(agent->freshness.cause, NULL);
    bool claimed = protection_is_claimed(); /* before and after, since the protector works meanwhile */
    if (!services->fleet->instance(services->fleet, services->identity.instance, &self, error))
        return false;
    agent->script_failed = self.script_failed;
    agent->pinned = protection_is_foreign(&self, claimed || protection_is_claimed());
    bool stale = !self.latest || (cause && !self.attached);
    if ((stale && !latch_outdated(error)) || !presence_load(services, &self, &stored, error))
        return false;
    if (stale && !outdated) {
        log_event(LOG_NOTICE, "outdated", NULL, "%s", text_or(cause, "this instance lacks the latest model"));
        supervisor_nudge();
    }
    if (!stored.present && record_turn_of(record, self.id)->phase != PHASE_FORCED)
        json_decref(TAKE(agent->published));
    if ((stale || outdated) && !agent->pinned && !services->fleet->manager && !record->request.at &&
        !record->applying.at) {
        if (!control_report_drift(services, record, self.latest ? cause : NULL, error))
            return false;
        agent->next_poll = 0;
    }

    agent->next_check = monotonic_now() + queue_check_gap(record, &services->config->fleet);
    return true;
}

static bool call_for_help(Agent *agent, const Record *record, Error *error) {
    Supervisor *supervisor = agent->worker.supervisor;
    pthread_mutex_lock(&supervisor->lock);
    Presence presence = supervisor->presence;
    bool busy = local_busy(&supervisor->local);
    pthread_mutex_unlock(&supervisor->lock);
    return control_report_wait(agent->worker.services, record, &presence, busy, error);
}

/* No turn begins until every instance has seen the request, so one is looked for more often. */
static Millis poll_gap(const Record *record, Millis interval) {
    if (record->applying.at)
        return interval / APPLY_HASTE;
    return record_is_rolling(record) ? interval : MAX(interval / IDLE_HASTE, MIN(interval, IDLE_GAP));
}

static bool start_units(Agent *agent, const Record *record, Error *error) {
    const FleetServices *services = agent->worker.services;
    const char *self = services->identity.instance;
    bool coordinates = record_is_rolling(record) || (services->config->capacity.on &&
                                                     sizing_dismisses(record, self, services_now(services)));
    bool sizes = services->config->capacity.on && !services->fleet->manager &&
                 sizing_falls_to(record, self, services_now(services));
    return (!coordinates || systemd_start(&agent->systemd, COORDINATOR_UNIT, error)) &&
           (!sizes || systemd_start(&agent->systemd, SIZER_UNIT, error));
}

static bool poll_record(Agent *agent, const Local *local, Error *error) {
    FleetServices *services = agent->worker.services;
    AUTO(record_clear) Record record = {0};
    agent->reads = record_load(services, &record, error);
    if (!agent->reads || !managed_drop_requests(services, &record, error))
        return false;
    fleet_summary_take(agent->worker.supervisor, &record);
    control_note_record(&agent->control, &record);
    agent->next_poll = monotonic_now() + poll_gap(&record, services->config->fleet.poll_interval);
    agent->answers = record.request.at ? record.request.at : agent->answers;
    if (!start_units(agent, &record, error))
        return false;
    if (monotonic_now() >= agent->next_sweep) {
        agent->next_sweep = monotonic_now() + 4 * services->config->fleet.poll_interval;
        if (states_need_a_look(services, &record) && !states_start_recovery(&agent->systemd, error))
            return false;
    }
    /* In a large fleet, the instances do not all ask at once, nor after each turn. */
    const FleetConfig *config = &services->config->fleet;
    const char *self = services->identity.instance;
    const Turn *turn = record_turn_of(&record, self);
    bool featured = queue_features(&record, self) && !turn->shared;
    if (record.last_request != agent->checked_request ||
        (record.free_since != agent->checked_turn && (featured || record_owes_reimage(&record, self))))
        agent->next_check = MIN(agent->next_check, monotonic_now() + queue_delay(&record, config, self));
    /* Peers must learn whether the upgrade's script has failed here, or they take this instance for down. */
    if (agent->upgrades_in_batch && !turn->phase && local->outdated)
        agent->next_check = 0;
    agent->upgrades_in_batch = turn->shared && turn->called_at;
    agent->checked_request = record.last_request;
    agent->checked_turn = record.free_since;
    return (monotonic_now() < agent->next_check || check_self(agent, &record, local->outdated, error)) &&
           call_for_help(agent, &record, error);
}

static bool make_round(Agent *agent, const Local *local, Error *error) {
    bool due = monotonic_now() >= agent->next_poll;
    /* First, and with no need of the network: only a coordinator can open a closed intake. */
    if (due && local->closing && !systemd_start(&agent->systemd, COORDINATOR_UNIT, error))
        return false;
    if (!introduce(agent, error))
        return false;
    if (local->runs && !deliver_notices(agent, error))
        return fleet_summary_note_store(agent->worker.supervisor, false, error);
    if (local->state_digest != agent->told_states)
        tell_of_states(agent);
    bool polled = monotonic_now() < agent->next_poll || poll_record(agent, local, error);
    return fleet_summary_note_store(agent->worker.supervisor, publish(agent, error) && agent->reads, error) &&
           polled;
}

static Millis work(Worker *worker, const Local *local) {
    Agent *agent = (Agent *)worker;
    if (monotonic_now() >= agent->retry_at) {
        Error error;
        bool ok = make_round(agent, local, &error);
        log_trouble(&worker->trouble, "store-failed", ok ? NULL : &error);
        agent->retry_at =
            ok ? 0 : monotonic_now() + MIN(RETRY_GAP, worker->supervisor->config.fleet.poll_interval);
    }
    return MAX((agent->retry_at ? agent->retry_at : agent->next_poll) - monotonic_now(), 0);
}

static json_t *examine(Agent *agent, bool fix) {
    Supervisor *supervisor = agent->worker.supervisor;
    pthread_mutex_lock(&supervisor->lock);
    Millis idle_for = monotonic_now() - supervisor->busy_at;
    pthread_mutex_unlock(&supervisor->lock);
    return doctor_report(&(Doctor){agent->worker.services, fix, &agent->systemd, idle_for});
}

static json_t *list_locks(FleetServices *services, Error *error) {
    AUTO_JSON json_t *reply = json_pack("{si s[]}", "format", MESSAGE_FORMAT, "locks");
    return locks_add_configured(services, json_at(reply, "locks"), error) ? TAKE(reply) : NULL;
}

/* Nothing takes the mark back, and only a new disk lacks it. */
static bool mark_for_reimage(FleetServices *services, Error *error) {
    Instance self;
    if (!services->fleet->instance(services->fleet, services->identity.instance, &self, error) ||
        !fleet_may_change(services->fleet, error) || !instance_can_be_remade(&self, error) ||
        !latch_outdated(error))
        return false;
    supervisor_nudge();
    return true;
}

static json_t *serve(Worker *worker, const QueuedRequest *asked, Error *error) {
    Agent *agent = (Agent *)worker;
    const char *op = json_text(asked->request, "op");
    if (text_equal(op, "witness")) {
        Proof proof = {0};
        bool ended = fleet_boot_ended(worker->services, json_at(asked->request, "machine"), &proof);
        return json_pack("{si sb ss}", "format", MESSAGE_FORMAT, "ended", ended, "evidence", proof.evidence);
    }
    if (text_equal(op, "doctor"))
        return examine(agent, json_flag(asked->request, "fix"));
    if (text_equal(op, "locks"))
        return list_locks(worker->services, error);
    if (capacity_serves(op))
        return capacity_serve(worker->services, asked->request, asked->by, error);
    if (text_equal(op, "shelf"))
        return ledger_relay_serve(worker->services, asked->request, error);
    if (text_equal(op, "state-news") || json_flag(asked->request, "states"))
        tell_of_states(agent);
    if (text_equal(op, "state-news"))
        return state_list_note(worker->services, asked->request, error) ? message_new(op) : NULL;
    /* The step after an apply must see what that apply did. */
    if (!introduce(agent, error) || !deliver_notices(agent, error) || !publish(agent, error))
        return NULL;
    if (json_flag(asked->request, "always") && !mark_for_reimage(worker->services, error))
        return NULL;
    json_t *reply = control_serve(&agent->control, asked->request, asked->by, error);
    if (reply && TEXT_IS_ONE_OF(op, "rollout", "pause", "resume")) {
        AUTO_FREE char *field = xasprintf("LAUNCHPAD_CALLER=%s", asked->by);
        log_event(LOG_NOTICE, "request", field, "%s, asked by %s", op, asked->by);
        agent->next_poll = agent->retry_at = 0;
    }
    return reply;
}

Worker *agent_new(Supervisor *supervisor) {
    Agent *agent = xcalloc(1, sizeof(*agent));
    agent->worker = (Worker){supervisor, "agent", work, serve, .wake = PTHREAD_COND_INITIALIZER};
    return &agent->worker;
}
