/* Keeps the picture of this machine current, and wakes the workers when it changes. */
#include "supervisor/supervisor.h"

#include "base/file.h"
#include "base/log.h"
#include "base/paths.h"
#include "recovery/rescue.h"

#include <malloc.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define TICK SECOND
#define LONGEST_GAP (30 * SECOND)
#define POLLED_GAP (3 * SECOND)
/* So that no stream of nudges can keep the supervisor looking. */
#define SHORTEST_GAP 20

static void schedule(Supervisor *supervisor, Millis delay) {
    sd_event_source_set_time(supervisor->timer, (uint64_t)(monotonic_now() + delay) * 1000);
    sd_event_source_set_enabled(supervisor->timer, SD_EVENT_ONESHOT);
}

void watch_soon(Supervisor *supervisor) {
    supervisor->look_wanted = true;
    schedule(supervisor, MAX(supervisor->looked_at + SHORTEST_GAP - monotonic_now(), 0));
}

static void update_waiters(Supervisor *supervisor) {
    bool any = false;
    for (size_t i = 0; i < COUNT(supervisor->waiters); i++) {
        if (!process_alive(supervisor->waiters[i]))
            supervisor->waiters[i] = (ProcessId){0};
        any |= supervisor->waiters[i].pid != 0;
    }
    Error error;
    if (!any)
        unlink(WAITER_PATH);
    else if (!file_exists(WAITER_PATH) && !file_write(WAITER_PATH, "", 0644, &error))
        log_trouble(&supervisor->trouble, "watch-failed", &error);
}

static bool look(Supervisor *supervisor, Error *error) {
    supervisor->looked_at = monotonic_now();
    supervisor->look_wanted = false;
    update_waiters(supervisor);
    AUTO(runners_clear) Runners runners = {0};
    AUTO(runs_clear) Runs runs = {0};
    if (!supervisor->service->look(supervisor->service, &runners, error) ||
        !runs_read(RUNS_FOLDER, &runs, error))
        return false;
    Local local = local_summary(&runners, &runs), before = supervisor->local;
    supervisor->polls = false;
    for (size_t i = 0; i < runners.count; i++)
        supervisor->polls |= runners.items[i].polled;
    if (local.evicted)
        eviction_interrupt(&runs);
    if (local.closing || before.closing)
        supervisor->closed_at = supervisor->looked_at;
    Error unstarted;
    log_trouble(&supervisor->recovery_trouble, "recovery-failed",
                states_watch(supervisor, &local, &unstarted) ? NULL : &unstarted);
    RunnerService *service = supervisor->service;
    if (service->restart_ended && !local.closing && !local.evicted)
        log_trouble(&supervisor->restart_trouble, "restart-failed",
                    service->restart_ended(service, &unstarted) ? NULL : &unstarted);
    Presence presence = supervisor->constant;
    SET_TEXT(presence.registration, "%s", local.registration);
    presence.runners = (int64_t)local.units;
    presence.listening = (int64_t)local.listening;
    const CapacityConfig *capacity = &supervisor->config.capacity;
    presence.jobs = capacity->on && text_after(capacity->metric, "busy") ? (int64_t)local.jobs : 0;
    presence.outdated = local.outdated;
    presence.waiter = local.waiter;
    Error ignored;
    AUTO_JSON json_t *waiting = json_read_file(WAITING_PATH, 1, &ignored);
    presence.waiting = reason_from_json(waiting, &presence.waiting_since);

    pthread_mutex_lock(&supervisor->lock);
    supervisor->local = local;
    if (local_busy(&local) || local_busy(&before) || !supervisor->busy_at)
        supervisor->busy_at = supervisor->looked_at;
    supervisor->presence = presence;
    pthread_mutex_unlock(&supervisor->lock);
    worker_wake(supervisor->agent);
    worker_wake(supervisor->protector);
    worker_wake(supervisor->eviction_watcher);

    if (local_busy(&local) != local_busy(&before)) {
        AUTO_FREE char *field = xasprintf("LAUNCHPAD_JOB_URL=%s", local.job_url);
        const char *state = local_busy(&local) ? "busy" : "idle";
        log_event(LOG_INFO, state, *local.job_url ? field : NULL, "this instance is %s", state);
        malloc_trim(0);
    }
    if (local.runs < before.runs)
        runs_prune(RUNS_FOLDER);
    if (!local_same(&local, &before))
        sd_notifyf(0, "STATUS=%zu of %zu runners listening, %zu job%s, %zu run%s", local.listening,
                   local.units, local.jobs, plural(local.jobs), local.runs, plural(local.runs));
    return true;
}

