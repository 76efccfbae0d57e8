/* A rollout in batches of a fifth, beside the cloud's own rolling upgrade. Both are offered the same jobs. */
#include "tests/sim/sim.h"

#define BATCHES 5

typedef struct {
    Machine *machine;
    uint64_t random;
    Millis at, length;
    size_t runner;
} Offers;

static uint64_t job_seed;
static Millis requested_at, finished_at, busy_time, all_time;

static Millis draw(Offers *offers, Millis limit) {
    offers->random = offers->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (Millis)(offers->random >> 33) % limit;
}

/* Every quarter of an hour on average. Nine in ten take up to 4 minutes, and the rest up to 32. */
static void next_offer(Offers *offers) {
    offers->at += draw(offers, 30 * MINUTE);
    offers->runner = (size_t)draw(offers, RUNNERS);
    offers->length = 1 + draw(offers, draw(offers, 10) ? 4 * MINUTE : 32 * MINUTE);
}

/* They begin long enough before the rollout to have reached their steady state. */
static Offers offers_for(size_t number) {
    uint64_t mixed = (job_seed * 1009 + number + 1) * 0x9E3779B97F4A7C15ULL;
    Offers offers = {world.machines[number], mixed ^ mixed >> 31, .at = requested_at - 3 * HOUR};
    next_offer(&offers);
    return offers;
}

/* Leaves in `ends` when each runner's latest job ends. */
static void replay_until(Offers *offers, Millis until, Millis ends[RUNNERS]) {
    for (; offers->at <= until; next_offer(offers))
        if (ends[offers->runner] <= offers->at)
            ends[offers->runner] = offers->at + offers->length;
}

static void start(Machine *machine, size_t runner, Millis length) {
    Slot *slot = &machine->runners[runner];
    if (!slot->up || world.now < slot->listens_at || slot->busy || slot->parked)
        return;
    slot->length = length;
    job_start(machine, slot, NULL);
}

static void offer(void *subject) {
    Offers *offers = subject;
    start(offers->machine, offers->runner, offers->length);
    next_offer(offers);
    if (!finished_at)
        after(offers->at - world.now, NULL, offer, offers);
}

static void watch(void *unused) {
    bool done = world.model > 0;
    EACH_MACHINE (each) {
        done &= each->disk.model == world.model && runners_listening(each) == RUNNERS && !each->operations;
        busy_time += runners_busy(each) > 0;
        all_time++;
    }
    finished_at = done ? world.now : 0;
    if (!done)
        after(SECOND, NULL, watch, NULL);
}

/* The jobs that are running are started a little apart, as they would have been. */
static void roll(Task *task) {
    Millis lead = 2 * MINUTE;
    requested_at = world.now + lead;
    for (size_t i = 0; i < world.size; i++) {
        Offers *offers = own_zeroed(sizeof(*offers));
        Millis ends[RUNNERS] = {0};
        *offers = offers_for(i);
        replay_until(offers, world.now, ends);
        for (size_t runner = 0; runner < RUNNERS; runner++)
            if (ends[runner] > world.now)
                start(offers->machine, runner, ends[runner] - world.now);
        after(offers->at - world.now, NULL, offer, offers);
        task_sleep(lead / 2 / (Millis)world.size);
    }
    task_sleep(requested_at - world.now);
    budget_reset();
    watch(NULL);
    roll_unattended(task);
}

void scenario_speed(size_t size, uint64_t jobs, Millis operation, Millis spread) {
    scenario_budget(size);
    world.scenario.operation = operation;
    world.scenario.operation_spread = spread;
    job_seed = jobs;
    world.config.fleet.max_unavailable = "20%";
    world.scenario.job_gap = 0;
    world.scenario.zones = 3;
    world.scenario.script = roll;
}

/* The baseline loses no time at all: each batch takes one upgrade and one reimage. */
void speed_report(json_t *report) {
    Millis turn = 2 * world.scenario.operation, last_end = requested_at;
    int64_t killed = 0;
    for (size_t i = 0; i < world.size; i++) {
        Offers offers = offers_for(i);
        Millis ends[RUNNERS] = {0};
        Millis reimaged_at =
            requested_at + (Millis)(i * BATCHES / world.size) * turn + world.scenario.operation;
        replay_until(&offers, reimaged_at, ends);
        for (size_t runner = 0; runner < RUNNERS; runner++) {
            killed += ends[runner] > reimaged_at;
            last_end = MAX(last_end, ends[runner]);
        }
    }
    json_put_int(report, "seconds", (finished_at - requested_at) / SECOND);
    json_put_int(report, "busy_percent", 100 * busy_time / MAX(all_time, 1));
    json_put_int(report, "rolling_seconds", BATCHES * turn / SECOND);
    json_put_int(report, "rolling_kills", killed);
    json_put_int(report, "least_seconds", MAX(last_end - requested_at + turn, BATCHES * turn) / SECOND);
}
