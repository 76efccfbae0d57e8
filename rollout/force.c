#include "rollout/control.h"

#include "base/log.h"

#define POLL (5 * SECOND)
#define PROTECTION_LAG (6 * SECOND)

typedef struct {
    FleetServices *services;
    const Census *census;
    const Instance *instance;
    const char *by;
    const Error *failure; /* NULL after success */
    bool *taken;
    const FleetView *latest;
} Force;

/* A presence outlives its disk, so the protection may be one that nothing will lift. */
static bool is_without_job(const Force *force, Error *error) {
    const Instance *instance = force->instance;
    if (census_pinned(force->census, instance))
        return FAIL(error, ERROR_REFUSED,
                    "someone else has protected instance %s. If its disk may go, first run: launchpadctl "
                    "unprotect --fleet %s --instance %s",
                    instance->id, force->services->identity.fleet, instance->id);
    return !(instance->protected && instance->running && census_presence(force->census, instance)->present) ||
           FAIL(error, ERROR_REFUSED,
                "instance %s is protected, so it has a job. Wait for the job to end, or run this command on "
                "that instance, which then drains first. If Launchpad is gone from there and it has no job, "
                "first run: launchpadctl unprotect --fleet %s --instance %s",
                instance->id, force->services->identity.fleet, instance->id);
}

/* The note dates from the turn's last phase, or the forced turn would count as failed. */
static void halt_unproved(Record *record, Turn *turn, Millis now, const Force *force, const char *why) {
    Note note = note_make(turn->since, force->by, why);
    record_halt_turn(record, turn, &note, false);
    record_log(record, now, "halted", turn->instance, why);
}

/* The successor loses its health gate with the turn. If it is the target, its own successor lifts the halt.
 */
static void halt_for_successor(Record *record, Turn *turn, Millis now, const Force *force) {
    const char *id = force->instance->id;
    if (!turn->awaits_successor || turn->phase == PHASE_FORCED ||
        (record->halt.note.at && !record->halt.overdue))
        return;
    AUTO_FREE char *why = xasprintf(
        "instance %s was forced before the successor of instance %s had proved healthy", id, turn->instance);
    if (!turn->shared && !list_has(&record->earlier_instances, id))
        SET_TEXT(turn->instance, "%s", id);
    halt_unproved(record, turn, now, force, why);
}

/* A peer's turn counts for as long as that peer exists. */
static bool make_way(Record *record, Millis now, const Force *force, Error *error) {
    for (size_t i = record->turn_count; i-- > 0;) {
        Turn *turn = &record->turns[i];
        if (fleet_view_find(&force->census->view, turn->instance))
            return FAIL(error, ERROR_REFUSED,
                        "instance %s has the turn, and only one may be out of service. Wait for it, or force "
                        "that one. See: launchpadctl status",
                        turn->instance);
        /* A successor with no supervisor cannot take the turn over. */
        bool refilled = record_shortfall(record, &force->census->view) <= 0;
        if (force->services->fleet->needs_refill && turn_lacks_successor(turn) && !refilled)
            return FAIL(error, ERROR_REFUSED,
                        "instance %s has no successor yet. Wait for it, or raise the fleet's size by one",
                        turn->instance);
        halt_for_successor(record, turn, now, force);
        record_free_turn(record, turn, now);
    }
    return true;
}

static bool seize_turn(Record *record, Millis now, const void *context, Error *error) {
    const Force *force = context;
    const char *id = force->instance->id;
    Turn *turn = record_find_turn(record, id);
    bool holder = turn != NULL;
    if (!holder && !make_way(record, now, force, error))
        return false;
    turn = holder ? turn : record_add_turn(record, id);
    bool request_out = turn->phase == PHASE_UPGRADING || turn->phase == PHASE_REIMAGING ||
                       turn->phase == PHASE_REMOVING || (turn->phase == PHASE_FORCED && turn->attempts);
    /* Not the deadline, which each `resume` puts off. */
    const FleetConfig *config = &force->services->config->fleet;
    Millis over = MIN(turn->deadline, turn->since + config->operation_timeout + config->quiet_period);
    if (holder && request_out && now < over)
        return FAIL(error, ERROR_REFUSED,
                    "instance %s is already being upgraded or reimaged. Try again after %s", id,
                    time_text(over).text);
    if (!is_without_job(force, error))
        return false;
    /* A forced turn can be given back, and the next instance must not take that for a passed health gate. */
    if (turn->phase == PHASE_VERIFYING && !record->halt.note.at)
        halt_unproved(record, turn, now, force, "an instance was forced before it had proved healthy");
    turn->fleet_size = (int64_t)force->census->view.count;
    turn->attempts = turn->runners = 0;
    turn->insist = turn->forced = turn->retry = turn->mends = turn->retire = false;
    *turn->install_id = '\0';
    if (!*turn->registration && !*census_presence(force->census, force->instance)->registration)
        SET_TEXT(turn->registration, "%s", census_registration(force->census));
    SET_TEXT(turn->model, "%s", force->census->view.model);
    record_set_phase(record, turn, PHASE_FORCED, now, &force->services->config->fleet);
    record_log(record, now, "forced", id, force->by);
    return true;
}

