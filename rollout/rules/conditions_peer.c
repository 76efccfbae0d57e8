#include "rollout/rules/conditions.h"

/* A successor may be newer than a shared listing. */
static bool is_gone(const Observation *seen, const Turn *turn) {
    return !fleet_view_find(&seen->census.view, turn->instance) &&
           (turn->phase != PHASE_VERIFYING || turn_phase_is_listed(turn, seen->listed_at));
}

static bool awaits_refill(const Observation *seen, const Turn *turn) {
    return seen->needs_refill && turn_lacks_successor(turn);
}

/* The slack lets the holder speak first, since it knows the cause. */
Turn *overdue_turn(const Observation *seen) {
    Reason ignored;
    EACH_TURN (turn, &seen->record)
        if (turn_is_overdue(seen, turn, round_of_polls(seen), &ignored) &&
            (!is_gone(seen, turn) || awaits_refill(seen, turn)))
            return turn;
    return NULL;
}

bool peer_turn_overdue(const Observation *seen, Reason *why) {
    const Turn *turn = overdue_turn(seen);
    if (!turn || !turn_is_overdue(seen, turn, 0, why))
        return false;
    const Instance *holder = fleet_view_find(&seen->census.view, turn->instance);
    if (holder && *holder->problem)
        return because(why, "%s: %s", why->text, holder->problem);
    return because(why, "%s, and %s", why->text,
                   !holder            ? "the cloud has added no successor. Check the subscription's quota"
                   : !holder->running ? "is not running"
                                      : "Launchpad does not answer there");
}

bool peer_turn_not_due(const Observation *seen, Reason *why) {
    bool due = seen->census_due || may_join(seen, why);
    EACH_TURN (turn, &seen->record)
        due = due || turn_is_overdue(seen, turn, round_of_polls(seen), why);
    return !seen->may_list || !due;
}

const Instance *successor(const Observation *seen) {
    const FleetView *view = &seen->census.view;
    for (const Instance *each = view->instances; each < view->instances + view->count; each++)
        if (!each->leaving && !list_has(&seen->record.earlier_instances, each->id) &&
            !text_equal(each->id, seen->record.spare.instance) && !record_find_turn(&seen->record, each->id))
            return each;
    return NULL;
}

/* A newcomer cannot wait for its slot, since it may be the only instance. */
bool successor_due_a_look(const Observation *seen, Reason *why) {
    return seen->record.earlier_instances.count &&
           (seen->census_due || may_join(seen, why) ||
            !list_has(&seen->record.earlier_instances, seen->self_id));
}

Turn *replaced_turn(const Observation *seen) {
    EACH_TURN (turn, &seen->record) {
        const Instance *holder = fleet_view_find(&seen->census.view, turn->instance);
        if (turn->awaits_successor && (holder ? holder->leaving : is_gone(seen, turn)))
            return turn;
    }
    return NULL;
}

/* Otherwise a newcomer has only taken some other instance's place, and the fleet would stay short. */
static bool a_refill_has_come(const Observation *seen) {
    int64_t missing = 0;
    EACH_TURN (turn, &seen->record) {
        const Instance *holder = fleet_view_find(&seen->census.view, turn->instance);
        missing += turn_lacks_successor(turn) && (!holder || holder->leaving);
    }
    return record_shortfall(&seen->record, &seen->census.view) < missing;
}

/* Any instance passes the turn on, so that a successor with no supervisor still holds up the rest. */
bool holder_replaced(const Observation *seen, Reason *why) {
    const Turn *turn = replaced_turn(seen);
    return turn && successor(seen) && (!awaits_refill(seen, turn) || a_refill_has_come(seen)) &&
           because(why, "takes the place of instance %s", turn->instance);
}

static bool describe_loss(const Observation *seen, const Turn *turn, Reason *why) {
    const char *fate = turn_lacks_successor(turn) ? "has no successor yet"
                       : turn->retire             ? "has left"
                                                  : "was deleted during its turn";
    if (fleet_is_unwell(seen, turn, why))
        return because(why, "instance %s %s; %s", turn->instance, fate, why->text);
    return because(why, "instance %s %s", turn->instance, fate);
}

bool holder_gone(const Observation *seen, Reason *why) {
    EACH_TURN (turn, &seen->record)
        if (is_gone(seen, turn))
            return !may_join(seen, why) && describe_loss(seen, turn, why);
    return false;
}

/* The fleet only looks whole where a delete lowers the size, or while another of the batch is still leaving.
 */
static bool is_owed_a_successor(const Observation *seen, const Turn *turn) {
    const FleetView *view = &seen->census.view;
    size_t size = seen->needs_refill ? (size_t)seen->record.earlier_size : view->capacity;
    return turn_lacks_successor(turn) && fleet_view_staying(view) < size;
}

Turn *abandoned_turn(const Observation *seen) {
    Reason ignored;
    EACH_TURN (turn, &seen->record)
        if (is_gone(seen, turn) && !(turn->awaits_successor && successor(seen)) &&
            !is_owed_a_successor(seen, turn) && !fleet_is_unwell(seen, turn, &ignored))
            return turn;
    return NULL;
}

bool holder_gone_and_fleet_whole(const Observation *seen, Reason *why) {
    const Turn *turn = abandoned_turn(seen);
    return turn && describe_loss(seen, turn, why);
}

bool refill_due_a_look(const Observation *seen, Reason *why) {
    return seen->needs_refill && successor_is_lacking(&seen->record) && successor_due_a_look(seen, why);
}

/* Not while a delete is under way, which may yet lower the size. */
bool refill_is_due(const Observation *seen, Reason *why) {
    const FleetView *view = &seen->census.view;
    bool gone = false;
    EACH_TURN (turn, &seen->record)
        gone |= turn_lacks_successor(turn) && is_gone(seen, turn);
    return gone && view->settled && fleet_view_staying(view) == view->count &&
           (int64_t)view->count < seen->record.earlier_size &&
           because(why, "asking the cloud for a successor");
}

bool needs_refiller(const Observation *seen, Reason *why) {
    return seen->needs_refill && !is_retiring(seen);
}

bool may_want_refiller(const Observation *seen, Reason *why) {
    return needs_refiller(seen, why) && seen->census_due && !seen->record.waives_spare &&
           !record_insists_on_spare(&seen->record, &seen->config->fleet);
}

/* An instance that has deleted itself cannot ask for its successor. */
bool lacks_refiller(const Observation *seen, Reason *why) {
    const Census *census = &seen->census;
    if (!needs_refiller(seen, why))
        return false;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++)
        if (each->running && !each->leaving && census_presence(census, each)->present &&
            !text_equal(each->id, seen->self_id) && !record_find_turn(&seen->record, each->id))
            return false;
    because(why, "no other instance is there to ask for this one's successor, so it needs a spare");
    return !seen->record.waives_spare || remedy(why, true, "run: launchpadctl rollout --spare");
}
