#include "rollout/rules/conditions.h"

#include "rollout/batch.h"

static size_t width(const Observation *seen) {
    return batch_width(&seen->record, (size_t)seen->record.batch.limit);
}

static bool admits_company(const Observation *seen, const Turn *turn) {
    return turn->phase != PHASE_FORCED && !turn->forced && !turn->retry && !turn->retire && !turn->attempts &&
           seen->now < turn->deadline;
}

/* By the record alone, which spares most instances a look at the fleet. */
bool may_join(const Observation *seen, Reason *why) {
    const Record *record = &seen->record;
    const Spare *spare = &record->spare;
    if (record->turn_count >= width(seen) || !record->request.at || record->halt.note.at ||
        !seen->local.outdated || holds_turn(seen) || is_retiring(seen) ||
        (spare->phase && (spare->phase != SPARE_SERVING || spare->growing)))
        return false;
    EACH_TURN (turn, record)
        if (!admits_company(seen, turn))
            return false;
    return batch_can_afford_turn(&record->batch, seen->replaces, seen->now);
}

bool cannot_join(const Observation *seen, Reason *why) {
    return !may_join(seen, why);
}

/* And so has reason to be patient, which one that a surge stands in for has not. */
bool goes_alone(const Observation *seen, Reason *why) {
    bool covered =
        seen->record.spare.phase == SPARE_SERVING && share_of(seen->config->fleet.max_surge, 1, true);
    return (width(seen) == 1 && !covered) || is_retiring(seen);
}

bool goes_in_batch(const Observation *seen, Reason *why) {
    return !goes_alone(seen, why);
}

/* An instance that is out of service already, or that an operator has forced, goes on. */
static bool follows_batch(const Observation *seen) {
    const Turn *turn = own_turn(seen);
    return turn->shared && !turn->retry && !turn->forced;
}

bool batch_halted(const Observation *seen, Reason *why) {
    return follows_batch(seen) && is_halted(seen, why) && because(why, "the rollout is halted");
}

bool shares_turns(const Observation *seen, Reason *why) {
    return holds_turn(seen) ? follows_batch(seen) && seen->record.turn_count > 1
                            : seen->record.turn_count > 0;
}

bool batch_must_narrow(const Observation *seen, Reason *why) {
    const Record *record = &seen->record;
    if (!shares_turns(seen, why))
        return false;
    if (!batch_has_proof_of(record, seen->census.view.model))
        return because(why, "no instance has proved the latest model yet, so one goes alone");
    if (batch_limit(record, &seen->census) == 1)
        return because(why, "only one may go, by an instance's settings or for lack of spares");
    const Instance *failed = batch_failed_disk(record, &seen->census, seen->listed_at);
    return failed && because(why, "instance %s failed to provision, so no other goes", failed->id);
}

static size_t room(const Observation *seen) {
    size_t places = batch_width(&seen->record, batch_limit(&seen->record, &seen->census));
    return places - MIN(seen->record.turn_count, places);
}

bool batch_has_no_room(const Observation *seen, Reason *why) {
    return batch_must_narrow(seen, why) || !room(seen);
}

/* A busy instance would hold its place for as long as its job lasts, so it takes only one that is left over.
 */
bool busy_and_idle_ones_wait(const Observation *seen, Reason *why) {
    const Census *census = &seen->census;
    const Record *record = &seen->record;
    /* Its patience runs only while the batch stands still. */
    bool moves = seen->now < record->free_since + seen->config->fleet.patience;
    if (!(moves ? describe_work : busy_but_patient)(seen, why))
        return false;
    size_t idle = 0;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++)
        idle += !each->protected && census_awaits_turn(census, each) &&
                !text_equal(each->id, seen->self_id) && !record_find_turn(record, each->id);
    Millis timed_out = record_last_mark(record, "drain_timeouts", seen->self_id);
    return idle >= room(seen) || seen->local.stray || seen->local.rescued ||
           seen->now < timed_out + seen->config->fleet.patience;
}

bool domain_is_full(const Observation *seen, Reason *why) {
    return batch_domain_is_full(&seen->record, &seen->census, &seen->self) &&
           because(why, "its zone or fault domain has its share of the batch");
}
