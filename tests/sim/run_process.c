/* A job that applies, and the run process of its run. The guard and the recorder's watch are the shipping
 * code. */
#include "tests/sim/sim.h"

#include "base/message.h"
#include "base/paths.h"
#include "recovery/rescue.h"
#include "run/recorder.h"
#include "run/recorder_link.h"
#include "terraform/guard/guard.h"

#include <poll.h>

/* Not by WRAP, since the C library declares its array to be write-only. */
int fake_poll(struct pollfd *waits, nfds_t count, int timeout) __asm__("__wrap_poll");

static bool is_refused(const Apply *apply) {
    json_t *actions =
        apply->destroys_fleet ? json_pack("[ss]", "delete", "create") : json_pack("[s]", "no-op");
    AUTO_JSON json_t *plan = json_pack("{ss s{} s[{ss ss ss s{so s{ss}}}]}", "format_version", "1.2",
                                       "planned_values", "resource_changes", "address", "set.runners", "mode",
                                       "managed", "type", "azurerm_linux_virtual_machine_scale_set", "change",
                                       "actions", actions, "before", "id", FLEET_ID);
    AUTO(verdict_clear) Verdict verdict = {0};
    Error error;
    if (!guard_check(plan, FLEET_ID, 1, &(List){0}, &verdict, &error))
        broken(apply->machine, "the guard fails: %s", error.text);
    return verdict_refuses(&verdict);
}

static bool has_news(const Apply *apply) {
    return !apply->told && (!is_alive(apply->run) || (apply->code >= 0 && !is_alive(apply->engine)));
}

/* The recorder's wait for its run process. It is woken by output, so it need not look as often as it asks to.
 */
int fake_poll(struct pollfd *waits, nfds_t count, int timeout) {
    const Apply *apply = world.current->apply;
    if (waits->fd < 0 || !has_news(apply))
        task_await(apply, 250);
    return waits->fd >= 0 && has_news(apply);
}

json_t *recorder_receive(int socket) {
    Apply *apply = world.current->apply;
    apply->told = true;
    return is_alive(apply->run) ? json_pack("{si}", "code", apply->code) : NULL;
}

void output_follow(OutputReader *reader, int fd, int64_t *offset) {
    const Buf *output = &world.current->apply->output;
    if (fd < 0 || (size_t)*offset == output->length)
        return;
    size_t from = (size_t)*offset;
    *offset = (int64_t)output->length;
    output_feed(reader, output->data + from, output->length - from);
}

bool run_output_reserve(int fd, int64_t *reserved) {
    return true;
}

void recovery_print_outcome(const Recovery *recovery, FILE *out) {
}

void findings_print(const json_t *findings, const Advice *advice, FILE *out) {
}

/* Lost resources need a real Terraform to import them, so the apply goes on as if they were dismissed. */
static void run_recorder(Task *task) {
    Apply *apply = task->apply;
    Recorder *recorder = xcalloc(1, sizeof(*recorder));
    *recorder = (Recorder){json_pack("{ss sb}", "folder", RUNS_FOLDER, "merge_output", true), apply->id,
                           .options.locks = true, .opened = true, .recovery.liveness = liveness_check_here()};
    recorder->journal = (JournalWriter){&recorder->recovery.state, apply->id};
    Error error;
    if (!state_open_configured(services_here(), state_lock()->state, &recorder->recovery.state))
        abort();
    bool ok = recovery_repair(&recorder->recovery, &error) && !rescue_to_push(&recorder->recovery);
    recovery_end(&recorder->recovery);
    if (!ok || !is_alive(apply->run))
        return;
    apply_start_engine(apply);
    AUTO_JSON json_t *started = json_object();
    json_put_process(started, "process", apply->engine->id);
    json_put_time(started, "at", process_start_time(apply->engine->id));
    recorder_watch(recorder, started);
    recovery_end(&recorder->recovery);
}

static void recorder_ended(Task *task) {
    task_wake(task->apply->run);
}

static void run_process(Task *task) {
    Apply *apply = task->apply;
    if (!is_refused(apply)) {
        json_object_set_new(apply->facts, "fleet",
                            json_pack("{sI sb ss}", "instances", (json_int_t)world.capacity, "changes_model",
                                      apply->changes_model, "state", state_lock()->state));
        supervisor_nudge();
        apply->recorder = task_start(task->machine, "recorder", run_recorder, NULL);
        apply->recorder->apply = apply;
        apply->recorder->ended = recorder_ended;
        apply->recorder->ours = true;
        task_await(task, HOUR);
    }
    while (is_alive(apply->engine))
        task_await(apply, HOUR);
    json_put_int(apply->facts, "exit_code", apply->engine ? apply->code : EXIT_REFUSED);
    json_put_flag(apply->facts, "unchanged", !apply->has_locked);
}

/* systemd ends what is left in the unit, and the engine gets no second chance. */
static void run_process_ended(Task *task) {
    Apply *apply = task->apply;
    apply->state = task->killed ? RUN_LOST : RUN_ENDED;
    if (task->killed)
        task_kill(apply->engine);
    task_signal(task->machine, apply);
    task_signal(task->machine, task);
    machine_stir(task->machine);
}

static bool start_run(Apply *apply) {
    Machine *machine = apply->machine;
    if (!is_alive(machine->supervisor) || disk_find(machine, MARKER_PATH) || eviction_is_imminent())
        return false;
    disk_put(machine, RUNS_FOLDER "/stdout", "");
    apply->run = task_start(machine, "run", run_process, NULL);
    apply->run->apply = apply;
    apply->run->ended = run_process_ended;
    apply->facts = json_object();
    json_put_process(apply->facts, "keeper", apply->run->id);
    Apply **last = &machine->disk.runs;
    while (*last)
        last = &(*last)->next;
    *last = apply;
    machine_stir(machine);
    return true;
}

void apply_job(Task *task) {
    Apply *apply = task->apply;
    if (apply->plain)
        apply_start_engine(apply);
    else if (!start_run(apply))
        return;
    while (is_alive(apply->plain ? apply->engine : apply->run))
        task_await(apply, HOUR);
    /* As the job-completed hook does. */
    AUTO_JSON json_t *rescue = rescue_describe(".", &(List){0}, process_start_time(task->id));
    Error ignored;
    if (rescue && !rescue_spool(rescue, &ignored))
        tell(task->machine, "the hook cannot keep " ERRORED_STATE);
}

/* Runs that the fleet has been told all about are of no more use to anyone here. */
bool runs_read(const char *folder, Runs *runs, Error *error) {
    for (Apply **link = &here()->disk.runs; *link;) {
        const Apply *apply = *link;
        Run run = {.folder = xasprintf("%s/%s", folder, apply->id), json_incref(apply->facts), apply->state};
        SET_TEXT(run.id, "%s", apply->id);
        *APPEND(runs->items, runs->count) = run;
        if (run.state != RUN_RUNNING && !run_notice(&run))
            *link = apply->next;
        else
            link = &(*link)->next;
    }
    return true;
}

void runs_prune(const char *folder) {
}
