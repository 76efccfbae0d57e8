#include "rollout/coordinator.h"

#include "base/period.h"
#include "rollout/protection.h"
#include "rollout/queue.h"

#define RECORD_POLL (2 * SECOND)
/* Azure refills 15 operation polls and 12 reads of an instance a minute. */
#define CLOUD_POLL (5 * SECOND)
/* A wait that lasts is slowed to a third, to stay within half of those. */
#define BRISK_FOR (90 * SECOND)

void coordinator_init(Coordinator *coordinator, FleetServices *services, Host *host) {
    *coordinator = (Coordinator){.services = services, .host = host};
    coordinator->seen.config = services->config;
    coordinator->seen.self_id = services->identity.instance;
    coordinator->seen.size_attribute = services->fleet->size_attribute;
    coordinator->seen.replaces = services->fleet->replaces;
    coordinator->seen.install_id = host->install_id;
    coordinator->seen.host_name = host->name;
}

static void forget_facts(Observation *seen) {
    record_clear(&seen->record);
    census_clear(&seen->census);
    free_pointer(&seen->locks.items);
    seen->locks.count = 0;
    list_clear(&seen->fleet_states);
    list_clear(&seen->passing);
    seen->tried = seen->known = 0;
}

void coordinator_clear(Coordinator *coordinator) {
    forget_facts(&coordinator->seen);
    free_pointer(&coordinator->resize_handle);
    list_clear(&coordinator->changing);
}

static Millis pace_length(const Coordinator *coordinator, Pace pace) {
    Millis poll = coordinator->services->config->fleet.poll_interval;
    if (pace == PACE_CENSUS)
        return poll * (Millis)MIN(MAX(coordinator->fleet_size, 1), SMALL_FLEET);
    if (pace == PACE_JOBS || !queue_features(&coordinator->seen.record, coordinator->seen.self_id))
        return MIN(poll, MINUTE);
    bool lasts = coordinator->seen.now - coordinator->row_since > BRISK_FOR;
    return MIN(poll, pace == PACE_CLOUD ? CLOUD_POLL * (lasts ? 3 : 1) : RECORD_POLL);
}

/* An upgrade without a reimage clears the cloud's flag, so the first sight of it is kept on the disk. */
static bool note_self(Coordinator *coordinator, const Instance *self, Error *error) {
    Observation *seen = &coordinator->seen;
    if (!self->latest && !seen->local.outdated &&
        !coordinator->host->latch_outdated(coordinator->host, error))
        return false;
    seen->local.outdated |= !self->latest;
    seen->protects |= protection_is_claimed(); /* a job may have begun since the look at the machine */
    seen->self = *self;
    seen->tried |= FACT_SELF;
    seen->known |= FACT_SELF;
    return true;
}

/* Reopening removes the marker, and with it why the request was not carried out. One that was sent is not
 * recalled: intake reopens only once its outcome is known. */
static void recall_marker(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    if (seen->marker.stage != MARK_ABSENT) {
        coordinator->marker = seen->marker;
        coordinator->marker_phase = seen->marker.stage == MARK_SENT ? 0 : seen->record.turn.since;
    } else if (coordinator->marker_phase && coordinator->marker_phase == seen->record.turn.since) {
        seen->marker = coordinator->marker;
    }
}

static bool gather_record(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    if (!record_load(coordinator->services, &seen->record, error))
        return false;
    recall_marker(coordinator);
    const Turn *turn = &seen->record.turn;
    Millis now = services_now(coordinator->services);
    if (turn->phase && !coordinator->fleet_size) {
        coordinator->fleet_size = (size_t)MAX(turn->fleet_size, 1);
        coordinator->next_census = now + pace_length(coordinator, PACE_CENSUS);
    }
    bool new_request = !turn->phase && seen->record.last_request != coordinator->seen_request;
    bool spare_moved = seen->record.spare.since != coordinator->seen_spare;
    seen->may_list =
        queue_may_list(&seen->record, &seen->config->fleet, seen->self_id, seen->local.outdated, now);
    seen->census_due = seen->may_list && (now >= coordinator->next_census || new_request || spare_moved);
    seen->opens_at = schedule_opens(seen->config, now);
    return true;
}

/* In a large fleet some peer's protection is always being changed. Only a change that lasts is waited for. */
static void note_changes(Coordinator *coordinator, Millis now) {
    Observation *seen = &coordinator->seen;
    const FleetView *view = &seen->census.view;
    bool recent =
        view->count > SMALL_FLEET && now - coordinator->listed_at <= pace_length(coordinator, PACE_CENSUS);
    List changing = {0};
    for (const Instance *each = view->instances; each < view->instances + view->count; each++) {
        if (each->provisioning != PROVISIONING_BUSY)
            continue;
        list_add(&changing, each->id);
        if (recent && !list_has(&coordinator->changing, each->id))
            list_add(&seen->passing, each->id);
    }
    list_clear(&coordinator->changing);
    coordinator->changing = changing;
    coordinator->listed_at = now;
}

static bool gather_census(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    if (!census_take(coordinator->services, &seen->census, error))
        return false;
    coordinator->fleet_size = seen->census.view.count;
    note_changes(coordinator, services_now(coordinator->services));
    coordinator->next_census = services_now(coordinator->services) + pace_length(coordinator, PACE_CENSUS);
    coordinator->seen_request = seen->record.last_request;
    coordinator->seen_spare = seen->record.spare.since;
    const Instance *self = fleet_view_find(&seen->census.view, seen->self_id);
    if (!self)
        return FAIL(error, ERROR_UNAVAILABLE, "the cloud does not list this instance");
    return note_self(coordinator, self, error);
}

