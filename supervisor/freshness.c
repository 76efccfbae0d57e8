/* The optional reasons to replace a disk whose model is the latest: its age, and a newer image. */
#include "supervisor/supervisor.h"

#include "base/log.h"
#include "base/paths.h"

#include <sys/stat.h>

#define CHECKS_PER_IMAGE_CHECK 12

typedef struct {
    const char *instance, *disk, *version;
} Attempt;

/* One reimage for each version: a cloud that answers it with the old image must not cause a loop. */
static bool note_attempt(Record *record, Millis now, const void *context, Error *error) {
    const Attempt *attempt = context;
    json_t *tried = json_child(json_child(record->document, "images"), attempt->instance);
    if (text_equal(json_text(tried, "version"), attempt->version) &&
        !text_equal(json_text(tried, "install_id"), attempt->disk))
        return FAIL(error, ERROR_REFUSED,
                    "a reimage did not bring image %s. To try again, run: sudo launchpadctl rollout "
                    "--instance %s --force",
                    attempt->version, attempt->instance);
    json_put_text(tried, "version", attempt->version);
    json_put_text(tried, "install_id", attempt->disk);
    return true;
}

static bool check_image(Freshness *freshness, FleetServices *services, const char *disk, Error *error) {
    AUTO_FREE char *version = NULL;
    const char *self = services->identity.instance;
    if (!services->fleet->newer_image(services->fleet, self, &version, error) ||
        (version && !record_update(services, note_attempt, &(Attempt){self, disk, version}, error)))
        return false;
    if (version)
        SET_TEXT(freshness->cause, "image %s is out", version);
    return true;
}

void freshness_check(Freshness *freshness, FleetServices *services, const char *disk) {
    const FleetConfig *config = &services->config->fleet;
    struct stat made;
    if (config->max_disk_age && stat(INSTALL_ID_PATH, &made) == 0 &&
        wall_now() - made.st_mtime * SECOND > config->max_disk_age)
        SET_TEXT(freshness->cause, "the disk is older than %s", duration_rough(config->max_disk_age).text);
    if (*freshness->cause || !text_is_true(config->roll_on_new_image) || !services->fleet->newer_image ||
        monotonic_now() < freshness->next_image_check)
        return;
    freshness->next_image_check = monotonic_now() + CHECKS_PER_IMAGE_CHECK * config->check_interval;
    Error error;
    log_trouble(&freshness->trouble, "image-check-failed",
                check_image(freshness, services, disk, &error) ? NULL : &error);
}
