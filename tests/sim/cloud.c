/* A scale set. A request can be put off, refused, fail, lose its reply, or land late. */
#include "tests/sim/sim.h"

static Machine *find(const char *id, Error *error) {
    Machine *machine = &world.machines[strtol(id, NULL, 10)];
    if (!machine->exists)
        error_set(error, ERROR_NOT_FOUND, "there is no instance %s", id);
    return machine->exists ? machine : NULL;
}

static Instance describe(const Machine *machine) {
    Instance instance = machine->cloud;
    instance.latest = machine->model == world.model;
    instance.stopped = !instance.running && !machine->operations && !machine->installs_at;
    if (machine->operations || machine->installs_at)
        instance.provisioning = PROVISIONING_BUSY;
    return instance;
}

static size_t count_machines(void) {
    size_t count = 0;
    for (size_t i = 0; i < world.machine_count; i++)
        count += world.machines[i].exists;
    return count;
}

static bool view(Fleet *fleet, FleetView *out, Error *error) {
    if (!travel(world.cloud_down_until, error))
        return false;
    *out = (FleetView){.capacity = world.capacity, .manual = true, .settled = true};
    SET_TEXT(out->model, "%d", world.model);
    SET_TEXT(out->version, "%d", world.etag);
    for (size_t i = 0; i < world.machine_count; i++)
        if (world.machines[i].exists)
            *APPEND(out->instances, out->count) = describe(&world.machines[i]);
    return true;
}

static bool instance(Fleet *fleet, const char *id, Instance *out, Error *error) {
    const Machine *machine = travel(world.cloud_down_until, error) ? find(id, error) : NULL;
    if (machine)
        *out = describe(machine);
    return machine != NULL;
}

static bool protect(Fleet *fleet, const char *id, bool on, Error *error) {
    Machine *machine = travel(world.cloud_down_until, error) ? find(id, error) : NULL;
    if (!machine)
        return false;
    if (machine->operations || machine->installs_at)
        return FAIL(error, ERROR_UNAVAILABLE, "another operation is running");
    machine->cloud.protected = on;
    return come_back(error);
}

static bool call(Fleet *fleet, Call what, const char *id, char **handle, Error *error) {
    Machine *machine = travel(world.cloud_down_until, error) ? find(id, error) : NULL;
    if (!machine)
        return false;
    check_request(machine, what);
    bool troubled = is_stormy() && world.fault_rate;
    if (machine->operations && what != CALL_REMOVE)
        return FAIL(error, ERROR_CONFLICT, "another operation is running");
    if (troubled && one_in(12))
        return FAIL(error, one_in(3) ? ERROR_FAILED : ERROR_UNAVAILABLE, "the cloud says no");

    if (troubled && one_in(20))
        return FAIL(error, ERROR_UNKNOWN, "the request was lost");
    bool late = troubled && one_in(12);
    Millis delay = late ? below((unsigned)world.config.fleet.quiet_period - 6 * SECOND) : below(2000);
    *APPEND(world.requests, world.request_count) = (Request){what,
                                                             machine,
                                                             machine->disk.number,
                                                             world.now + delay,
                                                             .fails = troubled && one_in(8),
                                                             .state = OPERATION_RUNNING};
    size_t number = world.request_count - 1;
    world.requests[number].blind =
        world.current->machine != machine &&
        (!machine->reported_at || machine->reported_at > world.current->step_began);
    machine->operations += !late;
    world.requests[number].landed = !late;
    tell(machine, "CLOUD: %s%s", call_name(what), late ? ", which is delayed" : "");
    if (late)
        return FAIL(error, ERROR_UNKNOWN, "no reply");
    if (!come_back(error))
        return false;
    *handle = xasprintf("%zu", number);
    return true;
}

static bool operation(Fleet *fleet, const char *handle, Operation *out, Error *error) {
    if (!travel(world.cloud_down_until, error))
        return false;
    *out = (Operation){world.requests[strtol(handle, NULL, 10)].state, "it failed"};
    return true;
}

Machine *cloud_add(void) {
    if (world.machine_count == MACHINE_LIMIT) {
        broken(NULL, "instances are added without end");
        return &world.machines[0];
    }
    Machine *machine = &world.machines[world.machine_count];
    *machine = (Machine){.exists = true, .model = world.model, .cloud.created = world.now};
    SET_TEXT(machine->cloud.id, "%zu", world.machine_count++);
    machine->skew = one_in(8) ? ((Millis)below(600) - 300) * SECOND : 0;
    tell(machine, "CLOUD: added, with a clock that is %lld s off", (long long)(machine->skew / SECOND));
    machine_wipe(machine);
    return machine;
}

void cloud_delete(Machine *machine) {
    tell(machine, "CLOUD: deleted");
    world.capacity -= machine->exists && world.delete_lowers_capacity;
    world.etag++;
    machine_power_off(machine, 0);
    machine->exists = false;
}

static bool resize(Fleet *fleet, size_t capacity, const char *version, char **handle, Error *error) {
    if (!travel(world.cloud_down_until, error))
        return false;
    if (strtol(version, NULL, 10) != world.etag)
        return FAIL(error, ERROR_CONFLICT, "the fleet has changed");
    if (capacity > world.capacity && world.no_quota && is_stormy())
        return FAIL(error, ERROR_FAILED, "no quota");
    if (capacity < count_machines())
        broken(NULL, "the size is lowered to %zu, so the cloud picks an instance to remove", capacity);
    tell(NULL, "CLOUD: size %zu", capacity);
    world.capacity = capacity;
    world.etag++;
    while (count_machines() < capacity && !world.failed)
        cloud_add();
    return come_back(error);
}

static void carry_out(Request *request) {
    Machine *machine = request->machine;
    bool wipes = request->call == CALL_REIMAGE || (world.upgrade_wipes && machine->model != world.model);
    request->ends_at = world.now + SECOND;
    if (request->fails || !machine->exists)
        return;
    if (request->call == CALL_UPGRADE)
        machine->model = world.model;
    if (request->call != CALL_REMOVE && !wipes)
        return;
    check_landing(request);
    if (request->call == CALL_REMOVE) {
        cloud_delete(machine);
        return;
    }
    machine_wipe(machine);
    machine->taken_out = true;
    request->ends_at = machine->installs_at;
}

void cloud_tick(void) {
    for (Request *each = world.requests; each < world.requests + world.request_count; each++) {
        if (each->state != OPERATION_RUNNING || world.now < each->lands_at)
            continue;
        each->machine->operations += !each->landed;
        each->landed = true;
        if (!each->ends_at)
            carry_out(each);
        if (world.now >= each->ends_at) {
            each->state = each->fails ? OPERATION_FAILED : OPERATION_SUCCEEDED;
            each->machine->operations--;
        }
    }
}

void cloud_connect(Task *task) {
    task->fleet = (Fleet){view, instance, protect, call, operation, .resize = resize};
}
