/* The cloud does not say who protected an instance, so Launchpad notes on the disk when it did. Any other
 * protection pins the instance: Launchpad neither lifts it nor reimages under it. */
#pragma once

#include "providers/services.h"

bool protection_is_claimed(void);
/* Before the request, since that may land even if its reply does not come. */
MUST_USE bool protection_claim(Error *error);
void protection_drop_claim(void);
/* Reads this instance. On a failure, `self` stays as it was. */
MUST_USE bool protection_look(FleetServices *services, Instance *self, Error *error);

static inline bool protection_is_foreign(const Instance *self, bool claimed) {
    return self->protected && !claimed && !self->protected_at_launch;
}
