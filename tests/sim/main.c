#include "tests/sim/sim.h"

#include "base/hash.h"
#include "rollout/rules/decide.h"
#include "terraform/state_file.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define SAMPLE 3000
/* From this seed on, the size follows the jobs. */
#define WITH_CAPACITY 10000001
#define CAPACITY_SAMPLE 500
/* And from this one, the cloud is harsh. See Scenario. */
#define HARSH 20000001
#define HARSH_SAMPLE 1000
/* And from this one, each seed has batches, a surge or a Flexible set. */
#define BATCHES 30000001
#define BATCHES_SAMPLE 1500
#define ROW_LIMIT 256
#define USAGE                                                                                                \
    "Usage: tools/test sim SEED                 print that seed's timeline\n"                                \
    "       tools/test sim FIRST COUNT          try that many seeds\n"                                       \
    "       tools/test sim --sample SEED...     try a sample and these. They must reach every row\n"         \
    "       tools/test sim --points [STRIDE]    fail each call, and each STRIDE-th allocation, in turn\n"    \
    "       tools/test sim --point PLOT FAULT N print the timeline of one such failure\n"                    \
    "       tools/test sim --calls SIZE         count the cloud calls of a rollout, as JSON\n"               \
    "       tools/test sim --speed JOBS SIZE    time a rollout in batches, with that seed for the jobs\n"    \
    "       tools/test sim --uneven JOBS SIZE   the same, with operations of 30 to 90 s and not 60\n"        \
    "       tools/test sim --quick JOBS SIZE    the same, with operations of 20 to 30 s\n"                   \
    "       tools/test sim --day METRIC SIZE    replay a day of jobs, on a fleet of or up to that size\n"

static const char *const fault_names[] = {"none",         "refused", "reply-lost",  "killed",
                                          "killed-after", "wiped",   "wiped-after", "no-memory"};
static const struct {
    const char *name;
    void (*set)(void);
} plots[] = {{"rollout", scenario_rollout}, {"recovery", scenario_recovery}};

static const struct {
    const char *flag;
    Millis operation, spread;
} clouds[] = {
    {"--speed", MINUTE, 0}, {"--uneven", MINUTE, 30 * SECOND}, {"--quick", 25 * SECOND, 5 * SECOND}};

/* If a stand-in is missing, the real function must not reach this machine's files, processes or network. */
static void seal(void) {
#ifndef __SANITIZE_ADDRESS__ /* its reports need files */
    static const unsigned allowed[] = {
        SYS_write, SYS_mmap,  SYS_munmap,     SYS_brk,     SYS_futex,     SYS_getuid,     SYS_geteuid,
        SYS_ioctl, SYS_fstat, SYS_newfstatat, SYS_madvise, SYS_getrandom, SYS_exit_group, SYS_rt_sigprocmask};
    struct sock_filter rules[COUNT(allowed) + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (size_t i = 0; i < COUNT(allowed); i++)
        rules[i + 1] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, allowed[i], (uint8_t)(COUNT(allowed) - i), 0);
    rules[COUNT(allowed) + 1] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_TRAP);
    rules[COUNT(allowed) + 2] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) < 0)
        puts("warning: this kernel has no seccomp, so the simulation is not sealed");
#endif
}

static void begin(uint64_t seed, bool verbose) {
    static StateConfig state;
    heap_reset();
    scheduler_reset();
    documents_reset();
    world = (World){.random = (seed + 1) * 0x9E3779B97F4A7C15ULL, .verbose = verbose, .now = 20000 * DAY};
    config_defaults(&world.config);
    world.config.states = &state;
    world.config.state_count = 1;
}

static bool play(void) {
    const Scenario *scenario = &world.scenario;
    bool verbose = world.verbose;
    Millis warm_up = MAX(scenario->warm_up, 3 * scenario->boot);
    world.verbose = false;
    world.began_at = world.now + warm_up;
    world.size = world.capacity = scenario->size;
    state_reset();
    budget_reset();
    for (size_t i = 0; i < world.size; i++) {
        Machine *machine = cloud_add();
        if (scenario->warm_up)
            machine_power_off(machine, 1 + below(scenario->warm_up / 2));
    }
    scheduler_run(world.began_at);
    world.began_at = world.now = MAX(world.now, world.began_at);
    world.calm_at = world.now + scenario->storm;
    world.verbose = verbose;
    const FleetConfig *fleet = &world.config.fleet;
    tell(NULL,
         "%zu instances that are %s, spare = %s, %s unavailable, %s surge, quota %zu, %u faults in 1000, "
         "until %lld s",
         world.size,
         scenario->needs_refill ? "deleted"
         : scenario->replaces   ? "replaced"
                                : "reimaged",
         fleet->spare, fleet->max_unavailable, fleet->max_surge, scenario->quota, scenario->fault_rate,
         (long long)(scenario->storm / SECOND));
    budget_reset();
    task_start(NULL, "operator", operate, NULL);
    make_trouble(NULL);
    check_intake(NULL);
    scheduler_run(world.calm_at + 15 * MINUTE + (Millis)world.size * 5 * MINUTE);
    check_end();
    return !world.failed;
}

