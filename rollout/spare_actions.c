#include "rollout/coordinator.h"

#include "rollout/rules/conditions.h"

static void move(Spare *spare, SparePhase phase, Millis now, const FleetConfig *config) {
    Millis allowed = phase == SPARE_PROVING ? config->health_timeout : config->operation_timeout;
    spare->phase = phase;
    spare->growing = false;
    spare->since = now;
    spare->deadline = now + allowed + (phase == SPARE_LEAVING ? config->drain_timeout : 0);
}

static void plan(Observation *seen) {
    const FleetView *view = &seen->census.view;
    Spare *spare = &seen->record.spare;
    *spare = (Spare){.capacity = (int64_t)view->capacity, .runners = (int64_t)seen->local.units};
    SET_TEXT(spare->version, "%s", view->version);
    SET_TEXT(spare->registration, "%s",
             text_or(seen->local.registration, census_registration(&seen->census)));
    for (size_t i = 0; i < view->count; i++)
        list_add(&spare->others, view->instances[i].id);
    move(spare, SPARE_ADDING, seen->now, &seen->config->fleet);
}

static bool save(Coordinator *coordinator, const char *event, const char *why, Error *error) {
    Observation *seen = &coordinator->seen;
    record_log(&seen->record, seen->now, event, seen->record.spare.instance, why);
    return record_save(coordinator->services, &seen->record, error);
}

static bool halt(Coordinator *coordinator, const char *why, Error *error) {
    Observation *seen = &coordinator->seen;
    Record *record = &seen->record;
    AUTO_FREE char *by = xasprintf("instance %s", seen->self_id);
    /* An instance that failed earlier must still be the first to try the next model. */
    if (record->halt.overdue || text_equal(record->halt.instance, record->spare.instance))
        record->halt = (Halt){0};
    record->halt.note = note_make(seen->now, by, why);
    record->halt.spare = true;
    *record->halt.registration = '\0';
    if (own_registration_changed(seen, &(Reason){0}))
        SET_TEXT(record->halt.registration, "%s", seen->local.registration);
    if (record->spare.phase)
        move(&record->spare, SPARE_LEAVING, seen->now, &seen->config->fleet);
    return save(coordinator, "halted", why, error);
}

static void note_cut(Observation *seen, const char *why) {
    AUTO_FREE char *detail = xasprintf("%s%s The rollout goes on with the instances that the fleet has", why,
                                       text_ends(why, ".") ? "" : ".");
    seen->record.surge_cut = true;
    record_log(&seen->record, seen->now, "surge-cut", NULL, detail);
}

/* `more` stays, since the request may yet land. */
static bool cut_surge(Coordinator *coordinator, const char *why, Error *error) {
    Observation *seen = &coordinator->seen;
    Spare *spare = &seen->record.spare;
    if (spare->phase == SPARE_ADDING || spare->phase == SPARE_PROVING)
        move(spare, SPARE_LEAVING, seen->now, &seen->config->fleet);
    spare->growing = false;
    spare->since = seen->now;
    note_cut(seen, why);
    return record_save(coordinator->services, &seen->record, error);
}

/* Whoever asked for a spare by name has not chosen to go on without one. */
static bool do_without(Coordinator *coordinator, const char *why, Error *error) {
    const Observation *seen = &coordinator->seen;
    bool halts = !seen->record.spare.growing && record_insists_on_spare(&seen->record, &seen->config->fleet);
    return (halts ? halt : cut_surge)(coordinator, why, error);
}

/* During a slow look a spare can come and go, which leaves an Auto Scaling group at its earlier version. */
static bool is_still_wanted(Coordinator *coordinator, Error *error) {
    const Observation *seen = &coordinator->seen;
    if (seen->now - coordinator->facts_at <= seen->config->fleet.poll_interval / 3)
        return true;
    AUTO(record_clear) Record record = {0};
    return record_load(coordinator->services, &record, error) &&
           ((record.spare.phase && record.spare.since == seen->record.spare.since) ||
            FAIL(error, ERROR_CONFLICT, "a peer has seen to the spare meanwhile"));
}

static bool add(Coordinator *coordinator, Error *error) {
    if (!is_still_wanted(coordinator, error))
        return false;
    const Spare *spare = &coordinator->seen.record.spare;
    Fleet *fleet = coordinator->services->fleet;
    size_t size = (size_t)(spare->capacity + 1 + spare->more);
    free_pointer(&coordinator->resize_handle);
    if (fleet->resize(fleet, size, spare->version, &coordinator->resize_handle, error))
        return true;
    AUTO_FREE char *why =
        xasprintf("no %s can be added: %s", spare->more ? "more spares" : "spare", error->text);
    return error->kind == ERROR_FAILED && do_without(coordinator, why, error);
}

