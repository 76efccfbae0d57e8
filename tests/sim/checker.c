/* The promises, judged by what happens to the machines and never by what Launchpad has recorded. */
#include "tests/sim/sim.h"

#include <stdio.h>

/* Two rounds of polls to notice, as many to fail at writing that down, and the slowest replies. */
#define REOPENING_TIME (40 * SECOND)

void broken(const Machine *machine, const char *format, ...) {
    char text[512];
    va_list args;
    va_start(args, format);
    text_vset(text, sizeof(text), format, args);
    va_end(args);
    if (!world.failed)
        printf("seed %llu, instance %s: %s\n", (unsigned long long)world.seed,
               machine ? machine->cloud.id : "-", text);
    world.failed = true;
}

void check_request(const Machine *machine, Call call) {
    const Task *caller = world.current;
    if (call == CALL_REMOVE) {
        if (world.machine_count <= world.size || machine < world.machines + world.size)
            broken(machine, "one of the fleet's own instances is removed");
        return;
    }
    if (caller->machine != machine)
        broken(machine, "a peer asks for its %s", call_name(call));
    if (world.lock_holder && world.locked_at < caller->step_began)
        broken(machine, "its %s is asked for under a lock", call_name(call));
    for (const Machine *peer = world.machines; peer < world.machines + world.machine_count; peer++)
        if (peer != machine && peer->exists && peer->taken_out)
            broken(machine, "it goes out of service while instance %s is not back", peer->cloud.id);
    bool works = machine_local(machine).units > 0;
    if (call == CALL_REIMAGE && works && text_is_true(world.config.fleet.spare) &&
        world.models[machine->model] != MODEL_GOOD)
        broken(machine, "it is reimaged onto a bad model, despite the spare");
}

/* Two known gaps are excused: a disk that the cloud has replaced meanwhile, and a spare that never reported.
 */
void check_landing(const Request *request) {
    if (machine_local(request->machine).jobs && !request->blind &&
        request->disk == request->machine->disk.number)
        broken(request->machine, "the %s ends a job", call_name(request->call));
}

void check_tick(void) {
    bool outage = world.now < MAX(world.store_down_until, world.cloud_down_until);
    for (Machine *each = world.machines; each < world.machines + world.machine_count; each++) {
        bool paused = each->coordinator && each->coordinator->paused_until > world.now;
        bool excused = each->asked || each->evicted || paused || !each->cloud.running ||
                       each->disk.marker.stage == MARK_SENT;
        if (!outage || excused || !machine_local(each).closing)
            each->closed_since = world.now;
        if (world.now - each->closed_since > REOPENING_TIME)
            broken(each, "intake stays closed during an outage");
    }
}

void check_end(void) {
    size_t count = 0;
    if (!world.settled)
        broken(NULL, "the rollout never ends");
    for (const Machine *each = world.machines; each < world.machines + world.machine_count; each++) {
        count += each->exists;
        if (each->exists && machine_local(each).listening != RUNNERS)
            broken(each, "its runners do not all listen");
        if (each->exists && each->disk.model != world.model)
            broken(each, "its disk is of model %d, not %d", each->disk.model, world.model);
    }
    if (count != world.size || world.capacity != world.size)
        broken(NULL, "the fleet began with %zu instances, and ends with %zu of %zu", world.size, count,
               world.capacity);
}
