/* The Host interface on the real machine. */
#include "rollout/host.h"

#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/paths.h"
#include "rollout/intake.h"
#include "rollout/machine.h"

#include <poll.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define WATCH_LIMIT 64

typedef struct {
    Host host;
    Systemd systemd;
    RunnerService *service;
    Runners runners;
    Runs runs;
    Local last;
    Millis last_change;
    const char *step;
    Reason reason;
    Millis step_since;
    bool unexplained;
} Machine;

static bool look_around(Machine *machine, Local *local, Error *error) {
    sd_notify(0, "WATCHDOG=1");
    runs_clear(&machine->runs);
    /* Runners first: a run is started by a job, so one of the two looks is sure to catch it. */
    if (!machine->service->look(machine->service, &machine->runners, error) ||
        !runs_read(RUNS_FOLDER, &machine->runs, error))
        return false;
    *local = local_summary(&machine->runners, &machine->runs);
    if (!local_same(local, &machine->last))
        machine->last_change = monotonic_now();
    return true;
}

static bool machine_look(Host *host, Local *local, Marker *marker, Error *error) {
    Machine *machine = (Machine *)host;
    if (!look_around(machine, local, error))
        return false;
    machine->last = *local;
    return marker_read(marker, error);
}

/* Sleeps, but not past the end of any worker or run. */
static void doze(const Machine *machine, Millis duration) {
    struct pollfd waits[WATCH_LIMIT];
    nfds_t count = 0;
    for (size_t i = 0; i < machine->runners.count + machine->runs.count && count < WATCH_LIMIT; i++) {
        const Run *run = i < machine->runners.count ? NULL : &machine->runs.items[i - machine->runners.count];
        if (run && run->state != RUN_RUNNING)
            continue;
        ProcessId id = run ? json_process(run->facts, "keeper") : machine->runners.items[i].worker;
        waits[count] = (struct pollfd){.fd = process_watch(id), .events = POLLIN};
        if (waits[count].fd >= 0)
            count++;
        else if (!run && id.pid)
            duration = 0; /* it ended after the last look */
    }
    poll(waits, count, (int)duration);
    for (nfds_t i = 0; i < count; i++)
        close(waits[i].fd);
}

static bool machine_wait(Host *host, Millis timeout) {
    Machine *machine = (Machine *)host;
    for (Millis end = monotonic_now() + timeout, now; (now = monotonic_now()) < end;) {
        /* Changes come in bursts, so look often after one and ever more rarely as things stay still. */
        Millis still = now - machine->last_change;
        doze(machine, MIN(end - now, MIN(10 + still / 4, SECOND)));
        Local local;
        Error ignored;
        if (!look_around(machine, &local, &ignored))
            sleep_for(MIN(timeout, SECOND));
        else if (!local_same(&local, &machine->last))
            return true;
    }
    return false;
}

static bool machine_close(Host *host, Error *error) {
    Machine *machine = (Machine *)host;
    if (!machine->last.closing)
        machine->last_change = monotonic_now();
    return intake_close(machine->service, error);
}

static bool machine_open(Host *host, Error *error) {
    Machine *machine = (Machine *)host;
    return intake_open(machine->service, &machine->systemd, error);
}

static bool machine_mark(Host *host, const Marker *marker, Error *error) {
    Machine *machine = (Machine *)host;
    return (file_exists(MARKER_PATH) || intake_seal(machine->service, &machine->systemd, error)) &&
           marker_write(marker, error);
}

static bool machine_latch(Host *host, Error *error) {
    return latch_outdated(error);
}

static bool machine_check_health(Host *host, const char *command, Error *error) {
    return shell_run("health_command", command, NULL, error);
}

static void machine_explain(Host *host, const char *step, const Reason *reason, bool waiting, Millis now) {
    Machine *machine = (Machine *)host;
    bool same_step = text_equal(step, machine->step);
    if (same_step && !machine->unexplained && text_equal(reason->text, machine->reason.text) &&
        text_equal(reason->job_url, machine->reason.job_url) &&
        reason->needs_person == machine->reason.needs_person)
        return;
    machine->step = step;
    machine->reason = *reason;
    machine->step_since = same_step ? machine->step_since : now;
    AUTO_FREE char *field = xasprintf("LAUNCHPAD_STEP=%s", step);
    if (*reason->text)
        log_event(reason->needs_person ? LOG_WARNING : LOG_INFO, "rollout-step", field, "%s: %s%s%s", step,
                  reason->text, *reason->job_url ? " " : "", reason->job_url);

    /* The supervisor publishes this. Failing to explain is no reason to stop. */
    AUTO_JSON json_t *note = reason_to_json(reason, machine->step_since);
    Error ignored;
    json_put_int(note, "format", 1);
    bool tells = waiting && *reason->text;
    machine->unexplained = tells && !json_write_file(WAITING_PATH, note, 0644, &ignored);
    if (!tells || machine->unexplained)
        unlink(WAITING_PATH);
    supervisor_nudge();
}

static void machine_destroy(Host *host) {
    Machine *machine = (Machine *)host;
    machine->service->destroy(machine->service);
    runners_clear(&machine->runners);
    runs_clear(&machine->runs);
    systemd_close(&machine->systemd);
    free(machine);
}

Host *host_new(Error *error) {
    AUTO_FREE char *id = install_id(error);
    if (!id)
        return NULL;
    AUTO_FREE char *name = host_name();
    Machine *machine = xcalloc(1, sizeof(*machine));
    machine->host = (Host){
        .look = machine_look,
        .wait = machine_wait,
        .close_intake = machine_close,
        .open_intake = machine_open,
        .mark = machine_mark,
        .latch_outdated = machine_latch,
        .check_health = machine_check_health,
        .explain = machine_explain,
        .destroy = machine_destroy,
    };
    SET_TEXT(machine->host.install_id, "%s", id);
    SET_TEXT(machine->host.name, "%s", name);
    machine->service = runner_service_new(&machine->systemd);
    return &machine->host;
}
