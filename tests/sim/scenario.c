/* The fleets that are simulated: one drawn from a seed, and a few with a plot. */
#include "tests/sim/sim.h"

/* The usual proportions, in seconds for minutes. */
static void hurry(FleetConfig *fleet) {
    fleet->poll_interval = 3 * SECOND;
    fleet->check_interval = 40 * SECOND;
    fleet->patience = fleet->protection_linger = 10 * SECOND;
    fleet->drain_timeout = fleet->operation_timeout = fleet->health_timeout = 30 * SECOND;
    fleet->quiet_period = 20 * SECOND;
    fleet->lock_alert = 2 * MINUTE;
    fleet->eviction_poll = 0;
    fleet->eviction_margin = 5 * SECOND;
}

static size_t draw_size(void) {
    if (one_in(20000))
        return 13 + below(88);
    if (one_in(200))
        return 5 + below(8);
    return one_in(2) ? 1 : 2 + one_in(4) + one_in(16);
}

void scenario_draw(void) {
    static const unsigned fault_rates[] = {0, 10, 20, 50};
    Scenario *scenario = &world.scenario;
    FleetConfig *fleet = &world.config.fleet;
    hurry(fleet);
    scenario->size = draw_size();
    scenario->storm = SECOND + below(one_in(4) ? 90 * SECOND : 25 * SECOND);
    scenario->job_gap = 10 * SECOND;
    scenario->job_length = 8 * SECOND;
    scenario->operation = SECOND;
    scenario->boot = 2 * SECOND;
    scenario->fault_rate = fault_rates[below(COUNT(fault_rates))];
    scenario->applies = one_in(3);
    scenario->evictions = one_in(10);
    scenario->windows = one_in(10);
    scenario->meddling = one_in(5);
    scenario->bad_models = one_in(6);
    scenario->skew = one_in(4);
    scenario->throttling = one_in(20);
    scenario->upgrade_wipes = one_in(4);
    scenario->delete_lowers_capacity = one_in(2);
    scenario->no_quota = one_in(20);
    scenario->leases = one_in(2);
    scenario->replaces = one_in(3);
    fleet->spare = one_in(4) ? "true" : "false";
    fleet->health_command = scenario->bad_models ? "check" : NULL;
    fleet->eviction_poll = scenario->evictions ? SECOND : 0;
    fleet->max_reimages_per_day = one_in(20) ? 1 : fleet->max_reimages_per_day;
}

static void change_demand(void *unused) {
    world.queued = is_stormy() && one_in(2) ? below(world.config.capacity.max_runners + 2) : 0;
    if (is_stormy())
        after(below(20 * SECOND), NULL, change_demand, NULL);
}

void scenario_add_capacity(void) {
    CapacityConfig *capacity = &world.config.capacity;
    capacity->on = true;
    capacity->metric = (char *[]){"jobs", "jobs", "busy", "busy-then-jobs"}[below(4)];
    capacity->min_runners = below(4);
    capacity->max_runners = RUNNERS * ((int64_t)world.scenario.size + 1 + below(2));
    capacity->interval = 4 * SECOND;
    capacity->scale_down_delay = below(30 * SECOND);
    world.scenario.github_fails = one_in(4);
    world.scenario.storm += below(60 * SECOND);
    after(3 * world.scenario.boot + below(10 * SECOND), NULL, change_demand, NULL);
}

void scenario_add_harshness(void) {
    Scenario *scenario = &world.scenario;
    scenario->harsh = world.moves_need_word = true;
    scenario->script_fails_on_used_disk = one_in(3);
    scenario->pins = one_in(4);
    scenario->bad_models |= one_in(4);
    world.config.fleet.health_command = scenario->bad_models ? "check" : NULL;
    if (one_in(8))
        scenario_add_capacity();
}

