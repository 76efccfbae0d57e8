#include "tests/sim/sim.h"

#include <stdio.h>

/* The usual proportions, in seconds for minutes. */
static void configure(Config *config) {
    config_defaults(config);
    FleetConfig *fleet = &config->fleet;
    fleet->poll_interval = 3 * SECOND;
    fleet->patience = 10 * SECOND;
    fleet->drain_timeout = 30 * SECOND;
    fleet->quiet_period = 20 * SECOND;
    fleet->operation_timeout = fleet->health_timeout = 30 * SECOND;
    free(fleet->spare);
    fleet->spare = xstrdup(one_in(2) ? "true" : "false");
    APPEND(config->states, config->state_count);
}

static void begin(uint64_t seed, bool verbose) {
    static const unsigned fault_rates[] = {0, 5, 20, 50};
    static Machine machines[MACHINE_LIMIT];
    world = (World){seed, seed * 0x9E3779B97F4A7C15ULL, .now = 20000 * DAY - MINUTE, .machines = machines};
    configure(&world.config);
    world.size = world.capacity = one_in(2000) ? 5 + below(8) : one_in(2) ? 1 : 2 + below(3);
    world.upgrade_wipes = one_in(4);
    world.delete_lowers_capacity = one_in(2);
    world.no_quota = one_in(20);
    for (size_t i = 0; i < world.size; i++)
        cloud_add();
    world.now += MINUTE;
    world.verbose = verbose;
    world.fault_rate = fault_rates[below(COUNT(fault_rates))];
    world.calm_at = world.now + SECOND + below(90000);
    tell(NULL, "%zu instances, spare = %s, %u faults in 1000", world.size, world.config.fleet.spare,
         world.fault_rate);
}

static void end(void) {
    for (Task *task = world.tasks; task; task = task->next)
        task_kill(&(Task *){task});
    tasks_run(world.now);
    for (size_t i = 0; i < world.document_count; i++)
        free(world.documents[i].body);
    free(world.documents);
    free(world.requests);
    config_clear(&world.config);
}

static bool simulate(uint64_t seed, bool verbose) {
    begin(seed, verbose);
    task_start(NULL, operate);
    Millis deadline = world.calm_at + 15 * MINUTE + (Millis)world.size * 5 * MINUTE;
    for (Millis settled_at = 0; !world.failed && world.now < deadline;) {
        cloud_tick();
        for (size_t i = 0; i < world.machine_count; i++)
            if (world.machines[i].exists)
                machine_tick(&world.machines[i]);
        make_trouble();
        check_tick();
        tasks_run(world.now + TICK);
        settled_at = !world.settled ? 0 : settled_at ? settled_at : world.now;
        if (settled_at && world.now - settled_at > 11 * SECOND)
            break;
    }
    check_end();
    end();
    return !world.failed;
}

int main(int argc, char **argv) {
    int64_t first = 0, count = 1;
    if (argc < 2 || argc > 3 || !text_to_number(argv[1], &first) ||
        (argc == 3 && !text_to_number(argv[2], &count))) {
        fputs("Usage: simulate SEED          print that seed's timeline\n       simulate FIRST COUNT   try "
              "that many seeds\n",
              stderr);
        return EXIT_USAGE;
    }
    json_setup();
    rows_reached = xcalloc(rollout_table_size, sizeof(size_t));
    size_t failures = 0, reached = 0;
    for (int64_t seed = first; seed < first + count; seed++)
        failures += !simulate((uint64_t)seed, argc == 2);
    AUTO_BUF Buf missed = {0};
    for (size_t i = 0; i < rollout_table_size; i++) {
        reached += rows_reached[i] > 0;
        if (!rows_reached[i])
            buf_printf(&missed, " %s", rollout_table[i].name);
    }
    if (argc == 3)
        printf("%lld seeds, %zu with a promise broken. %zu of %zu rows reached; not:%s\n", (long long)count,
               failures, reached, rollout_table_size, buf_text(&missed));
    free(rows_reached);
    return failures ? EXIT_FAILED : EXIT_DONE;
}
