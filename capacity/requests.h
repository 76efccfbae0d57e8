/* `capacity` and `reserve`. Both need only the record. */
#pragma once

#include "base/json.h"
#include "providers/site.h"

bool capacity_serves(const char *op);
json_t *capacity_serve(Site *site, const json_t *request, const char *by, Error *error);
/* checks.c: what `doctor` says of who else sets the size, and of the sizer. */
void capacity_examine(Site *site, const FleetView *view, Remarks *remarks);