static bool gather_locks(FleetServices *services, Observation *seen, Error *error) {
    for (size_t i = 0; i < services->config->state_count; i++) {
        StateBackend *backend = services->states[i];
        if (services->config->states[i].fleet_key)
            list_addf(&seen->fleet_states, "%s/%s", backend->name, services->config->states[i].fleet_key);
        if (!backend->can->locks(backend, &seen->locks, error))
            return false;
    }
    return true;
}

static bool gather(Coordinator *coordinator, Fact fact, Error *error) {
    Observation *seen = &coordinator->seen;
    FleetServices *services = coordinator->services;
    Host *host = coordinator->host;
    const char *command = services->config->fleet.health_command;
    Instance self;
    switch (fact) {
    case FACT_HOST:
        seen->protects = protection_is_claimed();
        return host->look(host, &seen->local, &seen->marker, error);
    case FACT_RECORD:
        return gather_record(coordinator, error);
    case FACT_OPERATION:
        seen->operation = (Operation){0};
        return seen->marker.stage != MARK_SENT || !*seen->marker.handle ||
               services->fleet->operation(services->fleet, seen->marker.handle, &seen->operation, error);
    case FACT_SELF:
        return services->fleet->instance(services->fleet, seen->self_id, &self, error) &&
               note_self(coordinator, &self, error);
    case FACT_LOCKS:
        return gather_locks(services, seen, error);
    case FACT_CENSUS:
        return gather_census(coordinator, error);
    case FACT_RESIZE:
        seen->resize = (Operation){0};
        return !coordinator->resize_handle || seen->record.spare.phase != SPARE_ADDING ||
               services->fleet->operation(services->fleet, coordinator->resize_handle, &seen->resize, error);
    case FACT_HEALTH:
        seen->health_passed = !command || host->check_health(host, command, &seen->health);
        return true;
    }
    return false;
}

static void keep_since(Millis *since, bool holds, Millis now) {
    if (!holds || !*since)
        *since = holds ? now : 0;
}

static Decision observe(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    forget_facts(seen);
    for (;;) {
        seen->now = services_now(coordinator->services);
        if (seen->known & FACT_HOST)
            keep_since(&seen->drained_since, local_drained(&seen->local), seen->now);
        if (seen->known & FACT_HOST && (seen->marker.stage != MARK_SENT || seen->known & FACT_OPERATION))
            keep_since(&seen->superseded_since,
                       seen->marker.stage == MARK_SENT && seen->operation.state == OPERATION_SUPERSEDED,
                       seen->now);
        Decision decision = decide(seen);
        if (!decision.look)
            return decision;
        Fact fact = (Fact)(decision.look & -decision.look);
        Error error;
        seen->tried |= fact;
        if (gather(coordinator, fact, &error))
            seen->known |= fact;
        else if (fact == FACT_HOST || (seen->known & FACT_HOST))
            seen->blindness = error;
    }
}

Step coordinator_step(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    Host *host = coordinator->host;
    Decision decision = observe(coordinator);
    const Row *row = decision.row;
    bool waits = row->action == ACTION_WAIT || row->action == ACTION_CLOSE;
    coordinator->row_since = row == coordinator->row ? coordinator->row_since : seen->now;
    coordinator->row = row;
    keep_since(&seen->blind_since, row->in == IN_BLIND, seen->now);
    if (!row->mute)
        coordinator->spoke_of_fleet = waits && row->needs & (FACT_CENSUS | FACT_LOCKS);
    if ((!seen->failing_since || waits) && !(row->mute && coordinator->spoke_of_fleet))
        host->explain(host, row->name, &decision.why, waits, seen->now);

    Error error = {0};
    bool done = coordinator_act(coordinator, &decision, &error);
    if (!done && error.kind == ERROR_CONFLICT)
        return (Step){row, 0};
    /* Reopening is how a lasting failure is answered. It does not end the failure. */
    if (!done || row->action != ACTION_REOPEN)
        keep_since(&seen->failing_since, !done, seen->now);
    if (done)
        return (Step){row, waits ? pace_length(coordinator, row->pace) : 0};
    seen->failure = error;
    Reason why = {.needs_person = error.kind == ERROR_FAILED};
    SET_TEXT(why.text, "%s", error.text);
    host->explain(host, "failed", &why, true, seen->now);
    return (Step){row, pace_length(coordinator, seen->known & FACT_CENSUS && !holds_turn(seen) ? PACE_CENSUS
                                                                                               : PACE_CLOUD)};
}

static bool record_changed(Coordinator *coordinator) {
    AUTO(record_clear) Record record = {0};
    Error ignored;
    return record_load(coordinator->services, &record, &ignored) &&
           !text_equal(record.version, coordinator->seen.record.version);
}

static void pause_for(Coordinator *coordinator, Millis pause) {
    Millis slice = pace_length(coordinator, PACE_RECORD);
    for (; pause > 0; pause -= slice)
        if (coordinator->host->wait(coordinator->host, MIN(pause, slice)) ||
            (pause > slice && record_changed(coordinator)))
            return;
}

void coordinator_run(Coordinator *coordinator) {
    for (Step step; (step = coordinator_step(coordinator)).row->action != ACTION_EXIT;)
        pause_for(coordinator, step.pause);
}
