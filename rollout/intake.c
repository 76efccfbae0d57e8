#include "rollout/intake.h"

#include "base/file.h"
#include "base/paths.h"
#include "rollout/machine.h"

#include <unistd.h>

#define CLOSED_FORMAT 1
#define DROP_IN_FOLDER "/etc/systemd/system/%s.d"
#define DROP_IN_PATH DROP_IN_FOLDER "/50-launchpad-intake.conf"
#define DROP_IN_TEXT                                                                                         \
    "# Launchpad keeps this runner down while the instance is being upgraded.\n"                             \
    "[Unit]\nConditionPathExists=!" MARKER_PATH "\n"

static bool read_closed(List *units, Error *error) {
    AUTO_JSON json_t *document = json_read_file(CLOSED_RUNNERS_PATH, CLOSED_FORMAT, error);
    json_to_list(json_at(document, "units"), units);
    return document || error->kind == ERROR_NOT_FOUND;
}

bool intake_close(RunnerService *service, Error *error) {
    AUTO_LIST List units = {0};
    AUTO(runners_clear) Runners runners = {0};
    if (!read_closed(&units, error) || !service->look(service, &runners, error))
        return false;
    /* Written before anything stops, so that whoever reopens knows what to start. */
    size_t known = units.count;
    for (const Runner *runner = runners.items; runner < runners.items + runners.count; runner++)
        if (*runner->unit && !runner->stopped && !list_has(&units, runner->unit))
            list_add(&units, runner->unit);
    AUTO_JSON json_t *document =
        json_pack("{si so}", "format", CLOSED_FORMAT, "units", json_from_list(&units));
    if ((units.count > known || !file_exists(CLOSED_RUNNERS_PATH)) &&
        !json_write_file(CLOSED_RUNNERS_PATH, document, 0644, error))
        return false;
    return (file_exists(DRAINING_PATH) || file_write(DRAINING_PATH, "", 0644, error)) &&
           service->stop_idle(service, error);
}

bool intake_seal(RunnerService *service, Systemd *systemd, Error *error) {
    AUTO(runners_clear) Runners runners = {0};
    AUTO_LIST List units = {0};
    if (!service->look(service, &runners, error) || !read_closed(&units, error))
        return false;
    /* A runner that was down already would come up at boot all the same. */
    for (size_t i = 0; i < runners.count; i++)
        if (*runners.items[i].unit)
            list_add(&units, runners.items[i].unit);
    bool changed = false;
    for (size_t i = 0; i < units.count; i++) {
        AUTO_FREE char *folder = xasprintf(DROP_IN_FOLDER, units.items[i]);
        AUTO_FREE char *path = xasprintf(DROP_IN_PATH, units.items[i]);
        if (file_exists(path))
            continue;
        if (!folder_make(folder, 0755, error) || !file_write(path, DROP_IN_TEXT, 0644, error))
            return false;
        changed = true;
    }
    return !changed || systemd_reload(systemd, error);
}

/* The disk of such a runner may be meant for one job. */
static bool is_spent(const Runners *runners, const char *unit) {
    for (size_t i = 0; i < runners->count; i++)
        if (text_equal(runners->items[i].unit, unit))
            return runners->items[i].spent;
    return false;
}

bool intake_open(RunnerService *service, Systemd *systemd, Error *error) {
    /* The flag goes first: the supervisor checks it again after it parks a runner. */
    unlink(DRAINING_PATH);
    service->thaw(service);
    AUTO_LIST List units = {0};
    if (!file_remove(MARKER_PATH, error) || !read_closed(&units, error))
        return false;
    AUTO(runners_clear) Runners runners = {0};
    if (units.count && !service->look(service, &runners, error))
        runners_clear(&runners);
    bool ok = true;
    for (size_t i = 0; i < units.count; i++)
        if (!is_spent(&runners, units.items[i]) && !systemd_start(systemd, units.items[i], error) &&
            error->kind != ERROR_NOT_FOUND)
            ok = false;
    return ok && file_remove(CLOSED_RUNNERS_PATH, error);
}

bool intake_release(RunnerService *service, Systemd *systemd, Error *error) {
    unlink(WAITING_PATH);
    AUTO_FREE Marker *marker = xcalloc(1, sizeof(*marker));
    /* A settled marker stays too: the turn goes on after the reboot that an upgrade may cause.
     * And under a notice of eviction, the supervisor may just have told the cloud to go ahead. */
    if (!file_exists(EVICTION_PATH) && marker_read(marker, error) && marker->stage != MARK_SENT &&
        marker->stage != MARK_SETTLED)
        return (!marker->stage && !file_exists(CLOSED_RUNNERS_PATH)) || intake_open(service, systemd, error);
    unlink(DRAINING_PATH);
    service->thaw(service);
    return true;
}
