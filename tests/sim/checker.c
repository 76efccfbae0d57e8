/* The five promises, judged by what happens to the machines and the state. */
#include "tests/sim/sim.h"

#include "base/paths.h"

/* Two rounds of polls to notice, as many to fail at writing that down, and the slowest replies. */
#define REOPENING_TIME (40 * SECOND)

void broken(const Machine *machine, const char *format, ...) {
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (!world.failed)
        printf("%s, instance %s: %s\n", world.name, machine ? machine->cloud.id : "-", text);
    world.failed = true;
}

static bool is_evicted(const Machine *machine) {
    return disk_find(machine, EVICTION_PATH) != NULL;
}

/* 1. No job is stopped. Two known gaps are excused: a disk that the cloud has replaced meanwhile, and a spare
 * that was stopped or mute when its removal was asked for. So is an operator's --force. */
void check_landing(const Request *request) {
    const Machine *machine = request->machine;
    if (request->forced || request->blind || request->disk != machine->disk.number)
        return;
    if (runners_busy(machine))
        broken(machine, "the %s ends a job", call_name(request->call));
    for (const Apply *run = machine->disk.runs; run; run = run->next)
        if (run->state == RUN_RUNNING)
            broken(machine, "the %s ends a run", call_name(request->call));
    bool no_sign = request->call == CALL_REMOVE && !machine->cloud.running && !machine->cloud.protected;
    for (size_t i = 0; i < machine->disk.file_count && !request->keeps_disk && !no_sign; i++) {
        const File *file = &machine->disk.files[i];
        if (file->text && text_after(file->path, RESCUED_FOLDER) && text_ends(file->path, ".json"))
            broken(machine, "the %s destroys the only copy of a state", call_name(request->call));
    }
}

/* 2. One at a time, and no further after one fails to come back. */
static void check_alone(const Machine *machine, const char *act) {
    EACH_MACHINE (peer)
        if (peer != machine && (peer->taken_out || peer->awaits_successor))
            broken(machine, "%s while instance %s is not back", act, peer->cloud.id);
}

/* The one record that is read: the exception to promise 5 is about what Launchpad knows. */
void check_marker(Machine *machine, const char *text) {
    world.shield++;
    json_t *marker = text ? json_loadb(text, strlen(text), 0, NULL) : NULL;
    machine->in_doubt = text_equal(json_text(marker, "stage"), "sent");
    machine->settled = text_equal(json_text(marker, "stage"), "settled");
    json_decref(marker);
    world.shield--;
}

void check_closing(const Machine *machine) {
    if (is_evicted(machine) || machine->asked || machine->force_asked)
        return;
    check_alone(machine, "it closes its intake");
}

/* A fleet never removes its last instance, nor one while another is out for a rollout. */
static void check_shrinking(const Machine *machine) {
    if (world.capacity <= 1)
        broken(machine, "the last instance is removed");
    if (!world.scenario.meddling)
        check_alone(machine, "it is removed");
}

/* Only an operator's --force, or a sizer that was frozen with its request ready, may cross it. */
void check_growth(void) {
    const Task *caller = world.current;
    EACH_MACHINE (each) {
        /* Its marker outlasts the request, for as long as the hook holds it. */
        bool succeeded = each->cloud.leaving && !each->awaits_successor;
        if (caller == here()->sizer && each->in_doubt && !succeeded && !each->force_asked &&
            caller->paused_until < world.now - 30 * SECOND)
            broken(each, "the fleet grows while a request for this instance is out");
    }
}

void check_request(const Request *request) {
    const Machine *machine = request->machine;
    const Task *caller = world.current;
    const char *name = call_name(request->call);
    if (request->forced)
        return;
    if (request->call == CALL_UPGRADE && world.scenario.replaces)
        broken(machine, "an upgrade is asked of a cloud that has none");
    /* 5. Nothing is reimaged without the store. */
    if (world.now < world.down_until[SERVICE_STORE] && world.down_since[SERVICE_STORE] < caller->step_began)
        broken(machine, "its %s is asked for while the store is down", name);
    if (request->call == CALL_REMOVE) {
        if (world.config.capacity.on && caller->machine == machine)
            check_shrinking(machine);
        if (!world.config.capacity.on && strtoul(machine->cloud.id, NULL, 10) < world.scenario.size)
            broken(machine, "one of the fleet's own instances is removed");
        return;
    }
    if (caller->machine != machine)
        broken(machine, "a peer asks for its %s", name);
    if (state_lock()->held && !state_lock_is_kept(state_lock()->id) && state_locked_at() < caller->step_began)
        broken(machine, "its %s is asked for under a lock", name);
    if (machine->force_asked)
        return;
    check_alone(machine, "it goes out of service");
    /* Of two newcomers, nothing tells which is the successor, so either may prove the model. */
    bool twins = world.scenario.replaces && (world.resized || world.config.capacity.on);
    EACH_MACHINE (peer)
        if (peer != machine && peer->unproven && !world.resuming && !twins)
            broken(machine, "it goes out of service though instance %s is not healthy", peer->cloud.id);
    bool works = runners_installed(machine) && world.models[machine->disk.model] == MODEL_GOOD;
    if (request->call == CALL_REIMAGE && works && text_is_true(world.config.fleet.spare) &&
        !world.scenario.meddling && world.models[machine->model] != MODEL_GOOD)
        broken(machine, "it is reimaged onto a bad model, despite the spare");
}

