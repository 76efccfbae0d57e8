/* Gathers the facts that the table asks for. */
#include "rollout/coordinator.h"

#include "base/period.h"
#include "rollout/batch.h"
#include "rollout/protection.h"
#include "rollout/queue.h"

void forget_facts(Observation *seen) {
    record_clear(&seen->record);
    census_clear(&seen->census);
    free_pointer(&seen->locks.items);
    seen->locks.count = 0;
    list_clear(&seen->fleet_states);
    list_clear(&seen->passing);
    list_clear(&seen->excused);
    seen->listed_at = 0;
    seen->tried = seen->known = 0;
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
        coordinator->marker_phase = seen->marker.stage == MARK_SENT ? 0 : own_turn(seen)->since;
    } else if (coordinator->marker_phase && coordinator->marker_phase == own_turn(seen)->since) {
        seen->marker = coordinator->marker;
    }
}

uint64_t bearing_of(const Record *record, const char *self) {
    const Turn *turn = record_turn_of(record, self);
    Millis parts[] = {turn->since,          turn->phase,           turn->deadline,
                      record->last_request, record->request.at,    record->pause.at,
                      record->halt.note.at, record->hold.at,       record->applying.at,
                      record->spare.since,  record->unlisted_heir, (Millis)record->earlier_instances.count};
    uint64_t bearing = 0;
    for (size_t i = 0; i < COUNT(parts); i++)
        bearing = bearing * 1000003 + (uint64_t)parts[i];
    return bearing;
}

static bool gather_record(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    if (!record_load(coordinator->services, &seen->record, error))
        return false;
    recall_marker(coordinator);
    coordinator->bearing = bearing_of(&seen->record, seen->self_id);
    const Turn *turn = record_first_turn(&seen->record);
    Millis now = services_now(coordinator->services);
    if (turn->phase && !coordinator->fleet_size) {
        coordinator->fleet_size = (size_t)MAX(turn->fleet_size, 1);
        coordinator->next_census = now + pace_length(coordinator, PACE_CENSUS);
    }
    bool new_request = !turn->phase && seen->record.last_request != coordinator->seen_request;
    bool spare_moved = seen->record.spare.since != coordinator->seen_spare;
    coordinator->started_at = coordinator->started_at ? coordinator->started_at : now;
    coordinator->shares_listing = seen->record.queue.size && !own_turn(seen)->retire &&
                                  batch_is_configured(&seen->config->fleet, (size_t)seen->record.queue.size);
    seen->may_list = coordinator->shares_listing || queue_may_list(&seen->record, &seen->config->fleet,
                                                                   seen->self_id, seen->local.outdated, now);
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

/* A holder goes by no old word about itself. */
static bool refresh_self(Coordinator *coordinator, const Instance *listed, Error *error) {
    Observation *seen = &coordinator->seen;
    FleetServices *services = coordinator->services;
    size_t place = (size_t)(listed - seen->census.view.instances);
    Instance *self = &seen->census.view.instances[place];
    Presence *presence = &seen->census.presences[place];
    if (seen->known & FACT_SELF)
        *self = seen->self;
    else if (!services->fleet->instance(services->fleet, seen->self_id, self, error))
        return false;
    return own_turn(seen)->phase != PHASE_VERIFYING || presence_load(services, self, presence, error);
}

static bool take_census(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    Listing *listing = &coordinator->listing;
    if (!coordinator->shares_listing) {
        if (!census_take(coordinator->services, &seen->census, error))
            return false;
        note_changes(coordinator, services_now(coordinator->services));
        return true;
    }
    if (!listing_take(coordinator->services, &seen->record, coordinator->needs_own_listing, &seen->census,
                      listing, error))
        return false;
    /* The upgrade may have brought a model that is newer than the listing, and than the spare. */
    const Turn *turn = own_turn(seen);
    if (turn->phase == PHASE_UPGRADED && listing->at <= turn->since &&
        record_needs_spare(&seen->record, &seen->config->fleet))
        return FAIL(error, ERROR_UNAVAILABLE, "waiting for a new listing of the fleet");
    seen->listed_at = listing->at;
    coordinator->services->fleet->peer_found_it_ours = seen->census.view.manual;
    list_extend(&seen->passing, listing->passing.items);
    for (size_t i = 0; i < listing->in_turn.count; i++) {
        const Instance *peer = fleet_view_find(&seen->census.view, listing->in_turn.items[i]);
        /* A turn may have begun while this instance listed the fleet. */
        if (peer && (peer->leaving || listing->own))
            list_add(&seen->excused, peer->id);
    }
    listing_add_turns(&seen->record, &seen->excused);
    return true;
}

static bool gather_census(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    if (!take_census(coordinator, error))
        return false;
    coordinator->fleet_size = seen->census.view.count;
    coordinator->next_census = pace_next_census(coordinator);
    coordinator->seen_request = seen->record.last_request;
    coordinator->seen_spare = seen->record.spare.since;
    const Instance *self = fleet_view_find(&seen->census.view, seen->self_id);
    if (!self)
        return FAIL(error, ERROR_UNAVAILABLE, "the cloud does not list this instance");
    if (!coordinator->shares_listing)
        return note_self(coordinator, self, error);
    bool only_closes =
        own_turn(seen)->phase == PHASE_DRAINING && !seen->local.closing && seen->local.outdated;
    /* A listing cannot tell a new pin from a protection that this instance has lifted since. */
    bool doubtful =
        seen->local.outdated && self->protected && !seen->protects && !census_pinned(&seen->census, self);
    if ((holds_turn(seen) && !only_closes) || doubtful)
        return refresh_self(coordinator, self, error) && note_self(coordinator, self, error);
    /* It may tell of the disk before this one. */
    Instance listed = *self;
    listed.latest |=
        seen->listed_at <= coordinator->started_at || list_has(&coordinator->listing.in_turn, seen->self_id);
    return note_self(coordinator, &listed, error);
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

/* A batch cannot afford to ask about a request that has only just been sent. */
static bool gather_operation(Coordinator *coordinator, Error *error) {
    Observation *seen = &coordinator->seen;
    Fleet *fleet = coordinator->services->fleet;
    seen->operation = (Operation){0};
    if (seen->marker.stage != MARK_SENT || !*seen->marker.handle)
        return true;
    Millis soonest = pace_length(coordinator, PACE_CLOUD), first = seen->record.batch.upgrade_length;
    if (own_turn(seen)->shared &&
        llabs(seen->now - seen->marker.at) < (first ? MIN(first, soonest) : soonest) / 2) {
        seen->operation.state = OPERATION_RUNNING;
        return true;
    }
    return fleet->operation(fleet, seen->marker.handle, &seen->operation, error);
}

bool gather_fact(Coordinator *coordinator, Fact fact, Error *error) {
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
        return gather_operation(coordinator, error);
    case FACT_SELF:
        return services->fleet->instance(services->fleet, seen->self_id, &self, error) &&
               note_self(coordinator, &self, error);
    case FACT_LOCKS:
        return gather_locks(services, seen, error);
    case FACT_CENSUS:
        return gather_census(coordinator, error);
    case FACT_RESIZE:
        seen->resize = (Operation){0};
        return !coordinator->resize_handle ||
               (seen->record.spare.phase != SPARE_ADDING && !seen->record.spare.growing) ||
               services->fleet->operation(services->fleet, coordinator->resize_handle, &seen->resize, error);
    case FACT_HEALTH:
        seen->health_passed = !command || host->check_health(host, command, &seen->health);
        return true;
    }
    return false;
}