typedef struct {
    size_t seeds, failures, largest, reached;
    uint64_t digest;
    bool seen[ROW_LIMIT];
    size_t excused[EXCUSE_COUNT]; /* seeds */
} Tally;

static void try_seed(Tally *tally, int64_t seed, bool verbose) {
    begin((uint64_t)seed, verbose);
    SET_TEXT(world.name, "seed %lld", (long long)seed);
    scenario_draw();
    if (seed >= BATCHES)
        scenario_add_batches();
    else if (seed >= HARSH)
        scenario_add_harshness();
    else if (seed >= WITH_CAPACITY)
        scenario_add_capacity();
    tally->failures += !play();
    tally->digest = tally->digest * 31 + world.digest;
    tally->largest = MAX(tally->largest, world.scenario.size);
    for (size_t i = 0; i < rollout_table_size; i++) {
        if (!rows_reached[i] || tally->seen[i])
            continue;
        tally->seen[i] = true;
        tally->reached++;
        if (tally->seeds >= SAMPLE)
            printf("The row %s is first reached by seed %lld\n", rollout_table[i].name, (long long)seed);
    }
    for (Excuse excuse = 0; excuse < EXCUSE_COUNT; excuse++)
        tally->excused[excuse] += world.excused[excuse];
    tally->seeds++;
}

/* A backstop is never to be reached. */
static size_t rows_to_reach(void) {
    size_t count = 0;
    for (size_t i = 0; i < rollout_table_size; i++)
        count += !rollout_table[i].backstop;
    return count;
}

static bool report(const Tally *tally) {
    printf("%zu seeds, %zu with a promise broken. Fleets of up to %zu. Digest %016llx. %zu of %zu rows "
           "reached%s",
           tally->seeds, tally->failures, tally->largest, (unsigned long long)tally->digest, tally->reached,
           rows_to_reach(), tally->reached < rows_to_reach() ? "; not:" : "");
    for (size_t i = 0; i < rollout_table_size; i++)
        if (!tally->seen[i] && !rollout_table[i].backstop)
            printf(" %s", rollout_table[i].name);
    puts("\nSeeds in which a promise was excused:");
    for (Excuse excuse = EXCUSE_NONE + 1; excuse < EXCUSE_COUNT; excuse++)
        printf("%9zu  %s\n", tally->excused[excuse], excuse_names[excuse]);
    return tally->failures == 0;
}

static bool try_seeds(int64_t first, int64_t count, bool verbose) {
    Tally tally = {0};
    for (int64_t seed = first; seed < first + count; seed++)
        try_seed(&tally, seed, verbose);
    return verbose ? tally.failures == 0 : report(&tally);
}

static bool try_sample(char **seeds) {
    Tally tally = {0};
    for (int64_t seed = 1; seed <= SAMPLE; seed++)
        try_seed(&tally, seed, false);
    for (int64_t seed = WITH_CAPACITY; seed < WITH_CAPACITY + CAPACITY_SAMPLE; seed++)
        try_seed(&tally, seed, false);
    for (int64_t seed = HARSH; seed < HARSH + HARSH_SAMPLE; seed++)
        try_seed(&tally, seed, false);
    for (int64_t seed = BATCHES; seed < BATCHES + BATCHES_SAMPLE; seed++)
        try_seed(&tally, seed, false);
    for (; *seeds; seeds++)
        try_seed(&tally, strtoll(*seeds, NULL, 10), false);
    return report(&tally) && tally.reached == rows_to_reach();
}

static bool try_point(size_t plot, Fault fault, size_t point, bool verbose) {
    begin(1, verbose);
    SET_TEXT(world.name, "--point %s %s %zu", plots[plot].name, fault_names[fault], point);
    world.scenario = (Scenario){.fault = fault, .point = point};
    plots[plot].set();
    return play();
}