/* A known gap: a machine with no Launchpad shares a name with one whose Terraform was killed, stalled or
 * failed before it got the lock. */
static bool is_mistakable(const Task *holder) {
    EACH_MACHINE (each)
        if (!holder->machine && holder->apply && text_ends(holder->apply->who, each->cloud.host) &&
            each->stumbled_at > state_locked_at() - 25 * SECOND)
            return true;
    return false;
}

/* 3. No live lock is taken, no state is written without a backup, and no rescued one is thrown away. */
void check_takeover(const Task *holder, const StateLock *lock) {
    if (state_lock_is_launchpads(lock->id))
        return; /* two who mend may share it, since each step of theirs is conditional */
    if (is_alive(holder) && is_mistakable(holder)) {
        world.state_excused = true;
        return;
    }
    if (is_alive(holder))
        broken(here(), "%s takes the lock of a live %s", world.current->name, holder->name);
}

/* Whether `whole` has every resource of `part`. */
static bool covers(const char *whole, const char *part) {
    for (const char *at = part; (at = strstr(at, "\"name\":\"")); at++) {
        char name[32];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(at, ","), at);
        if (!strstr(whole, name))
            return false;
    }
    return true;
}

void check_state_write(const char *before, const char *text, bool locked) {
    if (!locked)
        broken(here(), "the state is written without its lock");
    if (!documents_have("backups/", before))
        broken(here(), "the state is written with no backup");
    if (!covers(text, before) && !world.state_excused)
        broken(here(), "the state is overwritten with one that lacks some of its resources");
}

void check_discard(const char *text) {
    bool kept = covers(state_text(), text) || documents_have("rescued/", text) || world.state_excused;
    for (size_t i = 0; here() && i < here()->disk.file_count; i++)
        kept |= text_after(here()->disk.files[i].path, RESCUED_FOLDER) &&
                text_equal(here()->disk.files[i].text, text);
    if (!kept)
        broken(here(), "%s throws the last copy of a rescued state away", world.current->name);
}

/* 5. In an outage the runners take jobs, unless a request may be out or the machine itself is unwell.
 * docs/testing.md lists the excuses. */
void check_intake(void *unused) {
    bool outage = world.now < MAX(world.down_until[SERVICE_CLOUD], world.down_until[SERVICE_STORE]);
    EACH_MACHINE (each) {
        bool paused = (is_alive(each->coordinator) && each->coordinator->paused_until > world.now) ||
                      (is_alive(each->releaser) && each->releaser->paused_until > world.now) ||
                      (is_alive(each->leaver) && each->leaver->paused_until > world.now);
        bool down = world.now < each->down_until;
        bool excused = each->in_doubt || (each->settled && down) || each->lost_marker || is_evicted(each) ||
                       paused || !each->cloud.running || world.now < each->blind_until ||
                       (down && each->release_failed);
        if (!(outage || down) || excused || !runners_closed(each))
            each->closed_since = world.now;
        if (world.now - each->closed_since > REOPENING_TIME)
            broken(each, "intake stays closed during an outage");
    }
    after(2 * SECOND, NULL, check_intake, NULL);
}

/* 4. Once faults stop, the rollout ends. */
void check_end(void) {
    size_t count = 0;
    if (!world.settled)
        broken(NULL, state_lock()->held ? "the state stays locked" : "the rollout never ends");
    EACH_MACHINE (each) {
        count++;
        if (each->disk.model != world.model)
            broken(each, "its disk is of model %d, not %d", each->disk.model, world.model);
    }
    if (count != world.capacity || (count != world.size && !world.resized && !world.config.capacity.on))
        broken(NULL, "the fleet should have %zu instances, and ends with %zu of %zu", world.size, count,
               world.capacity);
}
