#pragma once

#include "base/json.h"

/* What the guard needs and a plan's JSON leaves out: see terraform/guard/guard.h. The backend is that of the
 * saved `plan`, or else that of `folder`. `fleet` may be NULL. Needs no network. */
json_t *surroundings_find(int plan, const char *folder, const List *environment, const char *fleet);
