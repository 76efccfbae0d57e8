/* A scale set, or a group that replaces its instances. A request can be throttled, put off, refused, fail,
 * lose its reply, or land late. */
#include "tests/sim/sim.h"

#include "providers/azure/arm.h"
#include "rollout/protection.h"

WRAP(protection_look);

static Machine *find(const char *id, Error *error) {
    size_t number = strtoul(id, NULL, 10);
    if (number < world.machine_count && world.machines[number]->exists)
        return world.machines[number];
    return FAIL_NULL(error, ERROR_NOT_FOUND, "there is no instance %s", id);
}

static Machine *reach(const char *id, Budget budget, Error *error) {
    Machine *machine = call_out(SERVICE_CLOUD, error) ? find(id, error) : NULL;
    return machine && budget_spend(budget, machine, error) ? machine : NULL;
}

static bool is_changing(const Machine *machine) {
    return machine->operations || machine->installing || machine->cloud.leaving;
}

static void describe(const Machine *machine, Instance *instance) {
    *instance = machine->cloud;
    instance->latest = machine->model == world.model;
    instance->stopped = !instance->running && !is_changing(machine);
    if (is_changing(machine))
        instance->provisioning = PROVISIONING_BUSY;
    instance->unallocated = machine->unallocated;
    instance->script_failed =
        world.scenario.harsh && !machine->unallocated && instance->provisioning == PROVISIONING_FAILED;
}

bool cloud_has_failed_script(void) {
    EACH_MACHINE (each)
        if (world.scenario.harsh && each->cloud.provisioning == PROVISIONING_FAILED)
            return true;
    return false;
}

/* Where nobody else protects an instance, this look has nothing to find, and takes no time. */
bool fake_protection_look(FleetServices *services, Instance *self, Error *error) {
    return !(world.scenario.harsh || world.scenario.warm_up) || real_protection_look(services, self, error);
}

static size_t count_machines(void) {
    size_t count = 0;
    EACH_MACHINE (each)
        count += !each->cloud.leaving;
    return count;
}

static bool is_deleting(void) {
    EACH_MACHINE (each)
        if (each->cloud.leaving)
            return true;
    return false;
}

static int fleet_version(void) {
    return world.scenario.version_is_size ? (int)world.capacity : world.etag;
}

static bool view(Fleet *fleet, FleetView *out, Error *error) {
    fleet_view_clear(out);
    if (!call_out(SERVICE_CLOUD, error) || !budget_spend(BUDGET_SET, NULL, error) ||
        !budget_spend(BUDGET_LIST, NULL, error))
        return false;
    *out = (FleetView){.capacity = world.capacity,
                       .manual = world.now >= world.automatic_until,
                       .settled = !world.scenario.needs_refill || !is_deleting(),
                       .obstacle = "not Manual",
                       .remedy = world.scenario.replaces ? NULL : "make it so"};
    SET_TEXT(out->model, "%d", world.model);
    SET_TEXT(out->version, "%d", fleet_version());
    out->instances = xrealloc(NULL, world.machine_count * sizeof(Instance));
    EACH_MACHINE (each)
        describe(each, &out->instances[out->count++]);
    return call_back(error);
}

static bool instance(Fleet *fleet, const char *id, Instance *out, Error *error) {
    const Machine *machine = reach(id, BUDGET_INSTANCE, error);
    Millis now = world.now;
    if (machine)
        describe(machine, out);
    bool ok = machine && call_back(error);
    world.current->looked_at = ok ? now : 0;
    return ok;
}

static void end_change(void *machine) {
    ((Machine *)machine)->operations--;
}

static bool protect(Fleet *fleet, const char *id, bool on, Error *error) {
    Machine *machine = reach(id, BUDGET_WRITE, error);
    if (!machine)
        return false;
    if (machine->cloud.leaving)
        return call_back(error);
    if (is_changing(machine))
        return FAIL(error, ERROR_UNAVAILABLE, "another operation is running");
    Millis length = below(MIN(world.scenario.operation / 2, 3 * SECOND));
    if (on)
        check_claim(machine);
    else
        check_pin(machine, "its protection is lifted");
    machine->cloud.protected = on;
    machine->operations++;
    after(length, NULL, end_change, machine);
    task_sleep(length);
    bool polled = true;
    for (Millis waited = 0; polled && waited <= length; waited += arm_poll_gap(waited))
        polled = budget_spend(BUDGET_POLL, machine, error);
    return call_back(error) && polled;
}

static void finish(void *subject) {
    Request *request = subject;
    if (!request->superseded)
        request->state = request->fails || request->script_failed ? OPERATION_FAILED : OPERATION_SUCCEEDED;
    request->machine->operations--;
    world.requests_out--;
}

