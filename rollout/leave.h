/* What the removal of Launchpad from an instance must see to, once its units have stopped. */
#pragma once

#include "rollout/host.h"

/* Sees a request that is out to its end, opens intake and gives the turn back. */
MUST_USE bool leave_rollout(Site *site, Host *host, Error *error);
/* Stays until the jobs and runs have ended, then reports them and lifts the protection. */
MUST_USE bool leave_when_idle(Site *site, Host *host, Error *error);
