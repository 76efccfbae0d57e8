
#include "base/log.h"
#include "rollout/control.h"
#include "rollout/coordinator.h"
#include "rollout/protection.h"

#define TRIES 8

bool leave_rollout(FleetServices *services, Host *host, Error *error) {
    const FleetConfig *config = &services->config->fleet;
    AUTO_FREE Coordinator *coordinator = xcalloc(1, sizeof(*coordinator));
    coordinator_init(coordinator, services, host);
    const Observation *seen = &coordinator->seen;
    coordinator->seen.leaving = true;
    bool open = false;
    Presence farewell = {0};
    for (Millis end = services_now(services) + config->operation_timeout + config->quiet_period;
         !open && services_now(services) < end;) {
        Step step = coordinator_step(coordinator);
        /* With intake open, what is left to wait for is the peers' to judge. */
        open = step.row->action == ACTION_EXIT ||
               (step.pause && step.row->action != ACTION_CLOSE && !seen->local.closing);
        if (!open && step.pause)
            host->wait(host, step.pause);
    }
    farewell.runners = (int64_t)seen->local.units;
    farewell.outdated = seen->local.outdated;
    coordinator_clear(coordinator);
    if (!open)
        return FAIL(error, ERROR_REFUSED,
                    "the cloud may still upgrade or reimage this instance, so its runners must stay down. "
                    "Try again later");
    Error unsent;
    if (!presence_publish(services, services->identity.instance, &farewell, &unsent))
        log_event(LOG_WARNING, "store-failed", NULL, "%s", unsent.text);
    return true;
}

static bool unprotect(FleetServices *services, Error *error) {
    Instance self;
    if (!services->fleet->instance(services->fleet, services->identity.instance, &self, error))
        return false;
    if (self.protected && !protection_is_foreign(&self, protection_is_claimed()) &&
        !services->fleet->protect(services->fleet, self.id, false, error))
        return false;
    protection_drop_claim();
    return true;
}

bool leave_when_idle(FleetServices *services, Host *host, Error *error) {
    AUTO_FREE Marker *marker = xcalloc(1, sizeof(*marker));
    for (int failures = 0; failures < TRIES; host->wait(host, services->config->fleet.poll_interval)) {
        Local local = {0};
        bool news = false;
        bool ok = control_report_runs(services, &news, error) && host->look(host, &local, marker, error);
        if (ok && !local.jobs && !local.runs && (ok = unprotect(services, error)))
            return true;
        failures = ok ? 0 : failures + 1;
    }
    return FAIL(error, error->kind,
                "%s. If this instance stays protected, run: launchpadctl unprotect --fleet %s", error->text,
                services->identity.fleet);
}