static void inherit(Machine *successor, const Machine *machine) {
    successor->taken_out = machine->awaits_successor;
    /* Of two that come at once, either may be taken for the successor. In a batch, each is somebody's. */
    bool only =
        batches_are_allowed() ? !world.has_strangers : world.machine_count == machine->earlier_instances + 1;
    successor->unproven = successor->taken_out && only;
    successor->first_twin = successor->taken_out && !successor->unproven ? machine->earlier_instances : 0;
    successor->force_asked = successor->force_landed = machine->force_asked;
}

static void add_successor(void *subject) {
    Machine *machine = subject;
    world.requests_out--;
    bool room = count_machines() < world.capacity;
    /* A removal leaves no room, so the room is another's. */
    for (size_t i = 0; room && !machine->owed_successor && i < world.machine_count; i++)
        machine = world.machines[i]->owed_successor ? world.machines[i] : machine;
    if (room)
        inherit(cloud_add(), machine);
    machine->owed_successor = machine->awaits_successor = false;
}

/* Where the cloud adds none by itself, the next new instance is the successor. */
void cloud_fill(void) {
    size_t quota = world.scenario.quota ? MAX(world.scenario.quota, world.size) : SIZE_MAX;
    size_t allocated = 0;
    EACH_MACHINE (each)
        allocated += !each->cloud.leaving && !each->unallocated;
    for (; count_machines() < world.capacity && !world.failed; allocated++) {
        if (allocated >= quota && !world.scenario.lists_failures)
            return;
        Machine *added = cloud_add(), *before = NULL;
        if (allocated >= quota) {
            machine_power_off(added, 0);
            added->unallocated = true;
            added->installing = false;
            added->cloud.provisioning = PROVISIONING_FAILED;
            continue;
        }
        for (size_t i = 0; world.scenario.needs_refill && !before && i < world.machine_count; i++)
            before = world.machines[i]->owed_successor ? world.machines[i] : NULL;
        if (!before)
            continue;
        inherit(added, before);
        before->owed_successor = before->awaits_successor = false;
    }
}

static void terminate(void *subject) {
    Machine *machine = subject;
    if (machine->exists)
        cloud_delete(machine);
}

/* The successor can come before the instance has gone. A hook holds it for `notice`, if it is heeded. */
static void begin_leaving(Machine *machine, Millis notice) {
    machine->cloud.leaving = true;
    if (!world.scenario.needs_refill) {
        world.requests_out++;
        after(below(2 * world.scenario.boot), NULL, add_successor, machine);
    }
    machine->evicted_at = world.now + notice;
    after(notice, NULL, terminate, machine);
    machine->eviction = (Eviction){"hook", "termination", .own = true};
}

/* A changed script runs again on the old disk. An unchanged one does not, and its last result stands. */
static void update_script(Request *request) {
    Machine *machine = request->machine;
    ModelKind kind = world.models[world.model];
    bool fails =
        world.scenario.script_fails_on_used_disk || kind == MODEL_BROKEN || kind == MODEL_SCRIPT_FAILS;
    if (machine->model != world.model)
        machine->cloud.provisioning = fails ? PROVISIONING_FAILED : PROVISIONING_DONE;
    request->script_failed = machine->cloud.provisioning == PROVISIONING_FAILED;
}

static void land(void *subject) {
    Request *request = subject;
    Machine *machine = request->machine;
    machine->operations += !request->landed;
    Millis spread = world.scenario.operation_spread;
    after(world.scenario.operation + (spread ? below(2 * spread) - spread : 0), NULL, finish, request);
    if (request->fails || !machine->exists || machine->cloud.leaving)
        return;
    bool harms =
        request->call != CALL_UPGRADE || (world.scenario.upgrade_wipes && machine->model != world.model);
    if (!harms && world.scenario.harsh)
        update_script(request);
    if (request->call == CALL_UPGRADE)
        machine->model = world.model;
    if (!harms)
        return;
    check_landing(request);
    if (world.scenario.replaces) {
        world.capacity -= request->call == CALL_REMOVE && !world.scenario.needs_refill;
        machine->owed_successor = request->call == CALL_REIMAGE;
        machine->awaits_successor = request->call == CALL_REIMAGE && !request->forced;
        machine->taken_out = machine->unproven = false; /* its successor is now the one that is out */
        machine->halted_at = 0;
        begin_leaving(machine, world.scenario.evictions ? 15 * SECOND : below(world.scenario.boot));
        return;
    }
    if (request->call == CALL_REMOVE) {
        cloud_delete(machine);
        return;
    }
    /* A known gap: the disk that asked was replaced meanwhile, and the new one took that for the reimage. */
    bool unforeseen = request->disk != machine->disk.number && !machine->taken_out;
    machine_wipe(machine);
    machine->taken_out = !request->forced && !unforeseen;
    machine->wiped_twice = unforeseen;
    machine->unproven = machine->taken_out && request->call == CALL_REIMAGE;
    machine->force_landed = machine->force_asked && request->call == CALL_REIMAGE;
    machine->lost_marker = request->call == CALL_UPGRADE;
}

