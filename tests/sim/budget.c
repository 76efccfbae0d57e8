/* Azure's throttling: buckets that refill at a steady rate. A second set, of half the size and half the rate,
 * only measures. The last two are the tighter of the identity's and the subscription's. */
#include "tests/sim/sim.h"

#define MACHINE_LIMIT 1024

static const struct {
    const char *name;
    double size, each_minute;
} budgets[BUDGET_COUNT] = {
    {"scale_set_reads", 36, 12}, {"listings", 30, 10},     {"instance_reads", 36, 12}, {"writes", 12, 4},
    {"operation_polls", 45, 15}, {"all_reads", 250, 1500}, {"all_writes", 200, 500},
};

typedef struct {
    double used, half_used;
    Millis at;
} Bucket;

static Bucket (*buckets)[BUDGET_COUNT];
static double peaks[BUDGET_COUNT];
static size_t spent[BUDGET_COUNT], refusals;

void budget_reset(void) {
    buckets = world.scenario.throttling ? own_zeroed((MACHINE_LIMIT + 1) * sizeof(*buckets)) : NULL;
    memset(peaks, 0, sizeof(peaks));
    memset(spent, 0, sizeof(spent));
    refusals = 0;
}

static bool draw(Budget budget, Bucket *bucket) {
    /* A scenario that hurries Launchpad's minute, of four polls, hurries the cloud's too. */
    double minutes = (double)(world.now - bucket->at) / (4 * (double)world.config.fleet.poll_interval);
    double refill = budgets[budget].each_minute * minutes;
    *bucket = (Bucket){MAX(bucket->used - refill, 0), MAX(bucket->half_used - refill / 2, 0) + 1, world.now};
    peaks[budget] = MAX(peaks[budget], bucket->half_used / budgets[budget].size);
    spent[budget]++;
    bool room = bucket->used + 1 <= budgets[budget].size;
    bucket->used += room;
    return room;
}

bool budget_spend(Budget budget, const Machine *machine, Error *error) {
    if (!buckets || (world.calm_at && !is_stormy()))
        return true;
    Budget all = budget == BUDGET_WRITE ? BUDGET_ALL_WRITES : BUDGET_ALL_READS;
    size_t row = machine ? 1 + strtoul(machine->cloud.id, NULL, 10) % MACHINE_LIMIT : 0;
    if (draw(all, &buckets[0][all]) && draw(budget, &buckets[row][budget]))
        return true;
    refusals++;
    return FAIL(error, ERROR_UNAVAILABLE, "throttled");
}

bool budget_report(json_t *report) {
    bool within = refusals == 0;
    json_put_int(report, "throttled", (int64_t)refusals);
    for (Budget budget = 0; budget < BUDGET_COUNT; budget++) {
        double minutes = (double)(world.now - world.began_at) / MINUTE;
        json_object_set_new(json_child(report, "budgets"), budgets[budget].name,
                            json_pack("{sI sf sf}", "calls", (json_int_t)spent[budget], "each_minute",
                                      (double)spent[budget] / minutes, "peak_share", peaks[budget]));
        within &= peaks[budget] <= 0.5;
    }
    return within;
}
