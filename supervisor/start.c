/* Takes the first look at the machine, and starts the workers. */
#include "supervisor/supervisor.h"

#include "base/file.h"
#include "base/paths.h"
#include "build_info.h"

static bool describe_self(Presence *presence, Error *error) {
    AUTO_FREE char *install = install_id(error);
    AUTO_FREE char *host = host_name();
    AUTO_FREE char *boot = boot_id();
    presence->present = true;
    SET_TEXT(presence->install_id, "%s", text_or(install, ""));
    SET_TEXT(presence->host, "%s", host);
    SET_TEXT(presence->boot_id, "%s", boot);
    SET_TEXT(presence->version, "%s", LAUNCHPAD_VERSION);
    return install != NULL;
}

bool supervisor_start(Supervisor *supervisor, Error *error) {
    supervisor->service = runner_service_new(&supervisor->systemd);
    supervisor->agent = agent_new(supervisor);
    supervisor->protector = protector_new(supervisor);
    supervisor->eviction_watcher = eviction_watcher_new(supervisor);
    if (!describe_self(&supervisor->constant, error) || !folder_make(RUNS_FOLDER, 0755, error) ||
        !watch_start(supervisor, error))
        return false;

    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        supervisor->notifiers[i] = notifier_new(supervisor, &channels[i]);
        if (supervisor->notifiers[i] && !worker_start(supervisor->notifiers[i], error))
            return false;
    }
    return worker_start(supervisor->agent, error) && worker_start(supervisor->protector, error) &&
           worker_start(supervisor->eviction_watcher, error);
}