static bool call(Fleet *fleet, Call what, const char *id, char **handle, Error *error) {
    Machine *machine = reach(id, BUDGET_WRITE, error);
    if (!machine || (what == CALL_UPGRADE && world.scenario.upgrades_share_budget &&
                     !budget_spend(BUDGET_WRITE, NULL, error)))
        return false;
    const Task *caller = world.current;
    bool troubled = is_stormy() && world.scenario.fault_rate;
    Request *request = own_zeroed(sizeof(*request));
    *request = (Request){what,
                         machine,
                         machine->disk.number,
                         .fails = troubled && one_in(8),
                         .forced = !caller->machine,
                         .state = OPERATION_RUNNING};
    request->blind = caller->machine != machine &&
                     ((!machine->cloud.running && !machine->cloud.protected) || !machine->reported_at ||
                      MAX(machine->reported_at, machine->booted_at) > caller->step_began);
    check_request(request);
    check_pin(machine, "its disk is given up");
    machine->earlier_instances = world.machine_count;
    EACH_MACHINE (each)
        machine->earlier_instances -= each->cloud.created > caller->step_began;
    if (machine->cloud.leaving)
        return FAIL(error, ERROR_UNAVAILABLE, "it is being terminated");
    if (machine->operations && what != CALL_REMOVE)
        return FAIL(error, ERROR_CONFLICT, "another operation is running");
    if (troubled && one_in(12))
        return FAIL(error, one_in(3) ? ERROR_FAILED : ERROR_UNAVAILABLE, "the cloud says no");
    if (troubled && one_in(20))
        return FAIL(error, ERROR_UNKNOWN, "the request was lost");
    bool late = troubled && one_in(12);
    request->superseded = troubled && world.scenario.harsh && !world.scenario.replaces && !late && one_in(6);
    if (request->superseded) {
        request->state = OPERATION_SUPERSEDED;
        request->fails = one_in(2);
        late = true;
    }
    size_t number = world.request_count;
    *OWN_APPEND(world.requests, world.request_count) = request; // NOLINT(bugprone-sizeof-expression)
    world.requests_out++;
    machine->operations += request->landed = !late;
    after(late ? below(world.config.fleet.quiet_period - 6 * SECOND) : below(1000), NULL, land, request);
    tell(machine, "CLOUD: %s%s", call_name(what),
         request->superseded ? ", which is cancelled"
         : late              ? ", which is delayed"
                             : "");
    if (late && !request->superseded)
        return FAIL(error, ERROR_UNKNOWN, "no reply");
    if (!call_back(error))
        return false;
    *handle = world.scenario.replaces && !world.scenario.needs_refill ? NULL : xasprintf("%zu", number);
    return true;
}

static bool operation(Fleet *fleet, const char *handle, Operation *out, Error *error) {
    const Request *request = *handle == '+' ? NULL : world.requests[strtol(handle, NULL, 10)];
    if (!call_out(SERVICE_CLOUD, error) ||
        !budget_spend(BUDGET_POLL, request ? request->machine : NULL, error))
        return false;
    *out = (Operation){request ? request->state : OPERATION_SUCCEEDED, "it failed"};
    out->script_failed = request && request->state == OPERATION_FAILED && request->script_failed;
    return call_back(error);
}

static size_t machine_limit(void) {
    return (world.scenario.replaces || world.scenario.batches ? 8 : 2) * world.scenario.size +
           (world.config.capacity.on ? 400 : 100);
}

Machine *cloud_add(void) {
    if (!world.machine_count)
        world.machines = own_zeroed(machine_limit() * sizeof(Machine *));
    if (world.machine_count == machine_limit()) {
        broken(NULL, "instances are added without end");
        return world.machines[0];
    }
    Machine *machine = world.machines[world.machine_count] = own_zeroed(sizeof(*machine));
    *machine = (Machine){.exists = true, .model = world.model, .cloud.created = world.now};
    snprintf(machine->cloud.host, sizeof(machine->cloud.host), "host-%zu", world.machine_count);
    snprintf(machine->cloud.id, sizeof(machine->cloud.id), "%zu", world.machine_count++);
    size_t number = world.machine_count - 1, zones = MAX(world.scenario.zones, 1);
    if (world.scenario.zones)
        SET_TEXT(machine->cloud.zone, "%zu", 1 + number % zones);
    if (world.scenario.fault_domains)
        SET_TEXT(machine->cloud.fault_domain, "%zu", number / zones % world.scenario.fault_domains);
    world.largest_capacity = MAX(world.largest_capacity, world.capacity);
    machine->skew = world.scenario.skew && one_in(2) ? ((Millis)below(600) - 300) * SECOND : 0;
    tell(machine, "CLOUD: added, with a clock that is %lld s off", (long long)(machine->skew / SECOND));
    machine_wipe(machine);
    machine->disk.plain = world.scenario.has_plain_disk && !number;
    return machine;
}

