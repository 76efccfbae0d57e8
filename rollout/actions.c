/* Carries out a decision. Each action can be cut short at any point and is safe to decide again. */
#include "rollout/coordinator.h"

#include "rollout/batch.h"
#include "rollout/queue.h"
#include "rollout/rules/conditions.h"

typedef struct {
    FleetServices *services;
    Host *host;
    Observation *seen;
    Record *record;
    Turn *turn; /* this instance's, or NULL */
    const Row *row;
    const char *why;
} Act;

static bool save(const Act *act, const char *event, const char *instance, Error *error) {
    Millis now = act->seen->now;
    if (act->row->mark)
        record_mark(act->record, act->row->mark, act->seen->self_id, now);
    record_log(act->record, now, event, instance, act->why);
    return record_save(act->services, act->record, error);
}

static bool move_on(const Act *act, const char *event, Error *error) {
    record_owe_reimage(act->record, act->seen->self_id, false); /* this turn pays it */
    record_set_phase(act->record, act->turn, act->row->to, act->seen->now, &act->services->config->fleet);
    return save(act, event, act->seen->self_id, error);
}

static bool take_turn(Act *act, Error *error) {
    const Observation *seen = act->seen;
    Turn *turn = act->turn = record_add_turn(act->record, seen->self_id);
    turn->runners = (int64_t)seen->local.units;
    turn->fleet_size = (int64_t)seen->census.view.count;
    turn->insist = local_busy(&seen->local);
    turn->retire = is_retiring(seen);
    batch_note(act->record, &seen->census, false);
    if (act->record->batch.limit > 1) {
        batch_charge_turn(&act->record->batch, seen->replaces, seen->now);
        SET_TEXT(turn->zone, "%s", seen->self.zone);
        SET_TEXT(turn->fault_domain, "%s", seen->self.fault_domain);
    }
    SET_TEXT(turn->install_id, "%s", seen->install_id);
    SET_TEXT(turn->model, "%s", seen->census.view.model);
    SET_TEXT(turn->registration, "%s", text_or(seen->local.registration, census_registration(&seen->census)));
    queue_plan(&act->record->queue, &seen->census, seen->self_id, seen->now);
    return move_on(act, "draining", error);
}

static bool accept_force(const Act *act, Error *error) {
    Turn *turn = act->turn;
    turn->forced = turn->insist = turn->mends = true;
    if (!*turn->registration)
        SET_TEXT(turn->registration, "%s", act->seen->local.registration);
    turn->runners = (int64_t)act->seen->local.units;
    SET_TEXT(turn->install_id, "%s", act->seen->install_id);
    record_request(act->record, act->seen->now, "an operator", "a forced reimage");
    return act->host->latch_outdated(act->host, error) && move_on(act, "draining", error);
}

static Note cause_of_halt(const Act *act) {
    AUTO_FREE char *by = xasprintf("instance %s", act->seen->self_id);
    return note_make(act->seen->now, by, act->why);
}

static bool halt_turn(const Act *act, Error *error) {
    Record *record = act->record;
    Turn *turn = act->row->when == peer_turn_overdue ? overdue_turn(act->seen) : act->turn;
    bool failed_before = turn->shared ? turn->failed_at && !turn->only_late : record->halt.note.at != 0;
    Note cause = cause_of_halt(act);
    record_halt_turn(record, turn, &cause, turn->phase != PHASE_VERIFYING && !failed_before);
    if (act->row->when == registration_is_news)
        SET_TEXT(record->halt.registration, "%s", act->seen->local.registration);
    return save(act, "halted", turn->instance, error);
}

/* Returns whether a runner listens. */
static bool await_runners(const Act *act) {
    Local local = {0};
    Error ignored;
    Millis poll = act->services->config->fleet.poll_interval;
    for (Millis end = services_now(act->services) + 2 * poll;
         services_now(act->services) < end &&
         act->host->look(act->host, &local, &act->seen->marker, &ignored) && local.units && !local.listening;)
        act->host->wait(act->host, poll);
    act->seen->now = services_now(act->services);
    return local.listening > 0;
}

/* A peer goes by this instance's presence, which may date from before the runners stopped. */
static bool presence_shows_stop(const Act *act, Error *error) {
    Instance self = {0};
    Presence presence = {0};
    SET_TEXT(self.id, "%s", act->seen->self_id);
    return presence_load(act->services, &self, &presence, error) &&
           (!presence.listening ||
            FAIL(error, ERROR_UNAVAILABLE,
                 "waiting for a runner to listen, or for the supervisor to report that none does"));
}