static bool try_points(size_t stride) {
    size_t failures = 0;
    for (size_t plot = 0; plot < COUNT(plots); plot++) {
        failures += !try_point(plot, FAULT_NONE, 0, false);
        size_t calls = world.calls, allocations = world.allocations, before = failures;
        for (Fault fault = FAULT_REFUSED; fault < FAULT_NO_MEMORY; fault++)
            for (size_t point = 1; point <= calls; point++)
                failures += !try_point(plot, fault, point, false);
        for (size_t point = 1; point <= allocations; point += stride)
            failures += !try_point(plot, FAULT_NO_MEMORY, point, false);
        printf(
            "%s: %zu calls, each failed in 6 ways, and %zu of %zu allocations. %zu with a promise broken\n",
            plots[plot].name, calls, (allocations + stride - 1) / stride, allocations, failures - before);
    }
    return failures == 0;
}

static bool count_calls(size_t size) {
    begin(1, false);
    SET_TEXT(world.name, "--calls %zu", size);
    scenario_budget(size);
    bool kept = play();
    AUTO_JSON json_t *calls = json_pack("{sI sf}", "instances", (json_int_t)size, "minutes",
                                        (double)(world.now - world.began_at) / MINUTE);
    bool within = budget_report(calls);
    json_dumpf(calls, stdout, JSON_COMPACT | JSON_REAL_PRECISION(4));
    putchar('\n');
    return kept && within;
}

static bool time_batches(size_t cloud, size_t size, uint64_t jobs) {
    begin(1, false);
    SET_TEXT(world.name, "%s %llu %zu", clouds[cloud].flag, (unsigned long long)jobs, size);
    scenario_speed(size, jobs, clouds[cloud].operation, clouds[cloud].spread);
    bool kept = play();
    AUTO_JSON json_t *report = json_pack("{sI}", "instances", (json_int_t)size);
    speed_report(report);
    budget_report(report);
    json_dumpf(report, stdout, JSON_COMPACT | JSON_REAL_PRECISION(4));
    putchar('\n');
    return kept;
}

static bool replay_day(const char *metric, size_t size) {
    begin(1, false);
    SET_TEXT(world.name, "--day %s %zu", metric, size);
    scenario_day(size, metric);
    bool kept = play();
    AUTO_JSON json_t *report = json_object();
    day_report(report);
    json_dumpf(report, stdout, JSON_COMPACT | JSON_REAL_PRECISION(5));
    putchar('\n');
    return kept;
}

static int run(int argc, char **argv) {
    int64_t first = 0, last = 1;
    bool numbered = text_to_number(argv[argc - 1], &last);
    if (argc == 2 && numbered)
        return !try_seeds(last, 1, true);
    if (argc == 3 && numbered && last > 0 && text_to_number(argv[1], &first))
        return !try_seeds(first, last, false);
    if (text_equal(argv[1], "--sample"))
        return !try_sample(argv + 2);
    if (text_equal(argv[1], "--points") && argc == 2 + numbered && last > 0)
        return !try_points((size_t)last);
    if (text_equal(argv[1], "--calls") && argc == 3 && numbered && last > 0 && last <= 1000)
        return !count_calls((size_t)last);
    for (size_t cloud = 0; argc == 4 && numbered && last >= 10 && last <= 1000 && cloud < COUNT(clouds);
         cloud++)
        if (text_equal(argv[1], clouds[cloud].flag) && text_to_number(argv[2], &first))
            return !time_batches(cloud, (size_t)last, (uint64_t)first);
    if (text_equal(argv[1], "--day") && argc == 4 && numbered && last > 0 && last <= 50 &&
        TEXT_IS_ONE_OF(argv[2], "fixed", "busy", "jobs", "rollout", "surge"))
        return !replay_day(argv[2], (size_t)last);
    for (size_t plot = 0; text_equal(argv[1], "--point") && argc == 5 && numbered && plot < COUNT(plots);
         plot++)
        for (Fault fault = 0; fault < COUNT(fault_names); fault++)
            if (text_equal(argv[2], plots[plot].name) && text_equal(argv[3], fault_names[fault]))
                return !try_point(plot, fault, (size_t)last, true);
    fputs(USAGE, stdout);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    static size_t rows[ROW_LIMIT];
    rows_reached = rows;
    setvbuf(stdout, NULL, _IOLBF, 0);
    json_setup();
    heap_reset();
    /* Only "out of memory" would come there, thousands of times. */
    if (argc > 1 && text_after(argv[1], "--point") && !freopen("/dev/null", "w", stderr))
        return EXIT_FAILED;
    /* Each loads files on first use. */
    sha256_text("");
    time_parse(time_text(DAY).text);
    /* It draws a random tag on first use, which must not shift one seed's draws. */
    begin(1, false);
    json_decref(numbers_parse_exactly(&(Buf){"{}", 2}, "", &(Error){0}));
    seal();
    return run(argc, argv);
}