void cloud_delete(Machine *machine) {
    tell(machine, "CLOUD: deleted");
    world.capacity -= machine->exists && world.scenario.delete_lowers_capacity &&
                      (!world.scenario.replaces || world.scenario.needs_refill);
    world.etag++;
    machine_power_off(machine, 0);
    machine->exists = false;
    if (world.scenario.needs_refill)
        world.capacity = MAX(world.capacity, count_machines());
}

void cloud_change_model(ModelKind kind) {
    if (world.model + (is_stormy() ? 4 : 1) >= MODEL_LIMIT)
        return;
    world.models[++world.model] = kind;
    world.model_changed_at = world.now;
    world.etag++;
    tell(NULL, "CLOUD: model %d, which %s", world.model,
         (const char *[]){"is good", "has no runners", "fails to install", "is unhealthy",
                          "fails before its runners", "is of another group"}[kind]);
}

ModelKind cloud_bad_model(void) {
    return (ModelKind)(1 + below(world.scenario.harsh ? MODEL_OTHER_GROUP : MODEL_UNHEALTHY));
}

static bool resize(Fleet *fleet, size_t capacity, const char *version, char **handle, Error *error) {
    if (!call_out(SERVICE_CLOUD, error) || !budget_spend(BUDGET_WRITE, NULL, error))
        return false;
    if (strtol(version, NULL, 10) != fleet_version())
        return FAIL(error, ERROR_CONFLICT, "the fleet has changed");
    if (capacity > world.capacity && world.scenario.no_quota && is_stormy())
        return one_in(2) ? FAIL(error, ERROR_FAILED, "no quota") : FAIL(error, ERROR_UNKNOWN, "no reply");
    if (world.scenario.quota && capacity > MAX(world.scenario.quota, world.size) &&
        !world.scenario.quota_is_mute)
        return FAIL(error, ERROR_FAILED, "over the quota");
    if (capacity < count_machines())
        broken(NULL, "the size is lowered to %zu, so the cloud picks an instance to remove", capacity);
    check_growth();
    tell(NULL, "CLOUD: size %zu", capacity);
    world.capacity = capacity;
    world.etag++;
    world.has_strangers |= world.config.capacity.on;
    cloud_fill();
    if (!call_back(error))
        return false;
    *handle = xstrdup("+");
    return true;
}

static void evict(void *subject) {
    Machine *machine = subject;
    tell(machine, "CLOUD: restarts it");
    machine->listed_until = world.scenario.harsh ? world.now + MINUTE : 0;
    machine_power_off(machine, 3 * SECOND);
}

void cloud_give_notice(Machine *machine) {
    if (*machine->eviction.id || machine->cloud.leaving)
        return;
    if (world.scenario.replaces && !world.scenario.needs_refill && one_in(2)) {
        world.has_strangers = true;
        tell(machine, "FAULT: a refresh takes it");
        begin_leaving(machine, below(60 * SECOND));
        return;
    }
    tell(machine, "FAULT: notice of a reboot");
    machine->eviction = (Eviction){.kind = "Reboot", .own = true};
    SET_TEXT(machine->eviction.id, "%d", machine->boot);
    machine->evicted_at = world.now + below(20 * SECOND);
    after(machine->evicted_at - world.now, machine, evict, machine);
}

static bool eviction(Fleet *fleet, const char *id, Eviction *out, Error *error) {
    *out = here()->eviction;
    out->left = here()->evicted_at - world.now;
    if (!*out->id && world.now < here()->listed_until)
        *out = (Eviction){"past", "Reboot", .begun = true};
    return true;
}

static bool approve(Fleet *fleet, const Eviction *notice, Error *error) {
    check_landing(&(Request){CALL_REMOVE, here(), here()->disk.number, .keeps_disk = !here()->cloud.leaving});
    after(below(SECOND), here(), here()->cloud.leaving ? terminate : evict, here());
    return true;
}

void cloud_connect(Connection *connection) {
    connection->fleet = (Fleet){view,
                                instance,
                                protect,
                                call,
                                operation,
                                .resize = resize,
                                .eviction = eviction,
                                .approve = approve,
                                .replaces = world.scenario.replaces,
                                .needs_refill = world.scenario.needs_refill};
}
