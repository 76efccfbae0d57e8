/* What happens to a fleet: faults until the calm, and an operator who does only what Launchpad asks. */
#include "tests/sim/sim.h"

static bool order(Control *control, const char *op, json_t **reply) {
    AUTO_JSON json_t *request = json_pack("{ss}", "op", op);
    Error ignored;
    AUTO_JSON json_t *answer = control_serve(control, request, "the operator", &ignored);
    bool answered = answer != NULL;
    if (reply)
        *reply = TAKE(answer);
    else
        tell(NULL, "OPERATOR: %s", op);
    return answered;
}

static void change_model(ModelKind kind) {
    if (world.model + (is_stormy() ? 2 : 1) >= MODEL_LIMIT)
        return;
    world.models[++world.model] = kind;
    world.etag++;
    tell(NULL, "OPERATOR: model %d, which is %s", world.model, kind == MODEL_GOOD ? "good" : "bad");
}

/* As the runbook says: what is down, and has no supervisor to mend it, is reimaged or started from outside.
 */
static void revive(void) {
    for (Machine *each = world.machines; each < world.machines + world.machine_count; each++) {
        if (!each->exists || each->operations || each->boots_at || (each->installs_at && each->cloud.running))
            continue;
        if (!each->cloud.running) {
            tell(each, "OPERATOR: starts it");
            each->boots_at = world.now;
        } else if (!each->supervisor) {
            tell(each, "OPERATOR: reimages it");
            each->model = world.model;
            machine_wipe(each);
        }
    }
}

/* A second instance with no runners blocks the first, and the remedy names --force. */
static void force_one(void) {
    for (Machine *each = world.machines; each < world.machines + world.machine_count; each++)
        if (each->exists && each->disk.installed && !each->operations && !machine_local(each).units &&
            !machine_local(each).closing) {
            tell(each, "OPERATOR: reimages it");
            each->model = world.model;
            machine_wipe(each);
            return;
        }
}

static bool is_current(void) {
    for (const Machine *each = world.machines; each < world.machines + world.machine_count; each++)
        if (each->exists &&
            (!each->cloud.running || each->installs_at || each->evicted || !machine_local(each).units))
            return false;
    return true;
}

static void attend(Control *control) {
    AUTO_JSON json_t *report = NULL;
    if (!order(control, "status", &report))
        return;
    const char *state = json_text(report, "state");
    tell(NULL, "STATUS: %s: %s", state, json_text(report, "summary"));
    world.settled = text_equal(state, "idle") && is_current();
    if (json_flag(report, "needs_person"))
        order(control, "resume", NULL);
    if (text_equal(state, "outdated"))
        order(control, "rollout", NULL);
    revive();
    if (one_in(8))
        force_one();
}

void operate(Task *task) {
    AUTO(control_clear) Control control = {&task->site};
    for (bool first = true; !task->killed && is_stormy(); first = false) {
        if (first || one_in(4)) {
            change_model(one_in(5) ? (ModelKind)(1 + below(2)) : MODEL_GOOD);
            order(&control, "rollout", NULL);
        } else {
            order(&control, one_in(4) ? "pause" : "resume", NULL);
        }
        task_sleep(below(40000));
    }
    if (world.models[world.model] != MODEL_GOOD) {
        change_model(MODEL_GOOD);
        order(&control, "rollout", NULL);
    }
    for (; !task->killed; task_sleep(10 * SECOND))
        attend(&control);
}

static void harm(Machine *machine) {
    switch (below(7)) {
    case 0:
        tell(machine, "FAULT: power loss");
        machine_power_off(machine, one_in(3) ? 0 : below(20000) + 1);
        break;
    case 1:
        tell(machine, "FAULT: disk wiped");
        machine_wipe(machine);
        break;
    case 2: {
        tell(machine, "FAULT: replaced by the cloud");
        size_t capacity = world.capacity;
        cloud_delete(machine);
        world.capacity = capacity;
        cloud_add();
        break;
    }
    case 3:
        tell(machine, "FAULT: notice of a reboot");
        machine->evicted = true;
        machine->evicted_until = world.now + below(20000);
        break;
    case 4:
        tell(machine, "FAULT: coordinator paused");
        if (machine->coordinator)
            machine->coordinator->paused_until = world.now + below(30000);
        break;
    default:
        if (machine->coordinator)
            machine_stop_coordinator(machine);
    }
}

void make_trouble(void) {
    if (!is_stormy() || below(1000) >= world.fault_rate)
        return;
    Machine *machine = &world.machines[below((unsigned)world.machine_count)];
    if (one_in(4)) {
        bool store = one_in(2);
        Millis length = below(60000);
        if (world.now >= MAX(world.store_down_until, world.cloud_down_until))
            world.down_since = world.now;
        *(store ? &world.store_down_until : &world.cloud_down_until) = world.now + length;
        tell(NULL, "FAULT: the %s is down for %s", store ? "store" : "cloud", duration_rough(length).text);
    } else if (machine->exists && machine->cloud.running) {
        harm(machine);
    }
}
