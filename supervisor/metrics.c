/* What the monitoring port says. It comes from memory, so a scrape costs the cloud nothing. */
#include "supervisor/supervisor.h"

#include "build_info.h"

const char *health_reason(const Supervisor *supervisor) {
    const Local *local = &supervisor->local;
    Millis since_closed = monotonic_now() - supervisor->closed_at;
    if (local->closing)
        return "draining";
    if (local_busy(local))
        return "busy";
    /* The cloud's automatic repair cannot fix an outage of GitHub or GitLab, so a runner that has once
     * connected counts. */
    if (local->connected)
        return "runners are up";
    return supervisor->closed_at && since_closed < supervisor->config.fleet.health_timeout ? "reopening"
                                                                                           : NULL;
}

char *metrics_text(Supervisor *supervisor) {
    pthread_mutex_lock(&supervisor->lock);
    FleetSummary summary = supervisor->summary;
    pthread_mutex_unlock(&supervisor->lock);
    const Local *local = &supervisor->local;
    bool stopped = summary.halted || summary.held || summary.paused;
    const struct {
        const char *name, *help;
        int64_t value;
    } gauges[] = {
        {"healthy", "Whether /health answers 200.", health_reason(supervisor) != NULL},
        {"runners", "Runner services on this instance.", (int64_t)local->units},
        {"runners_listening", "Runners that have a session with the CI service.", (int64_t)local->listening},
        {"jobs", "Jobs on this instance.", (int64_t)local->jobs},
        {"runs", "Supervised runs on this instance.", (int64_t)local->runs},
        {"draining", "Whether intake is closed.", local->closing},
        {"outdated", "Whether this instance needs a reimage.", local->outdated},
        {"eviction_notice", "Whether the cloud has given notice.", local->evicted},
        {"rescued_states", "States whose only copy is on this disk.", (int64_t)local->rescued},
        {"blocked", "Whether this instance waits for a person, for no reason that another gauge gives.",
         !stopped && summary.requested_at && supervisor->presence.waiting.needs_person},
        {"rollout_scheduled", "Whether this instance waits for a window.",
         supervisor->presence.waiting.until != 0},
        {"rollout_halted", "Whether the fleet's rollout is halted.", summary.halted},
        {"rollout_held", "Whether a failed apply holds rollouts.", summary.held},
        {"rollout_paused", "Whether an operator has paused rollouts.", summary.paused},
        {"spare", "Whether the fleet has a spare.", summary.spare},
        {"state_alerts", "States that need a person.", (int64_t)summary.alerts},
        {"kept_locks", "States that stay locked until they are recovered.", (int64_t)summary.kept_locks},
        {"rollout_requested_timestamp_seconds", "When the open rollout was asked for, or 0.",
         summary.requested_at / SECOND},
        {"rollout_finished_timestamp_seconds", "When the last rollout finished, or 0.",
         summary.finished_at / SECOND},
        {"record_read_timestamp_seconds", "When the fleet record was last read, or 0.",
         summary.read_at / SECOND},
    };
    Buf text = {0};
    buf_printf(&text,
               "# HELP launchpad_build_info The supervisor's version.\n# TYPE launchpad_build_info "
               "gauge\nlaunchpad_build_info{version=\"%s\"} 1\n",
               LAUNCHPAD_VERSION);
    for (size_t i = 0; i < COUNT(gauges); i++)
        buf_printf(&text, "# HELP launchpad_%s %s\n# TYPE launchpad_%s gauge\nlaunchpad_%s %lld\n",
                   gauges[i].name, gauges[i].help, gauges[i].name, gauges[i].name,
                   (long long)gauges[i].value);
    return buf_take(&text);
}
