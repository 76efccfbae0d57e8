/* An instance: its disk, its runners and jobs, the coordinator's unit, and a stand-in for the supervisor. */
#include "tests/sim/sim.h"

#define STEPS_WITHOUT_PAUSE 200

size_t *rows_reached;

Local machine_local(const Machine *machine) {
    const Disk *disk = &machine->disk;
    Local local = {.closing = disk->closing || disk->marker.stage,
                   .outdated = disk->outdated,
                   .evicted = machine->evicted};
    local.units = disk->installed && world.models[disk->model] == MODEL_GOOD ? RUNNERS : 0;
    for (size_t i = 0; i < local.units; i++) {
        local.listening += machine->up[i];
        local.stopped += !machine->up[i];
        local.jobs += machine->job_ends[i] != 0;
    }
    return local;
}

void machine_stir(Machine *machine) {
    Task *task = machine->coordinator;
    if (task && task->dozing)
        task->wake_at = MIN(task->wake_at, world.now + below(500));
}

static void start_runners(Machine *machine) {
    for (size_t i = 0; i < machine_local(machine).units; i++)
        machine->up[i] = !machine->disk.marker.stage;
    machine_stir(machine);
}

static void reopen(Machine *machine) {
    machine->disk.marker.stage = MARK_ABSENT;
    machine->disk.closing = false;
    start_runners(machine);
}

/* As the unit's ExecStopPost does. */
void machine_stop_coordinator(Machine *machine) {
    MarkStage stage = machine->disk.marker.stage;
    tell(machine, "the coordinator ends");
    task_kill(&machine->coordinator);
    machine->waiting = (Reason){0};
    if (stage != MARK_SENT && stage != MARK_SETTLED && machine_local(machine).closing)
        reopen(machine);
}

/* NULL once the caller has been killed, which may be at this very call. */
static Machine *here(Error *error) {
    Task *task = world.current;
    if (!task->killed && is_stormy() && below(4000) < world.fault_rate)
        machine_stop_coordinator(task->machine);
    if (task->killed)
        error_set(error, ERROR_UNAVAILABLE, "killed");
    return task->killed ? NULL : task->machine;
}

static bool look(Host *host, Local *local, Marker *marker, Error *error) {
    const Machine *machine = here(error);
    if (machine) {
        *local = machine_local(machine);
        *marker = machine->disk.marker;
    }
    return machine != NULL;
}

static bool close_intake(Host *host, Error *error) {
    Machine *machine = here(error);
    if (!machine)
        return false;
    machine->disk.closing = true;
    for (size_t i = 0; i < RUNNERS; i++)
        machine->up[i] &= machine->job_ends[i] != 0;
    return true;
}

static bool open_intake(Host *host, Error *error) {
    Machine *machine = here(error);
    if (machine) {
        machine->asked = false;
        reopen(machine);
    }
    return machine != NULL;
}

static bool mark(Host *host, const Marker *marker, Error *error) {
    Machine *machine = here(error);
    if (machine) {
        machine->asked = true;
        machine->disk.marker = *marker;
    }
    return machine != NULL;
}

static bool latch(Host *host, Error *error) {
    Machine *machine = here(error);
    if (machine)
        machine->disk.outdated = true;
    return machine != NULL;
}

static void explain(Host *host, const char *step, const Reason *reason, bool waiting, Millis now) {
    Machine *machine = world.current->machine;
    if (world.current->killed)
        return;
    if (!waiting || !text_equal(reason->text, machine->waiting.text)) {
        tell(machine, "%s: %s", step, reason->text);
        machine->waiting_since = now;
    }
    machine->waiting = waiting ? *reason : (Reason){0};
}

void machine_connect(Task *task) {
    task->host = (Host){.look = look,
                        .close_intake = close_intake,
                        .open_intake = open_intake,
                        .mark = mark,
                        .latch_outdated = latch,
                        .explain = explain};
    SET_TEXT(task->host.install_id, "disk-%d", task->machine->disk.number);
    SET_TEXT(task->host.name, "host-%s", task->machine->cloud.id);
}

static void coordinate(Task *task) {
    AUTO_FREE Coordinator *coordinator = xcalloc(1, sizeof(*coordinator));
    coordinator_init(coordinator, &task->site, &task->host);
    for (int hasty = 0; !task->killed;) {
        task->step_began = world.now;
        Step step = coordinator_step(coordinator);
        if (task->killed)
            break;
        rows_reached[step.row - rollout_table]++;
        hasty = step.pause ? 0 : hasty + 1;
        if (hasty == STEPS_WITHOUT_PAUSE)
            broken(task->machine, "the coordinator spins, at %s", step.row->name);
        if (step.row->action == ACTION_EXIT)
            machine_stop_coordinator(task->machine);
        Local local = machine_local(task->machine);
        task->dozing = true;
        task_sleep(local.listening == coordinator->seen.local.listening ? step.pause : 0);
        task->dozing = false;
    }
    coordinator_clear(coordinator);
}