/* Each seed has batches, a surge, a fleet that needs a refill, or several of these. */
void scenario_add_batches(void) {
    Scenario *scenario = &world.scenario;
    FleetConfig *fleet = &world.config.fleet;
    unsigned kind = 1 + below(7);
    bool batches = kind & 1, surges = kind & 2;
    scenario->batches = true;
    scenario->needs_refill = kind & 4;
    scenario->replaces |= scenario->needs_refill;
    if (batches || surges)
        scenario->size = MAX(scenario->size, one_in(8) ? 5 + below(3) : (batches ? 3U : 2U) + one_in(3));
    fleet->max_unavailable = batches ? (char *[]){"2", "3", "70%", "100%"}[below(4)] : "1";
    fleet->max_surge = surges ? (char *[]){"2", "2", "3", "50%"}[below(4)] : "0";
    scenario->zones = one_in(3) ? 2 + below(2) : 0;
    scenario->fault_domains = one_in(4) ? 2 : 0;
    scenario->has_plain_disk = !scenario->needs_refill && one_in(10);
    scenario->upgrades_share_budget = one_in(2);
    scenario->storm += one_in(2) ? below(30 * SECOND) : 0;
    scenario->sick_disks = scenario->fault_rate && one_in(3);
    if (one_in(2))
        scenario_add_harshness();
    fleet->health_command = scenario->sick_disks ? "check" : fleet->health_command;
    fleet->health_timeout /= scenario->sick_disks ? 2 : 1;
    bool insists = text_is_true(fleet->spare) || scenario->needs_refill;
    if (surges && !world.config.capacity.on && !scenario->meddling && one_in(3))
        scenario->quota = scenario->size + insists + below(3 - insists);
    scenario->version_is_size = scenario->replaces && !scenario->needs_refill;
    scenario->quota_is_mute = one_in(2);
    scenario->lists_failures =
        scenario->quota_is_mute && (!scenario->replaces || scenario->needs_refill) && one_in(2);
    scenario->read_time = scenario->size > 4 && scenario->size < 8 && one_in(16) ? 8 * SECOND : 0;
    world.plain_config = world.config;
    world.plain_config.fleet.max_unavailable = "1";
    world.plain_config.fleet.max_surge = "0";
}

static void settle_down(size_t size) {
    hurry(&world.config.fleet);
    world.scenario = (Scenario){size,
                                .operation = SECOND,
                                .boot = 2 * SECOND,
                                .job_length = 8 * SECOND,
                                .leases = true,
                                .counts_points = true,
                                .fault = world.scenario.fault,
                                .point = world.scenario.point};
}

static void roll(Task *task) {
    job_start(world.machines[0], &world.machines[0]->runners[0], NULL);
    cloud_change_model(MODEL_GOOD);
    ask("rollout", NULL);
}

void scenario_rollout(void) {
    settle_down(2);
    world.scenario.storm = HOUR;
    world.scenario.job_gap = 20 * SECOND;
    world.scenario.script = roll;
}

/* An apply loses its storage, so it leaves its lock and an errored state. */
static void lose_storage(Task *task) {
    Apply *apply = apply_new(world.machines[0], false);
    apply->plain = false;
    apply->loses_storage = true;
    job_start(world.machines[0], &world.machines[0]->runners[0], apply);
    task_sleep(10 * SECOND);
}

void scenario_recovery(void) {
    settle_down(2);
    world.scenario.storm = HOUR;
    world.scenario.script = lose_storage;
}

/* An apply asks for the rollout, and nobody asks for the status until it has ended. */
void roll_unattended(Task *task) {
    Apply *apply = apply_new(world.machines[0], true);
    apply->plain = apply->destroys_fleet = false;
    Slot *slot = world.machines[0]->runners;
    for (size_t i = 1; slot->busy; i++) {
        task_sleep(SECOND);
        slot = &world.machines[0]->runners[i % RUNNERS];
    }
    job_start(world.machines[0], slot, apply);
    task_sleep(MINUTE);
    for (bool going = true; going; task_sleep(10 * SECOND)) {
        going = false;
        EACH_MACHINE (each)
            going |= is_alive(each->coordinator) || each->disk.model != world.model || each->taken_out;
    }
}

/* With the default settings, and the cloud's own pace. Each instance has a job about a fifth of the time. */
void scenario_budget(size_t size) {
    world.config.fleet.eviction_poll = 0;
    world.scenario = (Scenario){size,
                                .storm = 30 * DAY,
                                .job_gap = 15 * MINUTE,
                                .job_length = 4 * MINUTE,
                                .operation = MINUTE,
                                .boot = 20 * SECOND,
                                .throttling = true,
                                .leases = true,
                                .script = roll_unattended,
                                .warm_up = 10 * MINUTE};
}
