/* An instance's power, its disk's life, and its way to the outside. */
#include "tests/sim/sim.h"

#include "base/paths.h"

static Millis clock_now(Clock *clock) {
    return wall_now();
}

static void clock_sleep(Clock *clock, Millis duration) {
    task_sleep(duration);
}

const Config *config_of(const Machine *machine) {
    return machine && machine->disk.plain ? &world.plain_config : &world.config;
}

FleetServices *services_here(void) {
    static Clock clock = {clock_now, clock_sleep};
    Task *task = world.current;
    if (task->connection)
        return &task->connection->services;
    Connection *made = task->connection = own_zeroed(sizeof(*made));
    made->state_list = &made->states;
    made->services = (FleetServices){config_of(task->machine), &clock, {FLEET_ID}, &made->fleet, &made->store,
                                     &made->state_list};
    if (task->machine)
        memcpy(made->services.identity.instance, task->machine->cloud.id, sizeof(task->machine->cloud.id));
    documents_connect(made);
    state_connect(made);
    cloud_connect(made);
    return &made->services;
}

/* Listing on a second thread is left to the lab. */
void services_separate_fleet(FleetServices *services) {
}

FleetServices *services_open(const Config *config, char *const *variables, Clock *clock, Http *http,
                             Error *error) {
    return call_local(error) ? services_here() : NULL;
}

Http *http_new(const NetworkConfig *network) {
    return NULL;
}

void machine_stir(Machine *machine) {
    machine->stirs++;
    task_signal(machine, machine);
}

static void install(void *subject) {
    Machine *machine = subject;
    ModelKind kind = world.models[machine->disk.model];
    bool works = kind != MODEL_BROKEN && kind != MODEL_SCRIPT_FAILS;
    machine->installing = false;
    machine->disk.installed = true;
    machine->cloud.provisioning = works ? PROVISIONING_DONE : PROVISIONING_FAILED;
    runners_start(machine);
}

void machine_boot(void *subject) {
    Machine *machine = subject;
    machine->booting = false;
    machine->booted_at = world.now;
    machine->cloud.running = true;
    machine->disk.removed = false;
    tell(machine, "boots disk %d, of model %d", machine->disk.number, machine->disk.model);
    units_start(machine);
    runners_start(machine);
    if (machine->installing)
        after(below(world.scenario.boot), machine, install, machine);
}

void machine_power_off(Machine *machine, Millis boots_in) {
    while (machine->tasks)
        task_kill(machine->tasks);
    machine->boot = ++world.boots;
    for (Apply *run = machine->disk.runs; run; run = run->next)
        run->state = run->state == RUN_RUNNING ? RUN_LOST : run->state;
    memset(machine->runners, 0, sizeof(machine->runners));
    disk_remove(machine, RUNTIME_FOLDER);
    machine->eviction = (Eviction){0};
    machine->cloud.running = machine->coordinator_wanted = machine->takes_jobs = false;
    machine->booting = boots_in > 0;
    if (boots_in)
        after(boots_in, machine, machine_boot, machine);
}

void machine_wipe(Machine *machine) {
    machine_power_off(machine, world.scenario.boot / 2 + 1 + below(world.scenario.boot));
    machine->lost_marker |= machine->disk.marked;
    check_marker(machine, NULL);
    machine->pinned_at = machine->halted_at = 0;
    machine->retries = false;
    machine->disk = (Disk){++world.disks, machine->model};
    if (world.scenario.sick_disks && is_stormy() && world.proved[machine->model] && one_in(2))
        machine->disk.sick_until = world.now + below(50 * SECOND);
    machine->installing = true;
    machine->cloud.provisioning = PROVISIONING_DONE;
    disk_put(machine, RESCUED_FOLDER, "");
}
