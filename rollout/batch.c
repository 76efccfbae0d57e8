#include "rollout/batch.h"

#define GROWTH_STEPS 2
/* On a Uniform set a turn costs about nine of the 1,500 reads that Azure allows in a minute, and the jobs
 * need some too. A replacement costs several times as many, on AWS as on a Flexible set. */
#define TURN_COST (MINUTE / 100)
#define REPLACEMENT_COST (MINUTE / 80)
#define LEAST_CREDIT (15 * SECOND)
#define MOST_CREDIT MINUTE

bool batch_is_configured(const FleetConfig *config, size_t size) {
    return share_of(config->max_unavailable, size, false) > 1 || share_of(config->max_surge, size, true) > 1;
}

bool is_spare_instance(const Record *record, const Instance *instance) {
    return record->spare.phase && !list_has(&record->spare.others, instance->id);
}

bool spare_takes_jobs(const Record *record, const Census *census, const Instance *instance) {
    const Presence *presence = census_presence(census, instance);
    return instance->latest && instance->running && !instance->leaving && !instance->unhealthy &&
           instance->provisioning != PROVISIONING_FAILED && presence->present && presence->listening > 0 &&
           !record_find_turn(record, instance->id);
}

size_t spares_serving(const Record *record, const Census *census) {
    size_t count = 0;
    for (size_t i = 0; record->spare.phase == SPARE_SERVING && i < census->view.count; i++) {
        const Instance *each = &census->view.instances[i];
        count += spare_takes_jobs(record, census, each) && is_spare_instance(record, each);
    }
    return MIN(count, (size_t)record->spare.more + 1);
}

/* A delete lowers the size of some fleets, until the successor is asked for. */
static size_t with_successors(const Record *record, size_t size) {
    return successor_is_lacking(record) ? MAX(size, (size_t)record->earlier_size) : size;
}

size_t size_without_spares(const Record *record, const Census *census) {
    return record->spare.phase ? (size_t)record->spare.capacity
                               : with_successors(record, census->view.capacity);
}

static size_t least_share(const Record *record, const Census *census, bool surge) {
    size_t size = size_without_spares(record, census);
    size_t least = SIZE_MAX;
    for (const Presence *each = census->presences; each < census->presences + census->view.count; each++)
        if (each->present)
            least = MIN(least, share_of(surge ? each->max_surge : each->max_unavailable, size, surge));
    return least == SIZE_MAX ? 0 : MIN(least, size);
}

size_t surge_limit(const Record *record, const Census *census) {
    return least_share(record, census, true);
}

/* One instance always stays out of a batch, to watch the others' deadlines. */
static size_t within_fleet(const Record *record, const Census *census, size_t limit) {
    size_t count = with_successors(record, census->view.count);
    return MAX(MIN(limit + 1, count), 2) - 1;
}

size_t unavailable_limit(const Record *record, const Census *census) {
    return within_fleet(record, census, least_share(record, census, false));
}

size_t batch_limit(const Record *record, const Census *census) {
    size_t covered = MIN(surge_limit(record, census), spares_serving(record, census));
    size_t limit = MAX(least_share(record, census, false), covered);
    return within_fleet(record, census, limit);
}

size_t batch_width(const Record *record, size_t limit) {
    size_t proved = record->batch.request == record->last_request ? (size_t)record->batch.proved : 0;
    return MAX(MIN(limit, 1 + proved * ((limit + GROWTH_STEPS - 1) / GROWTH_STEPS)), 1);
}

bool batch_has_proof_of(const Record *record, const char *model) {
    return record->batch.proved && record->batch.request == record->last_request &&
           text_equal(record->batch.model, model);
}

void batch_note(Record *record, const Census *census, bool proved) {
    int64_t before = batch_has_proof_of(record, census->view.model) ? record->batch.proved : 0;
    record->batch.limit = (int64_t)batch_limit(record, census);
    record->batch.proved = before + proved;
    record->batch.request = record->last_request;
    SET_TEXT(record->batch.model, "%s", census->view.model);
}

/* How long the turns so far have yet to be paid for. More than the budget allows comes of a wrong clock. */
static Millis debt(const Batch *batch, Millis now) {
    Millis owed = batch->paid_at - now;
    return owed > 2 * MOST_CREDIT ? 0 : MAX(owed, 0);
}

/* A turn's reads are spread over its length, so the longer it is, the more may begin at once. */
bool batch_can_afford_turn(const Batch *batch, bool replaces, Millis now) {
    Millis credit = replaces ? 0 : (batch->upgrade_length + batch->reimage_length) / 2;
    return debt(batch, now) < MIN(MAX(credit, LEAST_CREDIT), MOST_CREDIT);
}

void batch_charge_turn(Batch *batch, bool replaces, Millis now) {
    batch->paid_at = now + debt(batch, now) + (replaces ? REPLACEMENT_COST : TURN_COST);
}

void batch_time_request(Record *record, const Turn *turn, Millis ended_by) {
    Millis length = MIN(ended_by - turn->called_at, DAY);
    if (turn->shared || !turn->called_at || length <= 0)
        return;
    if (turn->phase == PHASE_UPGRADING)
        record->batch.upgrade_length = length;
    if (turn->phase == PHASE_VERIFYING)
        record->batch.reimage_length = length;
}

const Instance *batch_failed_disk(const Record *record, const Census *census, Millis listed_at) {
    EACH_TURN (turn, record) {
        bool new_disk = turn->phase == PHASE_VERIFYING && turn_phase_is_listed(turn, listed_at);
        const Instance *holder = new_disk ? fleet_view_find(&census->view, turn->instance) : NULL;
        if (holder && holder->provisioning == PROVISIONING_FAILED)
            return holder;
    }
    return NULL;
}

static bool shares_domain(const Instance *instance, const char *zone, const char *fault_domain, bool narrow) {
    return text_equal(instance->zone, zone) && (!narrow || text_equal(instance->fault_domain, fault_domain));
}

bool batch_domain_is_full(const Record *record, const Census *census, const Instance *instance) {
    const FleetView *view = &census->view;
    size_t limit = batch_limit(record, census);
    for (int narrow = 0; narrow < 2; narrow++) {
        size_t members = 0, out = 0;
        for (const Instance *each = view->instances; each < view->instances + view->count; each++)
            members += !each->leaving && shares_domain(instance, each->zone, each->fault_domain, narrow);
        EACH_TURN (turn, record)
            out += shares_domain(instance, turn->zone, turn->fault_domain, narrow);
        if (out && (out + 1 >= members || out * view->count >= limit * members))
            return true;
    }
    return false;
}
