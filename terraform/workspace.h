#pragma once

#include "providers/state.h"

/* The state of a working directory, found as Terraform finds it. ERROR_NOT_FOUND if the directory is not
 * Terraform's, or its backend is one that Launchpad does not know. */
MUST_USE bool workspace_locate(const char *folder, const List *environment, StateSpot *spot, Error *error);
