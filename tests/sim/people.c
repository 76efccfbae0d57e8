/* The operator: whims until the calm, and from then on only what `status` and the runbook say. */
#include "tests/sim/sim.h"

#include "base/paths.h"
#include "rollout/control.h"
#include "rollout/locks/lock_recovery.h"
#include "rollout/protection.h"

static json_t *request(const char *op, const char *flag) {
    AUTO(control_clear) Control control = {services_here()};
    AUTO_JSON json_t *message = json_pack("{ss sb}", "op", op, text_or(flag, "plain"), true);
    Error ignored;
    return control_serve(&control, message, "the operator", &ignored);
}

void ask(const char *op, const char *flag) {
    tell(NULL, "OPERATOR: %s %s", op, text_or(flag, ""));
    world.resuming = text_equal(op, "resume");
    world.moves_need_word &= !world.resuming;
    json_decref(request(op, flag));
    EACH_MACHINE (each) {
        each->unproven &= !world.resuming;
        each->halted_at = world.resuming ? 0 : each->halted_at;
    }
    world.resuming = false;
}

static void set_size(size_t more) {
    size_t count = 0;
    EACH_MACHINE (each)
        count += !each->cloud.leaving;
    /* A size that follows the jobs is set to what it is, unless a delete has lowered it. */
    bool recalls =
        world.scenario.needs_refill && !more && (!world.config.capacity.on || count >= world.capacity);
    count = MAX(count, recalls ? world.size : 0);
    world.size = world.capacity = MAX(world.capacity, count) + more;
    tell(NULL, "OPERATOR: sets the size to %zu", world.size);
    world.etag++;
    world.resized = world.has_strangers = true;
    cloud_fill();
}

static bool none_is_supervised(void) {
    EACH_MACHINE (each)
        if (world.models[each->disk.model] != MODEL_BROKEN)
            return false;
    return true;
}

static void force(Machine *machine) {
    Error error;
    bool before = machine->force_asked;
    machine->force_asked = true;
    machine->force_landed = false;
    tell(machine, "OPERATOR: forces it");
    if (force_reimage(services_here(), machine->cloud.id, "the operator", &error))
        return;
    tell(machine, "OPERATOR: %s", error.text);
    if (error.kind == ERROR_REFUSED)
        machine->force_asked = before;
    Fleet *fleet = services_here()->fleet;
    if (strstr(error.text, "launchpadctl unprotect") && world.models[machine->disk.model] == MODEL_BROKEN)
        fleet->protect(fleet, machine->cloud.id, false, &error);
    /* With no supervisor, waiting is no use. */
    if (strstr(error.text, "raise the fleet's size by one") && none_is_supervised() && world.resized)
        set_size(1);
}

static bool drop_request(Record *record, Millis now, const void *context, Error *error) {
    record->request = (Note){0};
    return true;
}

static void meddle(void) {
    Machine *machine = world.machines[below((Millis)world.machine_count)];
    unsigned kind = below(6);
    Error ignored;
    if (kind == 0 && machine->exists) {
        force(machine);
    } else if (kind == 1 && machine->exists) {
        units_leave(machine);
    } else if (kind == 2) {
        tell(NULL, "OPERATOR: leaves Manual mode for a while");
        world.automatic_until = world.now + below(20 * SECOND);
    } else if (kind == 3) {
        set_size(1);
    } else if (kind == 4) {
        if (record_update(services_here(), drop_request, NULL, &ignored))
            tell(NULL, "OPERATOR: takes the request out of the record, by hand");
    } else {
        ask("rollout", (const char *[]){"now", "no_spare", "spare"}[below(3)]);
    }
}

/* To keep a disk. On an instance that is protected already, that would change nothing. */
static void pin(Machine *machine) {
    if (!machine->exists || machine->cloud.protected || machine->operations || !machine->cloud.running ||
        disk_find(machine, PROTECTION_PATH) || machine->claims_protection || machine->in_doubt ||
        machine->lost_marker || !machine->disk.reported)
        return;
    tell(machine, "OPERATOR: protects it");
    machine->cloud.protected = true;
    machine->pinned_at = world.now;
}

/* Those that status shows, and the operator's own. */
static void unpin(const json_t *report) {
    AUTO_LIST List shown = {0};
    JSON_EACH (instance, json_at(report, "instances"))
        if (json_flag(instance, "pinned"))
            list_add(&shown, json_text(instance, "id"));
    EACH_MACHINE (each) {
        if (!each->pinned_at && !list_has(&shown, each->cloud.id))
            continue;
        tell(each, "OPERATOR: lifts the protection");
        each->pinned_at = 0;
        each->cloud.protected = false;
    }
}

