#include "rollout/queue.h"

#include "rollout/capacity/sizing.h"

/* In poll intervals. By default, that is two listings a minute by those who want the turn, and one in two
 * minutes by those who only watch. */
#define CANDIDATE_SLOT 2
#define WATCHER_SLOT 8
#define SWEEP_SLOT 4
#define STALE_AFTER 40
/* Three reads a second, of the 25 that Azure gives one identity. */
#define READS_PER_POLL 45
#define WIDE_BATCH 100
#define CHECK_STRETCH 3

void queue_begin(Queue *queue, int64_t size, const char *next, Millis now) {
    *queue = size > SMALL_FLEET ? (Queue){size, size, .at = now} : (Queue){0};
    SET_TEXT(queue->next, "%s", queue->size ? next : "");
}

void queue_plan(Queue *queue, const Census *census, const char *done, Millis now) {
    const char *next = done;
    int64_t left = 0;
    int best = -1;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++) {
        const Presence *presence = census_presence(census, each);
        if (!census_awaits_turn(census, each) || text_equal(each->id, done))
            continue;
        left++;
        int fitness = 4 * !presence->waiter + 2 * !each->protected + text_equal(each->id, queue->next);
        next = fitness > best ? each->id : next;
        best = MAX(best, fitness);
    }
    queue_begin(queue, (int64_t)census->view.count, next, now);
    queue->left = MIN(left, queue->size);
}

bool queue_is_stale(const Queue *queue, const FleetConfig *config, Millis now) {
    return queue->size && llabs(now - queue->at) >= STALE_AFTER * config->poll_interval;
}

bool queue_features(const Record *record, const char *instance) {
    return !record->queue.size || text_equal(record->queue.next, instance) ||
           record_find_turn(record, instance) || text_equal(record->spare.instance, instance) ||
           text_equal(json_text(sizing_of(record), "leaver"), instance);
}

/* FNV-1a. Ids are often consecutive, so the high bits are folded in. */
int64_t queue_place(const char *instance, int64_t count) {
    uint64_t hash = 0xcbf29ce484222325ULL;
    for (; *instance; instance++)
        hash = (hash ^ (unsigned char)*instance) * 0x100000001b3ULL;
    return (int64_t)((hash ^ hash >> 29) % (uint64_t)MAX(count, 1));
}

bool queue_may_list(const Record *record, const FleetConfig *config, const char *instance, bool outdated,
                    Millis now) {
    const Queue *queue = &record->queue;
    bool peers_turn = record->turn_count && !record_find_turn(record, instance);
    if (!queue->size || (queue_features(record, instance) && !peers_turn))
        return true;
    bool candidate = outdated && !peers_turn;
    int64_t count = candidate ? queue->left : queue->size;
    /* A queue that nobody renews is for a fleet that has shrunk, so the slots come round ever sooner. */
    Millis silence = llabs(now - MAX(queue->at, record->last_request)) / config->poll_interval;
    count = MAX(count >> MIN(MAX(silence - 2L * STALE_AFTER, 0) / WATCHER_SLOT, 20), 1);
    return now / (config->poll_interval * (candidate ? CANDIDATE_SLOT : WATCHER_SLOT)) % count ==
           queue_place(instance, count);
}

bool queue_may_sweep(const Record *record, const FleetConfig *config, const char *instance, Millis now) {
    int64_t count = MAX(record->queue.size, 1);
    const Turn *turn = record_turn_of(record, instance);
    return (queue_features(record, instance) && !turn->shared) ||
           now / (config->poll_interval * SWEEP_SLOT) % count == queue_place(instance, count);
}

Millis queue_delay(const Record *record, const FleetConfig *config, const char *instance) {
    return queue_features(record, instance)
               ? 0
               : queue_place(instance, record->queue.size) * config->poll_interval / READS_PER_POLL;
}

Millis queue_check_gap(const Record *record, const FleetConfig *config) {
    bool wide = record->batch.limit > WIDE_BATCH && record->turn_count && !record->halt.note.at;
    return config->check_interval * (wide ? CHECK_STRETCH : 1);
}