static bool plan_surge(Coordinator *coordinator, const char *why, Error *error) {
    Observation *seen = &coordinator->seen;
    const FleetView *view = &seen->census.view;
    Spare *spare = &seen->record.spare;
    size_t more = surge_target(seen) - 1;
    if (view->most > view->capacity && view->capacity + more > view->most) {
        more = view->most - view->capacity;
        AUTO_FREE char *limit =
            xasprintf("the fleet's largest size leaves room for only %zu spares", more + 1);
        note_cut(seen, limit);
    }
    move(spare, SPARE_SERVING, seen->now, &seen->config->fleet);
    spare->growing = true;
    spare->more = (int64_t)more;
    SET_TEXT(spare->version, "%s", view->version);
    record_mark(&seen->record, "spares", "more", seen->now);
    free_pointer(&coordinator->resize_handle);
    return save(coordinator, "surge-adding", why, error);
}

/* The request for them is valid for as long as the fleet has the version that it names. */
static bool more_spares_may_come(const Observation *seen) {
    const Spare *spare = &seen->record.spare;
    return spare->growing || text_equal(seen->census.view.version, spare->version);
}

/* An Auto Scaling group's version is only its sizes, and so comes back as the spares leave. */
static void forget_landed_request(Observation *seen) {
    Spare *spare = &seen->record.spare;
    if (spare->more && seen->known & FACT_CENSUS && (int64_t)seen->census.view.capacity > spare->capacity + 1)
        *spare->version = '\0';
}

static void count_spares(Observation *seen) {
    seen->record.spare.more = (int64_t)seen->census.view.capacity - seen->record.spare.capacity - 1;
}

/* A halt of an instance that is gone could never lift by itself. */
static void forget_halt(Observation *seen) {
    const char *spare = seen->record.spare.instance;
    if (*spare && text_equal(seen->record.halt.instance, spare) &&
        !fleet_view_find(&seen->census.view, spare))
        seen->record.halt = (Halt){0};
}

/* The record first, so that only one peer sends the request. */
static bool remove_for_it(Coordinator *coordinator, const char *why, Error *error) {
    Observation *seen = &coordinator->seen;
    Fleet *fleet = coordinator->services->fleet;
    AUTO_FREE char *handle = NULL;
    move(&seen->record.spare, SPARE_REMOVING, seen->now, &seen->config->fleet);
    return save(coordinator, "spare-removing", why, error) &&
           (services_now(coordinator->services) < seen->now + seen->config->fleet.quiet_period / 2 ||
            FAIL(error, ERROR_UNAVAILABLE,
                 "the store was too slow for the spare's removal to be asked for now")) &&
           fleet->call(fleet, CALL_REMOVE, seen->record.spare.instance, &handle, error);
}

bool coordinator_act_on_spare(Coordinator *coordinator, const Decision *decision, Error *error) {
    Observation *seen = &coordinator->seen;
    Spare *spare = &seen->record.spare;
    Fleet *fleet = coordinator->services->fleet;
    const Row *row = decision->row;
    const char *why = decision->why.text;
    AUTO_FREE char *handle = NULL;
    AUTO_FREE char *event = xasprintf("spare-%s", spare_phase_name(row->spare_to));
    forget_landed_request(seen);
    switch (row->action) {
    case ACTION_WANT_SPARE:
        seen->record.wants_spare = true;
        return record_save(coordinator->services, &seen->record, error);
    case ACTION_PLAN_SURGE:
        return plan_surge(coordinator, why, error);
    case ACTION_END_GROWTH:
        move(spare, SPARE_SERVING, seen->now, &seen->config->fleet);
        return save(coordinator, row->name, why, error);
    case ACTION_CUT_SURGE:
        return do_without(coordinator, why, error);
    case ACTION_COUNT_SPARES:
        count_spares(seen);
        return record_save(coordinator->services, &seen->record, error);
    case ACTION_NEXT_SPARE:
        forget_halt(seen);
        SET_TEXT(spare->instance, "%s", next_spare(seen)->id);
        if (!more_spares_may_come(seen))
            count_spares(seen);
        move(spare, row->spare_to, seen->now, &seen->config->fleet);
        return save(coordinator, event, why, error);
    case ACTION_PLAN_SPARE:
        plan(seen);
        free_pointer(&coordinator->resize_handle);
        return save(coordinator, "spare-adding", why, error);
    case ACTION_ADD_SPARE:
        return add(coordinator, error);
    case ACTION_MOVE_SPARE:
        if (row->spare_to == SPARE_PROVING) {
            SET_TEXT(spare->instance, "%s", newcomer(seen)->id);
            record_mark(&seen->record, "spares", "fleet", seen->now);
        }
        if (row->spare_to == SPARE_SERVING)
            record_mark(&seen->record, "spares", "served", seen->now);
        move(spare, row->spare_to, seen->now, &seen->config->fleet);
        return save(coordinator, event, why, error);
    case ACTION_FAIL_SPARE:
        return halt(coordinator, why, error);
    case ACTION_REMOVE_SPARE:
        return remove_for_it(coordinator, why, error);
    case ACTION_RESTORE_SIZE:
        return fleet->resize(fleet, MAX((size_t)spare->capacity, seen->census.view.count),
                             seen->census.view.version, &handle, error);
    case ACTION_FORGET_SPARE:
        forget_halt(seen);
        spare->phase = SPARE_NONE;
        return save(coordinator, row->name, why, error);
    default:
        return false;
    }
}