static bool is_on_offer(const Record *record, const char *id) {
    const Turn *turn = record_turn_of(record, id);
    return turn->phase == PHASE_FORCED && !turn->attempts;
}

static bool withdraw_offer(Record *record, Millis now, const void *context, Error *error) {
    const Force *force = context;
    *force->taken = !is_on_offer(record, force->instance->id);
    if (*force->taken)
        return true;
    Turn *turn = record_find_turn(record, force->instance->id);
    turn->attempts = 1;
    record_owe_reimage(record, force->instance->id, true);
    if (force->services->fleet->replaces)
        record_expect_successor(record, turn, force->latest);
    return true;
}

/* Only the instance can drain itself, so a supervisor that still works gets the time to take the turn. */
static bool is_taken_in_time(const Force *force) {
    FleetServices *services = force->services;
    Millis poll = services->config->fleet.poll_interval;
    for (Millis end = services_now(services) + 2 * poll + 10 * SECOND; services_now(services) < end;) {
        AUTO(record_clear) Record record = {0};
        if (record_load(services, &record, &(Error){0}) && !is_on_offer(&record, force->instance->id))
            return true;
        services->clock->sleep(services->clock, MIN(SECOND, poll));
    }
    return false;
}

static bool offer_turn(Force force, Error *error) {
    Fleet *fleet = force.services->fleet;
    bool may_answer = force.instance->running && census_presence(force.census, force.instance)->present;
    AUTO(fleet_view_clear) FleetView later = {0};
    /* An instance that has come during the wait must not be taken for the successor. */
    if (may_answer && !is_taken_in_time(&force) && fleet->replaces) {
        if (!fleet->view(fleet, &later, error))
            return false;
        force.latest = &later;
    }
    return record_update(force.services, withdraw_offer, &force, error);
}

static bool return_turn(Record *record, Millis now, const void *context, Error *error) {
    const Force *force = context;
    const char *id = force->instance->id;
    if (!force->failure)
        record_owe_reimage(record, id, false);
    Turn *turn = record_find_turn(record, id);
    if (!turn || turn->phase != PHASE_FORCED)
        return true;
    if (force->failure) {
        Note note = note_make(now, force->by, force->failure->text);
        record_log(record, now, "halted", id, force->failure->text);
        if (force->failure->kind == ERROR_UNKNOWN) /* a request that may still land keeps the turn */
            record_halt_turn(record, turn, &note, false);
        else
            record_halt_and_free_turn(record, turn, &note);
        return true;
    }
    if (force->services->fleet->needs_refill)
        turn_take_from_operator(turn);
    if (turn->awaits_successor)
        return true; /* its successor returns the turn */
    if (text_equal(record->halt.instance, id))
        record_lift_halt(record, turn);
    record_log(record, now, "reimaged", id, NULL);
    record_free_turn(record, turn, now);
    return true;
}

static bool has_model(FleetServices *services, const char *id) {
    Instance instance;
    Error ignored;
    return services->fleet->instance(services->fleet, id, &instance, &ignored) &&
           instance_has_model(&instance);
}

static bool call_and_wait(FleetServices *services, Call call, const char *id, Error *error) {
    say("asking the cloud to %s instance %s", call_name(call), id);
    AUTO_FREE char *handle = NULL;
    if (!services->fleet->call(services->fleet, call, id, &handle, error))
        return false;
    const FleetConfig *config = &services->config->fleet;
    for (Millis end = services_now(services) + config->operation_timeout;
         handle && services_now(services) < end;) {
        Operation operation;
        bool polled = services->fleet->operation(services->fleet, handle, &operation, error);
        if (polled && operation.state == OPERATION_SUCCEEDED)
            return true;
        if (polled && operation.state == OPERATION_SUPERSEDED)
            return FAIL(error, ERROR_UNKNOWN,
                        "a later request cancelled the %s of instance %s, which may still take effect. See: "
                        "launchpadctl status",
                        call_name(call), id);
        if (polled && operation.state == OPERATION_FAILED)
            return (call == CALL_UPGRADE && operation.script_failed && has_model(services, id)) ||
                   FAIL(error, ERROR_FAILED, "the %s of instance %s failed: %s", call_name(call), id,
                        operation.problem);
        services->clock->sleep(services->clock, MIN(POLL, config->poll_interval));
    }
    return !handle || FAIL(error, ERROR_UNKNOWN, "the %s of instance %s has not ended within %s",
                           call_name(call), id, duration_text(config->operation_timeout).text);
}

static bool restore_size(Fleet *fleet, size_t size, Error *error) {
    AUTO(fleet_view_clear) FleetView view = {0};
    AUTO_FREE char *handle = NULL;
    if (!fleet->view(fleet, &view, error))
        return false;
    if (fleet_view_staying(&view) >= size)
        return true;
    if (!view.settled || fleet_view_staying(&view) < view.count)
        return FAIL(error, ERROR_UNAVAILABLE, "the cloud is still changing the fleet");
    return fleet->resize(fleet, MAX(size, view.capacity), view.version, &handle, error);
}

