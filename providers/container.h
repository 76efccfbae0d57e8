/* A container whose platform rolls it, and that is set up for Launchpad. The variables alone tell. */
#pragma once

#include "base/process.h"

#define POD_UID_VARIABLE "LAUNCHPAD_POD_UID"
#define POD_NAME_VARIABLE "LAUNCHPAD_POD_NAME"
#define APP_VARIABLE "LAUNCHPAD_APP"

/* "kubernetes", "cloudfoundry" or NULL. */
const char *platform_name(void);

/* The container ends with its job, so no run can outlive that. */
bool platform_ends_with_job(void);
/* How to set this container up, if it is on a platform and lacks the variables. Else NULL. */
const char *platform_setup_advice(void);
