/* How a runner is doing, across the Listeners that come and go in its unit. A unit that ends by itself is
 * started again: the one that svc.sh writes has no Restart=, and four minutes of session conflict end it. */
#include "base/file.h"
#include "base/log.h"
#include "providers/github/github.h"

/* For the next Listener to start and connect. */
#define SUCCESSOR_TIME (2 * MINUTE)
/* A Listener that GitHub refuses says first that it listens, and has ended within this. */
#define REFUSAL_TIME (5 * SECOND)
#define LONGEST_RESTART_GAP (5 * MINUTE)

/* A runner deletes its settings after its one job, unless it is killed first. */
static bool is_spent(const Memory *memory) {
    AUTO_FREE char *path = xasprintf("%s/.runner", memory->root);
    return memory->used || (memory->ephemeral && !file_exists(path));
}

static End end_of(const ServiceFacts *service, const Memory *memory) {
    bool failed = text_equal(service->state, "failed"), restarts = !text_equal(service->restart, "no");
    if (!failed && !text_equal(service->state, "inactive"))
        return END_NONE;
    /* A unit that is told to stop leaves the active state before its main process ends. */
    bool by_itself = service->main_ended_at ? service->main_ended_at <= service->left_active_at
                                            : failed && !text_equal(service->result, "signal");
    /* If systemd gives up on a restart, the unit fails. So one that is merely inactive was stopped. */
    bool restart_was_due = TEXT_IS_ONE_OF(service->restart, "always", "on-success") ||
                           (restarts && !text_equal(service->result, "success"));
    if (!by_itself || (restart_was_due && !failed) ||
        TEXT_IS_ONE_OF(service->file_state, "disabled", "masked", "masked-runtime"))
        return END_STOPPED;
    /* Its owner may want no second job on this disk. */
    return is_spent(memory) && !(restarts && failed) ? END_DONE : END_UNASKED;
}

static bool judge_end(GitHub *github, Known *known, Error *error) {
    AUTO(service_facts_clear) ServiceFacts service = {0};
    if (!systemd_describe(github->systemd, &known->unit, &service, error))
        return false;
    known->end = end_of(&service, &known->memory);
    known->restarts = !text_equal(service.restart, "no");
    known->end_judged_at = monotonic_now();
    return true;
}

/* Follows a runner that takes one job: it listens, has the job, is gone, and then its successor listens. */
static void follow_succession(Known *known, bool connected, Millis now) {
    Memory *memory = &known->memory;
    if (connected)
        memory->used = memory->ephemeral && known->log.took_job;
    if (connected || known->end == END_STOPPED) {
        memory->took_job = connected && memory->used;
        memory->finished_at = 0;
    } else if (!memory->finished_at && memory->took_job) {
        memory->finished_at = now;
    }
}

bool health_judge(GitHub *github, Known *known, Runner *runner, Error *error) {
    if (!runner->stopped)
        known->end = END_NONE;
    else if ((!known->end || monotonic_now() - known->end_judged_at > SECOND) &&
             !judge_end(github, known, error))
        return false;

    Memory *memory = &known->memory;
    const ListenerLog *log = &known->log;
    Millis now = wall_now();
    /* Either way, since the clock may have been set back. */
    bool connected = log->connected && (log->took_job || llabs(now - log->connected_at) > REFUSAL_TIME);
    memory->connected |= connected;
    follow_succession(known, connected, now);
    if (memory->used && !known->end_judged_at && !judge_end(github, known, error))
        return false;
    runner->spent = memory->used && !known->restarts;
    /* A Listener that lasts without connecting is waiting for GitHub. One that is refused ends. */
    bool waits =
        log->retrying || (runner->listener.pid && now - process_start_time(runner->listener) > MINUTE);
    if (connected || waits || !known->heard_at)
        known->heard_at = monotonic_now();
    if (connected || waits)
        known->restart_gap = known->next_restart = 0;

    runner->listening &= connected;
    runner->between_jobs =
        memory->finished_at && now - memory->finished_at < SUCCESSOR_TIME && !log->retrying;
    /* In an outage, the successor of an ephemeral runner cannot register, and so has no Listener at all. */
    bool expected = known->end != END_STOPPED && known->end != END_DONE &&
                    (memory->ephemeral || monotonic_now() - known->heard_at < SUCCESSOR_TIME);
    runner->connected = connected || runner->between_jobs || (memory->connected && expected);
    return true;
}

static bool restart(GitHub *github, Known *known, Error *error) {
    known->restart_gap = MIN(MAX(2 * known->restart_gap, SECOND), LONGEST_RESTART_GAP);
    known->next_restart = monotonic_now() + known->restart_gap;
    log_event(LOG_WARNING, "runner-restarted", NULL,
              "%s has ended by itself, so Launchpad starts it again. To see why it ended: journalctl -u %s",
              known->unit.name, known->unit.name);
    return systemd_start(github->systemd, known->unit.name, error);
}

bool github_restart_ended(RunnerService *service, Error *error) {
    GitHub *github = (GitHub *)service;
    bool ok = true;
    for (Known *known = github->known; known < github->known + github->known_count; known++)
        if (known->listed && known->end == END_UNASKED && monotonic_now() >= known->next_restart)
            ok &= judge_end(github, known, error) &&
                  (known->end != END_UNASKED || restart(github, known, error));
    return ok;
}