/* Intake opens first: it must not depend on the store, and the next instance must not start before it. */
static bool leave_turn(const Act *act, bool halt, Error *error) {
    if (!act->host->open_intake(act->host, error))
        return false;
    if (!await_runners(act) && !halt && !act->seen->leaving && !presence_shows_stop(act, error))
        return false;
    if (halt) {
        Note cause = cause_of_halt(act);
        record_halt_and_free_turn(act->record, act->turn, &cause);
        return save(act, "halted", act->seen->self_id, error);
    }
    if (act->record->halt.overdue)
        record_lift_halt(act->record, act->turn);
    record_free_turn(act->record, act->turn, act->seen->now);
    return save(act, "yielded", act->seen->self_id, error);
}

/* The marker goes down before the last look: the supervisor registers a run and then checks for the marker,
 * so one of the two always sees the other. */
static bool prepare_call(const Act *act, Marker *marker, Error *error) {
    Local local;
    if (!act->host->mark(act->host, marker, error) ||
        !act->host->look(act->host, &local, &act->seen->marker, error))
        return false;
    if (!local_drained(&local))
        return FAIL(error, ERROR_CONFLICT, "no longer drained");
    /* The id to compare against is taken now, since the upgrade may itself have replaced the disk. */
    SET_TEXT(act->turn->install_id, "%s", act->seen->install_id);
    SET_TEXT(act->turn->model, "%s", act->seen->census.view.model);
    if (act->seen->replaces && marker->call == CALL_REIMAGE)
        record_expect_successor(act->record, act->turn, &act->seen->census.view);
    return move_on(act, phase_name(act->row->to), error);
}

/* Write the intent, act, then write the outcome. */
static bool send_call(const Act *act, Call call, Error *error) {
    Marker marker = {.stage = MARK_UNSENT, .call = call, .at = act->seen->now};
    if (!prepare_call(act, &marker, error))
        return false;
    marker.stage = MARK_SENT;
    marker.at = services_now(act->services);
    if (!act->host->mark(act->host, &marker, error))
        return false;

    AUTO_FREE char *handle = NULL;
    Error refusal;
    if (act->services->fleet->call(act->services->fleet, call, act->seen->self_id, &handle, &refusal)) {
        SET_TEXT(marker.handle, "%s", text_or(handle, ""));
    } else {
        SET_TEXT(marker.problem, "%s", refusal.text);
        if (refusal.kind == ERROR_UNAVAILABLE || refusal.kind == ERROR_CONFLICT)
            marker.stage = MARK_PUT_OFF;
        else if (refusal.kind != ERROR_UNKNOWN)
            marker.stage = MARK_REJECTED;
    }
    marker.at =
        services_now(act->services); /* the quiet period runs from the last moment that it could have left */
    return act->host->mark(act->host, &marker, error);
}

/* The record moves first. If the marker then stays as it was, it only yields the same outcome again. */
static bool settle(const Act *act, const char *event, Error *error) {
    Marker *marker = &act->seen->marker;
    act->turn->insist = true;
    if (!move_on(act, event, error))
        return false;
    if (marker->stage != MARK_SENT)
        return true;
    marker->stage = MARK_SETTLED;
    return act->host->mark(act->host, marker, error);
}

/* A successor's successor keeps the deadline, so that a model which never stays up still ends in a halt. */
static bool pass_on_turn(const Act *act, Error *error) {
    Record *record = act->record;
    Turn *turn = replaced_turn(act->seen);
    const char *heir = successor(act->seen)->id;
    record_owe_reimage(record, turn->instance, false);
    record_move_marks(record, "reimages", turn->instance, heir);
    turn_take_from_operator(turn);
    if (turn->phase != PHASE_VERIFYING) {
        record_mark(record, "reimages", heir, act->seen->now);
        record_set_phase(record, turn, PHASE_VERIFYING, act->seen->now, &act->services->config->fleet);
    }
    if (text_equal(record->halt.instance, turn->instance))
        SET_TEXT(record->halt.instance, "%s", heir);
    if (list_has(&record->spare.others, turn->instance))
        list_add(&record->spare.others, heir);
    if (!act->seen->listed_at)
        record->unlisted_heir = act->seen->now;
    if (record->batch.limit > 1)
        SET_TEXT(turn->predecessor, "%s", turn->instance);
    SET_TEXT(turn->instance, "%s", heir);
    list_add(&record->earlier_instances, heir);
    return save(act, "verifying", heir, error);
}

static bool set_size(const Act *act, size_t size, Error *error) {
    AUTO_FREE char *handle = NULL;
    return act->services->fleet->resize(act->services->fleet, size, act->seen->census.view.version, &handle,
                                        error);
}

/* The halt tells people, and lifts when the successor comes. Peers go on asking meanwhile. */
static bool refill(const Act *act, Error *error) {
    Record *record = act->record;
    if (set_size(act, MAX((size_t)record->earlier_size, act->seen->census.view.capacity), error))
        return true;
    Turn *turn = replaced_turn(act->seen);
    if (error->kind != ERROR_FAILED || !turn || record->halt.note.at)
        return false;
    AUTO_FREE char *why =
        xasprintf("instance %s is deleted, and has no successor: %s", turn->instance, error->text);
    Act failure = *act;
    failure.why = why;
    Note cause = cause_of_halt(&failure);
    turn_take_from_operator(turn);
    record_halt_turn(record, turn, &cause, true);
    return save(&failure, "halted", turn->instance, error);
}