/* No peer may be left to ask for the successor. One that does asks for the same size. */
static bool refill(FleetServices *services, size_t size, Error *error) {
    Millis end = services_now(services) + services->config->fleet.operation_timeout;
    while (services->fleet->needs_refill && !restore_size(services->fleet, size, error)) {
        if (error->kind == ERROR_FAILED || services_now(services) >= end)
            return FAIL_WITHIN(error, "the instance is deleted, so set the fleet's size to %zu again", size);
        services->clock->sleep(services->clock, POLL);
    }
    return true;
}

static bool can_be_refilled(const FleetServices *services, const FleetView *view, const char *id,
                            Error *error) {
    if (!instance_can_be_remade(fleet_view_find(view, id), error))
        return false;
    return !(services->fleet->needs_refill && view->count == 1 &&
             text_equal(services->identity.instance, id)) ||
           FAIL(error, ERROR_REFUSED,
                "this is the only instance, so none would be left to ask for its successor. Run this command "
                "from outside, with --fleet %s",
                services->identity.fleet);
}

static bool needs_upgrade(const FleetServices *services, const Instance *instance) {
    return !instance->latest && !services->fleet->replaces;
}

static void say_done(const FleetServices *services, const char *id) {
    say("instance %s is %s", id, services->fleet->replaces ? "being replaced" : "reimaged");
}

static bool seems_idle(const FleetServices *services, const Instance *instance, Error *error) {
    return !(instance->protected && instance->running) ||
           FAIL(error, ERROR_REFUSED,
                "instance %s is protected, so it is not reimaged: it has a job, or someone is keeping its "
                "disk. "
                "'launchpadctl status' shows which. If neither holds, run: launchpadctl unprotect --fleet %s "
                "--instance %s",
                instance->id, services->identity.fleet, instance->id);
}

bool force_reimage_blindly(FleetServices *services, const char *id, Error *error) {
    AUTO(fleet_view_clear) FleetView view = {0};
    const Instance *instance =
        services->fleet->view(services->fleet, &view, error) ? fleet_view_require(&view, id, error) : NULL;
    if (!instance || !fleet_may_change(services->fleet, error) || !seems_idle(services, instance, error) ||
        !can_be_refilled(services, &view, id, error))
        return false;
    for (const Instance *each = view.instances; each < view.instances + view.count; each++)
        if (each->provisioning == PROVISIONING_BUSY)
            return FAIL(error, ERROR_REFUSED,
                        "the cloud is changing instance %s, and only one may be out of service. Try again "
                        "when it has finished",
                        each->id);
    if ((instance->protected && !services->fleet->protect(services->fleet, id, false, error)) ||
        (needs_upgrade(services, instance) && !call_and_wait(services, CALL_UPGRADE, id, error)))
        return false;
    /* The runners stayed open meanwhile, and their supervisor could not protect the instance until now. */
    if (needs_upgrade(services, instance) && instance->running)
        services->clock->sleep(services->clock, PROTECTION_LAG);
    Instance upgraded;
    bool ok = services->fleet->instance(services->fleet, id, &upgraded, error) &&
              seems_idle(services, &upgraded, error) && call_and_wait(services, CALL_REIMAGE, id, error) &&
              refill(services, fleet_view_staying(&view), error);
    if (ok)
        say_done(services, id);
    return ok;
}

bool force_reimage(FleetServices *services, const char *id, const char *by, Error *error) {
    AUTO(census_clear) Census census = {0};
    if (!census_take(services, &census, error) || !fleet_may_change(services->fleet, error))
        return false;
    const Instance *instance = fleet_view_require(&census.view, id, error);
    if (!instance || !can_be_refilled(services, &census.view, id, error))
        return false;
    bool taken = false;
    Force force = {services, &census, instance, by, NULL, &taken, &census.view};
    if (!record_update(services, seize_turn, &force, error) || !offer_turn(force, error))
        return false;
    if (taken) {
        say("instance %s has taken the turn, and drains first. Follow it with: launchpadctl status --watch",
            id);
        return true;
    }
    /* With its presence withdrawn, no other instance goes until a supervisor on the new disk reports in. */
    bool ok = (!instance->protected || services->fleet->protect(services->fleet, id, false, error)) &&
              (!needs_upgrade(services, instance) || call_and_wait(services, CALL_UPGRADE, id, error)) &&
              presence_publish(services, id, &(Presence){0}, error) &&
              call_and_wait(services, CALL_REIMAGE, id, error);
    Error failure = ok ? (Error){0} : *error;
    force.failure = ok ? NULL : &failure;
    bool returned = record_update(services, return_turn, &force, error);
    if (!ok)
        *error = failure;
    ok = ok && refill(services, fleet_view_staying(&census.view), error) && returned;
    if (ok)
        say_done(services, id);
    return ok;
}