static void follow_whims(void) {
    for (bool first = true; is_stormy(); first = false) {
        if (world.scenario.pins && one_in(2))
            pin(world.machines[below((Millis)world.machine_count)]);
        if (first ? !world.scenario.applies || one_in(4) : one_in(6)) {
            cloud_change_model(world.scenario.bad_models && one_in(2) ? cloud_bad_model() : MODEL_GOOD);
            ask("rollout", NULL);
        } else if (world.scenario.applies && one_in(2)) {
            apply_start_engine(apply_new(NULL, false));
        } else if (world.scenario.meddling) {
            meddle();
        } else if (!first) {
            ask(one_in(3) ? "pause" : "resume", NULL);
        }
        task_sleep(MIN(below(world.scenario.meddling ? 16 * SECOND : 30 * SECOND),
                       MAX(world.calm_at - world.now, 0)));
    }
}

/* A lock is named only once nothing can show that its holder is dead. What is left over is dismissed. */
static void recover_state(bool names_lock) {
    AUTO(recovery_clear) Recovery recovery = {.liveness = fleet_liveness(services_here())};
    Error error;
    char named[64];
    if (!state_open_configured(services_here(), state_lock()->state, &recovery.state) ||
        !recovery_look(&recovery, &error))
        return;
    bool foreign = recovery.lock.held && !recovery_is_kept(&recovery);
    if (foreign && (!names_lock || recovery.holder.is != HOLDER_UNKNOWN || is_alive(state_holder())))
        return;
    SET_TEXT(named, "%s", text_or(recovery.lock.id, "anonymous"));
    recovery.release = foreign ? named : NULL;
    tell(NULL, "OPERATOR: recover, naming %s", text_or(recovery.release, "no lock"));
    AUTO_LIST List names = {0};
    bool ok = recovery_repair(&recovery, &error);
    for (size_t i = 0; ok && i < json_array_size(recovery.findings); i++)
        list_add(&names, json_text(json_array_get(recovery.findings, i), "address"));
    if (!ok || (names.count && !(recovery_dismiss(&recovery, &names, "checked", &error) &&
                                 recovery_repair(&recovery, &error))))
        tell(NULL, "OPERATOR: %s", error.text);
}

static bool serves(const Machine *machine) {
    return machine->cloud.running && !machine->installing && !*machine->eviction.id &&
           !machine->cloud.leaving && runners_installed(machine) && is_alive(machine->supervisor);
}

/* What is stopped is started. What a bad model has left without runners is forced, one at a time. */
static void revive(bool forces) {
    Machine *victim = NULL;
    unsigned count = 0;
    EACH_MACHINE (each) {
        if (each->operations || each->booting || each->cloud.leaving || each->unallocated)
            continue;
        if (!each->cloud.running) {
            tell(each, "OPERATOR: starts it");
            machine_boot(each);
        } else if (!each->installing && !runners_installed(each) && one_in(++count)) {
            victim = each;
        }
    }
    if (victim && forces)
        force(victim);
}

/* Once the queue is empty and every runner has been idle, the fleet must have come down to its minimum. */
static bool has_shrunk(void) {
    const CapacityConfig *capacity = &world.config.capacity;
    return !capacity->on ||
           (int64_t)world.capacity == MAX((capacity->min_runners + RUNNERS - 1) / RUNNERS, 1);
}

static bool is_at_rest(void) {
    EACH_MACHINE (each)
        if (!serves(each) || is_alive(each->coordinator) || is_alive(each->releaser) || each->disk.runs ||
            is_alive(each->leaver) || runners_listening(each) < RUNNERS)
            return false;
    return has_shrunk() && !world.requests_out && !state_lock()->held &&
           world.models[world.model] == MODEL_GOOD;
}

static void attend(unsigned round) {
    if (world.models[world.model] != MODEL_GOOD) {
        cloud_change_model(MODEL_GOOD);
        ask("rollout", NULL);
    }
    int model = world.model;
    bool rested = is_at_rest();
    AUTO_JSON json_t *report = request("status", NULL);
    const char *state = json_text(report, "state");
    if (!report)
        return;
    tell(NULL, "STATUS: %s: %s", state, json_text(report, "summary"));
    bool alerts = json_array_size(json_at(report, "alerts")) > 0;
    world.settled = text_equal(state, "idle") && !alerts && rested && is_at_rest() && model == world.model;
    if (world.settled)
        return;
    if (round % 4 == 3)
        unpin(report);
    if (json_flag(report, "needs_person") || (text_equal(state, "applying") && round % 4 == 3))
        ask("resume", NULL);
    if (strstr(text_or(json_text(report, "remedy"), ""), "rollout --spare"))
        ask("rollout", "spare");
    if (text_equal(state, "outdated"))
        ask("rollout", NULL);
    if (alerts || (state_lock()->held && round % 4 == 3))
        recover_state(round % 4 == 3);
    if ((world.resized || (none_is_supervised() && world.scenario.needs_refill)) && round % 4 == 3 &&
        strstr(text_or(json_text(report, "remedy"), ""), "size again"))
        set_size(0);
    revive(round % 4 == 3);
}

void operate(Task *task) {
    if (world.scenario.script)
        world.scenario.script(task);
    else
        follow_whims();
    for (unsigned round = 0;; round++) {
        attend(round);
        task_sleep(2 * world.config.fleet.poll_interval + (Millis)world.size * SECOND);
    }
}
