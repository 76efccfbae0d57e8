/* The shelf of an http state is in the fleet's store. Under isolate_identity a job reaches it, and no other
 * part of that store, through the supervisor. */
#pragma once

#include "providers/site.h"

Store *shelf_relay_new(const char *state_name);
/* The supervisor's side. */
json_t *shelf_relay_serve(Site *site, const json_t *request, Error *error);
