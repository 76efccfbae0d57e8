/* A container whose platform rolls it, and that is set up for Launchpad. The variables alone tell. */
#pragma once

#include "base/process.h"

#define POD_UID_VARIABLE "LAUNCHPAD_POD_UID"
#define POD_NAME_VARIABLE "LAUNCHPAD_POD_NAME"
#define APP_VARIABLE "LAUNCHPAD_APP"

/* "kubernetes", "cloudfoundry" or NULL. */
const char *platform_name(void);

/* Sends the signal, or none for 0, to the keeper of each run in this container. Returns how many there are.
 */
size_t keepers_signal(int signal);
