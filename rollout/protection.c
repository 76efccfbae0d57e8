#include "rollout/protection.h"

#include "base/file.h"
#include "base/paths.h"

#include <unistd.h>

bool protection_is_claimed(void) {
    return file_exists(PROTECTION_PATH);
}

/* The file is empty, so that a full disk has room for it. */
bool protection_claim(Error *error) {
    return protection_is_claimed() || file_write(PROTECTION_PATH, "", 0644, error);
}

void protection_drop_claim(void) {
    unlink(PROTECTION_PATH);
}

bool protection_look(FleetServices *services, Instance *self, Error *error) {
    Instance fresh;
    if (!services->fleet->instance(services->fleet, services->identity.instance, &fresh, error))
        return false;
    *self = fresh;
    return true;
}