static bool end_turn(const Act *act, Turn *turn, const char *event, Error *error) {
    Observation *seen = act->seen;
    AUTO_FREE char *holder = xstrdup(turn->instance);
    record_free_turn(act->record, turn, seen->now);
    queue_plan(&act->record->queue, &seen->census, seen->self_id, seen->now);
    return save(act, event, holder, error);
}

static bool complete(const Act *act, Error *error) {
    const Observation *seen = act->seen;
    Record *record = act->record;
    Turn *turn = act->turn;
    if (!turn->forced || text_equal(record->halt.instance, turn->instance))
        record_lift_halt(record, turn);
    Millis length = seen->now - turn->drained_at;
    if (turn->drained_at && !turn->retry && length > 0 && length < DAY)
        record->turn_length = record->turn_length ? (3 * record->turn_length + length) / 4 : length;
    batch_note(record, &seen->census,
               seen->self.latest && !seen->local.outdated &&
                   text_equal(turn->model, seen->census.view.model));
    return end_turn(act, turn, "healthy", error);
}

static bool finish(const Act *act, Error *error) {
    Record *record = act->record;
    record->request = (Note){0};
    record->batch = (Batch){0};
    if (record->halt.spare)
        record->halt = (Halt){0};
    record_log(record, act->seen->now, "finished", NULL, act->why);
    json_object_del(record->document, "commits");
    return record_save(act->services, record, error);
}

bool coordinator_act(Coordinator *coordinator, const Decision *decision, Error *error) {
    Observation *seen = &coordinator->seen;
    FleetServices *services = coordinator->services;
    Host *host = coordinator->host;
    Record *record = &seen->record;
    Act act = {services,          host, seen, record, record_find_turn(record, seen->self_id), decision->row,
               decision->why.text};
    switch (act.row->action) {
    case ACTION_WAIT:
    case ACTION_EXIT:
        return true;
    case ACTION_LATCH:
        return host->latch_outdated(host, error);
    case ACTION_TAKE_TURN:
        return take_turn(&act, error);
    case ACTION_ACCEPT_FORCE:
        return accept_force(&act, error);
    case ACTION_CLOSE:
        return host->close_intake(host, error);
    case ACTION_REOPEN:
        return host->open_intake(host, error);
    case ACTION_YIELD:
    case ACTION_GIVE_UP:
        if (act.row->when ==
            no_longer_retiring) /* or it would take the turn again before anyone had looked */
            coordinator->next_census = 0;
        return leave_turn(&act, act.row->action == ACTION_GIVE_UP, error);
    case ACTION_UNPROTECT:
        return services->fleet->protect(services->fleet, seen->self_id, false, error);
    case ACTION_UPGRADE:
        return send_call(&act, CALL_UPGRADE, error);
    case ACTION_REIMAGE:
        return send_call(&act, CALL_REIMAGE, error);
    case ACTION_REMOVE:
        return send_call(&act, CALL_REMOVE, error);
    case ACTION_LOWER_SIZE:
        return set_size(&act, seen->census.view.capacity - 1, error);
    case ACTION_REFILL:
        return refill(&act, error);
    case ACTION_ADVANCE:
        batch_time_request(record, act.turn, coordinator->facts_at);
        return settle(&act, phase_name(act.row->to), error);
    case ACTION_RETRY:
        act.turn->attempts++;
        return settle(&act, "retrying", error);
    case ACTION_HALT:
        return halt_turn(&act, error);
    case ACTION_START_OVER:
        /* The halt stays, for the others, until this instance has proved the newer model. */
        act.turn->attempts = 0;
        act.turn->retry = true;
        act.turn->mends = seen->self.script_failed;
        return settle(&act, "retrying", error);
    case ACTION_COMPLETE:
        coordinator->next_census = 0;
        batch_time_request(record, act.turn, coordinator->facts_at);
        return complete(&act, error);
    case ACTION_FREE_TURN:
        coordinator->next_census = 0;
        return end_turn(&act, abandoned_turn(seen), "turn-freed", error);
    case ACTION_PASS_ON_TURN:
        return pass_on_turn(&act, error);
    case ACTION_RENEW_QUEUE:
        queue_plan(&record->queue, &seen->census, record_first_turn(record)->instance, seen->now);
        return record_save(services, record, error);
    case ACTION_FINISH:
        return finish(&act, error);
    default:
        return coordinator_act_on_spare(coordinator, decision, error);
    }
}