void watch_add_waiter(Supervisor *supervisor, pid_t pid) {
    ProcessId id = process_id(pid), *free_slot = NULL;
    for (ProcessId *slot = supervisor->waiters; slot < supervisor->waiters + COUNT(supervisor->waiters);
         slot++) {
        if (process_same(*slot, id))
            return;
        free_slot = slot->pid ? free_slot : slot;
    }
    if (free_slot)
        *free_slot = id;
    /* At once: the reply to this very request must show it. */
    Error error;
    log_trouble(&supervisor->trouble, "watch-failed", look(supervisor, &error) ? NULL : &error);
}

/* On a machine that has started no process, no job can have begun but a polled runner's. */
static bool machine_stirred(Supervisor *supervisor) {
    AUTO_FREE char *load = file_read_word("/proc/loadavg");
    char *last_pid = xstrdup(load ? strrchr(load, ' ') : NULL);
    bool stirred = !text_equal(last_pid, supervisor->last_pid);
    free(supervisor->last_pid);
    supervisor->last_pid = last_pid;
    return stirred;
}

/* A firewall that is reloaded drops the rules. */
static void renew_isolation(Supervisor *supervisor) {
    const FleetConfig *config = &supervisor->config.fleet;
    if (!text_is_true(config->isolate_identity) || monotonic_now() < supervisor->next_isolation)
        return;
    supervisor->next_isolation = monotonic_now() + config->check_interval;
    Error error;
    log_trouble(&supervisor->isolation_trouble, "isolation-failed",
                systemd_start(&supervisor->systemd, ISOLATION_UNIT, &error) ? NULL : &error);
}

/* Not at every tick: each message also wakes systemd. */
static void feed_watchdog(Supervisor *supervisor) {
    uint64_t microseconds = 0;
    if (monotonic_now() < supervisor->next_watchdog || worker_is_stuck(supervisor->agent) ||
        worker_is_stuck(supervisor->protector) || sd_watchdog_enabled(0, &microseconds) <= 0)
        return;
    supervisor->next_watchdog = monotonic_now() + (Millis)(microseconds / 1000 / 8);
    sd_notify(0, "WATCHDOG=1");
}

static int on_tick(sd_event_source *source, uint64_t now, void *context) {
    Supervisor *supervisor = context;
    const Local *local = &supervisor->local;
    bool unsettled = local_busy(local) || local->closing || local->waiter || supervisor->engines ||
                     local->listening < local->units;
    Error error;
    /* A state can be rescued long after the process that does it has started. */
    bool rescued = rescues_count() != local->rescued;
    if (machine_stirred(supervisor) || unsettled || rescued || supervisor->look_wanted ||
        monotonic_now() - supervisor->looked_at >= (supervisor->polls ? POLLED_GAP : LONGEST_GAP))
        log_trouble(&supervisor->trouble, "watch-failed", look(supervisor, &error) ? NULL : &error);
    renew_isolation(supervisor);
    monitor_open(supervisor);
    feed_watchdog(supervisor);
    schedule(supervisor, TICK);
    return 0;
}

bool watch_start(Supervisor *supervisor, Error *error) {
    if (sd_event_add_time(supervisor->loop, &supervisor->timer, CLOCK_MONOTONIC, 0, 1000, on_tick,
                          supervisor) < 0)
        return FAIL(error, ERROR_FAILED, "cannot set a timer");
    /* Before the workers start, so that they never take a machine they have not seen for an idle one. */
    return look(supervisor, error);
}
