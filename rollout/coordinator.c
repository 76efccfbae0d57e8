#include "rollout/coordinator.h"

void coordinator_init(Coordinator *coordinator, FleetServices *services, Host *host) {
    *coordinator = (Coordinator){.services = services, .host = host};
    coordinator->seen.config = services->config;
    coordinator->seen.self_id = services->identity.instance;
    coordinator->seen.size_attribute = services->fleet->size_attribute;
    coordinator->seen.replaces = services->fleet->replaces;
    coordinator->seen.needs_refill = services->fleet->needs_refill;
    coordinator->seen.install_id = host->install_id;
    coordinator->seen.host_name = host->name;
}

void coordinator_clear(Coordinator *coordinator) {
    forget_facts(&coordinator->seen);
    free_pointer(&coordinator->resize_handle);
    list_clear(&coordinator->changing);
    listing_clear(&coordinator->listing);
}

static void keep_since(Millis *since, bool holds, Millis now) {
    if (!holds || !*since)
        *since = holds ? now : 0;
}

/* What sets the fleet's size, or ends the rollout, must go by the fleet as it is now. So must an instance
 * that is replaced alone, since any that the listing lacks would be taken for its successor. */
static bool may_use_peers_listing(const Observation *seen, const Row *row) {
    bool replaced_alone = row->action == ACTION_REIMAGE && seen->replaces &&
                          (seen->record.turn_count == 1 || own_turn(seen)->retry);
    return row->action < ACTION_FREE_TURN && !replaced_alone;
}

/* In a wide batch the record changes more often than the cloud can be asked. So after losing a race for it,
 * an instance reads only its machine and the record again, unless the change concerns it. */
static bool reuse_facts(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    Millis age = services_now(coordinator->services) - coordinator->facts_at;
    if (!coordinator->lost_race || age < 0 || age > seen->config->fleet.poll_interval / 3)
        return false;
    uint64_t before = coordinator->bearing;
    bool was_closing = seen->local.closing;
    Error ignored;
    return gather_fact(coordinator, FACT_HOST, &ignored) && gather_fact(coordinator, FACT_RECORD, &ignored) &&
           coordinator->bearing == before && seen->local.closing == was_closing;
}

static Decision observe(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    if (!reuse_facts(coordinator)) {
        forget_facts(seen);
        coordinator->facts_at = services_now(coordinator->services);
    }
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
        if (gather_fact(coordinator, fact, &error))
            seen->known |= fact;
        else if (fact == FACT_HOST || (seen->known & FACT_HOST))
            seen->blindness = error;
    }
}

static Decision decide_on_good_listing(Coordinator *coordinator) {
    Decision decision = observe(coordinator);
    coordinator->lost_race = false;
    if (!coordinator->seen.listed_at || coordinator->listing.own ||
        may_use_peers_listing(&coordinator->seen, decision.row))
        return decision;
    coordinator->needs_own_listing = true;
    coordinator->next_census = 0;
    decision = observe(coordinator);
    coordinator->needs_own_listing = false;
    return decision;
}

Step coordinator_step(Coordinator *coordinator) {
    Observation *seen = &coordinator->seen;
    Host *host = coordinator->host;
    Decision decision = decide_on_good_listing(coordinator);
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
    if (!done && error.kind == ERROR_CONFLICT) {
        Millis pause = row->action == ACTION_TAKE_TURN ? pace_after_lost_turn(coordinator) : 0;
        coordinator->lost_race = !pause && coordinator->shares_listing && may_use_peers_listing(seen, row);
        return (Step){row, pause};
    }
    /* Reopening is how a lasting failure is answered. It does not end the failure. */
    if (!done || row->action != ACTION_REOPEN)
        keep_since(&seen->failing_since, !done, seen->now);
    if (done)
        return (Step){row, waits ? pace_pause(coordinator, row->pace) : 0};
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
    if (!record_load(coordinator->services, &record, &ignored))
        return false;
    if (coordinator->shares_listing && holds_turn(&coordinator->seen))
        return bearing_of(&record, coordinator->seen.self_id) != coordinator->bearing;
    return !text_equal(record.version, coordinator->seen.record.version);
}

static void pause_for(Coordinator *coordinator, Millis pause) {
    Millis slice = pace_length(coordinator, PACE_RECORD);
    if (pause) /* some megabytes in a large fleet */
        census_clear(&coordinator->seen.census);
    for (; pause > 0; pause -= slice)
        if (coordinator->host->wait(coordinator->host, MIN(pause, slice)) ||
            (pause > slice && record_changed(coordinator)))
            return;
}

void coordinator_run(Coordinator *coordinator) {
    for (Step step; (step = coordinator_step(coordinator)).row->action != ACTION_EXIT;)
        pause_for(coordinator, step.pause);
}
