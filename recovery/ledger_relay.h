/* The ledger store of an http state is in the fleet's store. Under isolate_identity a job reaches it, and no
 * other part of that store, through the supervisor. */
#pragma once

#include "providers/services.h"

Store *ledger_relay_new(const char *state_name);
/* The supervisor's side. */
json_t *ledger_relay_serve(FleetServices *services, const json_t *request, Error *error);
