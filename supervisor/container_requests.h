/* What launchpadctl's commands do on a platform, where no supervisor stands between. */
#pragma once

#include "providers/platform.h"

/* `app` names a manager on Cloud Foundry, or is NULL for this container's platform. */
Platform *container_open(const char *app, Error *error);
/* `request` is one of the supervisor's, or "drain", "undrain" or "unprotect". */
json_t *container_serve(Platform *platform, const json_t *request, const char *by, Error *error);