static void start_coordinator(Task *supervisor) {
    if (!supervisor->killed && !supervisor->machine->coordinator)
        supervisor->machine->coordinator = task_start(supervisor->machine, coordinate);
}

static bool poll_record(Task *task, Presence *presence, Error *error) {
    Machine *machine = task->machine;
    AUTO(record_clear) Record record = {0};
    Instance self;
    if (!record_load(&task->site, &record, error))
        return false;
    presence->answers = record.request.at ? record.request.at : presence->answers;
    if (record.request.at || record.turn.phase || record.spare.phase)
        start_coordinator(task);
    if (!task->fleet.instance(&task->fleet, machine->cloud.id, &self, error))
        return false;
    machine->disk.outdated |= !self.latest;
    return !machine->disk.outdated || record.request.at || control_report_drift(&task->site, NULL, error);
}

static void supervise(Task *task) {
    Machine *machine = task->machine;
    Presence presence = {.present = true}, published = {0};
    SET_TEXT(presence.install_id, "%s", task->host.install_id);
    Error error;
    for (Millis next_poll = 0; !task->killed; task_sleep(SECOND)) {
        Local local = machine_local(machine);
        if (local.closing || local.evicted)
            start_coordinator(task);
        if (local_busy(&local) != machine->cloud.protected && (local_busy(&local) || !local.closing))
            task->fleet.protect(&task->fleet, machine->cloud.id, local_busy(&local), &error);
        if (world.now >= next_poll && poll_record(task, &presence, &error))
            next_poll = world.now + world.config.fleet.poll_interval;
        local = machine_local(machine);
        presence.runners = (int64_t)local.units;
        presence.listening = (int64_t)local.listening;
        presence.outdated = local.outdated;
        presence.waiting = machine->waiting;
        presence.waiting_since = machine->waiting_since;
        bool same = published.present && presence.runners == published.runners &&
                    presence.listening == published.listening && presence.outdated == published.outdated &&
                    presence.answers == published.answers &&
                    presence.waiting_since == published.waiting_since &&
                    presence.waiting.needs_person == published.waiting.needs_person;
        if (!same)
            published = presence_publish(&task->site, machine->cloud.id, &presence, &error) ? presence
                                                                                            : (Presence){0};
    }
}

void machine_power_off(Machine *machine, Millis boots_in) {
    task_kill(&machine->supervisor);
    task_kill(&machine->coordinator);
    memset(machine->job_ends, 0, sizeof(machine->job_ends));
    memset(machine->up, 0, sizeof(machine->up));
    machine->cloud.running = machine->evicted = false;
    machine->waiting = (Reason){0};
    machine->boots_at = boots_in ? world.now + boots_in : 0;
    if (world.lock_holder == machine)
        world.lock_holder = NULL;
}

void machine_wipe(Machine *machine) {
    machine_power_off(machine, SECOND + below(4000));
    machine->disk = (Disk){++world.disks, machine->model};
    machine->installs_at = machine->boots_at + below(4000);
    machine->cloud.provisioning = PROVISIONING_DONE;
}

static void work(Machine *machine, size_t runner) {
    Millis *ends = &machine->job_ends[runner];
    if (*ends && world.now >= *ends) {
        *ends = 0;
        machine->up[runner] = !machine->disk.closing;
        world.lock_holder = world.lock_holder == machine ? NULL : world.lock_holder;
        tell(machine, "a job ends");
        machine_stir(machine);
    } else if (!*ends && machine->up[runner] && one_in(is_stormy() ? 40 : 200)) {
        *ends = world.now + (is_stormy() && one_in(10) ? below(60000) : below(8000));
        if (!world.lock_holder && one_in(6)) {
            world.lock_holder = machine;
            world.locked_at = world.now;
        }
        tell(machine, "a job starts%s", world.lock_holder == machine ? ", and the state is locked" : "");
        machine_stir(machine);
    }
}

void machine_tick(Machine *machine) {
    bool has_launchpad = world.models[machine->disk.model] != MODEL_BROKEN;
    if (machine->boots_at && world.now >= machine->boots_at) {
        machine->boots_at = 0;
        machine->cloud.running = true;
        tell(machine, "boots disk %d, of model %d", machine->disk.number, machine->disk.model);
        machine->supervisor = has_launchpad ? task_start(machine, supervise) : NULL;
        start_runners(machine);
    }
    if (machine->cloud.running && machine->installs_at && world.now >= machine->installs_at) {
        machine->installs_at = 0;
        machine->disk.installed = true;
        machine->cloud.provisioning = has_launchpad ? PROVISIONING_DONE : PROVISIONING_FAILED;
        start_runners(machine);
    }
    if (machine->evicted && world.now >= machine->evicted_until)
        machine_power_off(machine, 3 * SECOND);
    for (size_t i = 0; i < RUNNERS; i++)
        work(machine, i);
    machine->taken_out &= !machine_local(machine).listening;
}
