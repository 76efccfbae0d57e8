/* How long a coordinator waits between two looks. */
#include "rollout/coordinator.h"

#include "rollout/queue.h"

#define RECORD_POLL (2 * SECOND)
/* Azure refills 15 operation polls and 12 reads of an instance a minute. */
#define CLOUD_POLL (5 * SECOND)
/* A wait that lasts is slowed to a third, to stay within half of those. */
#define BRISK_FOR (90 * SECOND)
/* The holders of a batch share five steps a second, at the default poll interval. */
#define STEPS_PER_POLL 75
/* So many of those who only watch read a shared listing in one interval. */
#define WATCHERS_PER_POLL 25
#define CROWD 200

static Millis pace_alone(const Coordinator *coordinator, Pace pace) {
    Millis poll = coordinator->services->config->fleet.poll_interval;
    if (pace == PACE_CENSUS)
        return poll * (Millis)MIN(MAX(coordinator->fleet_size, 1), SMALL_FLEET);
    if (pace == PACE_JOBS || !queue_features(&coordinator->seen.record, coordinator->seen.self_id))
        return MIN(poll, MINUTE);
    bool lasts = coordinator->seen.now - coordinator->row_since > BRISK_FOR;
    return MIN(poll, pace == PACE_CLOUD ? CLOUD_POLL * (lasts ? 3 : 1) : RECORD_POLL);
}

/* The holders of a wide batch look seldom. So one look is timed for the moment when the first instance's
 * request had ended, and the gaps grow again from there. */
static Millis aim_at_outcome(const Observation *seen, Millis brisk, Millis slow) {
    const Turn *turn = own_turn(seen);
    const Batch *batch = &seen->record.batch;
    Millis expected = turn->phase == PHASE_UPGRADING   ? batch->upgrade_length
                      : turn->phase == PHASE_VERIFYING ? batch->reimage_length
                                                       : 0;
    Millis left = turn->called_at + expected - seen->now;
    if (!expected || !turn->called_at || left > 2 * slow)
        return slow;
    return left > 0 ? left : MIN(MAX(-2 * left, brisk), slow);
}

Millis pace_length(const Coordinator *coordinator, Pace pace) {
    const Observation *seen = &coordinator->seen;
    Millis holders = holds_turn(seen) ? (Millis)seen->record.turn_count : 0;
    Millis alone = pace_alone(coordinator, pace);
    return MAX(alone, seen->config->fleet.poll_interval * holders / STEPS_PER_POLL);
}

/* Instances that began to wait together would otherwise all look together, and none in between. */
static Millis until_own_moment(const Coordinator *coordinator, Millis round) {
    Millis offset = queue_place(coordinator->seen.self_id, round);
    return round - (services_now(coordinator->services) + offset) % MAX(round, 1);
}

Millis pace_pause(const Coordinator *coordinator, Pace pace) {
    const Observation *seen = &coordinator->seen;
    Millis alone = pace_alone(coordinator, pace), shared = pace_length(coordinator, pace);
    if (pace == PACE_CLOUD && shared > alone)
        return aim_at_outcome(seen, alone, shared);
    bool in_line = coordinator->shares_listing && !queue_features(&seen->record, seen->self_id);
    return in_line && pace != PACE_CENSUS ? until_own_moment(coordinator, shared) : shared;
}

/* With many in line, one of the others takes the place, and a second try would only hold up the holders. */
Millis pace_after_lost_turn(const Coordinator *coordinator) {
    bool crowded = coordinator->shares_listing && coordinator->seen.record.queue.left > CROWD;
    return crowded ? until_own_moment(coordinator, pace_alone(coordinator, PACE_JOBS)) : 0;
}

Millis pace_next_census(const Coordinator *coordinator) {
    const Observation *seen = &coordinator->seen;
    Millis least = pace_length(coordinator, PACE_CENSUS);
    Millis watchers = seen->listed_at > coordinator->started_at ? (Millis)coordinator->fleet_size : 0;
    Millis round = seen->config->fleet.poll_interval * watchers / WATCHERS_PER_POLL;
    return services_now(coordinator->services) +
           (round > least ? until_own_moment(coordinator, round) : least);
}
