/* The sizer, as launchpad-capacity.service on one instance at a time. It measures, applies the policy and
 * grows the fleet. To shrink, it names an idle instance, whose coordinator does the rest.
 *
 * It keeps the record's "capacity":
 *   watcher, until             who, and how long this entry is valid
 *   runners, grew_at, terms    the policy's answer, and what went into it
 *   instances, size            that answer, and the fleet's size as last seen
 *   count, short_since         the instances that it really has
 *   growing, asked, retry_at   a wish for the turn; the size that was last asked for
 *   leaver, waiting            the instance that is to go; or why nothing happens
 *   meddled                    someone else's last change of the size
 *   reservations               which `reserve` adds */
#pragma once

#include "providers/services.h"
#include "rollout/presence.h"
#include "rollout/record.h"

#define SIZER_UNIT "launchpad-capacity.service"

/* Until the duty falls to another instance. */
void sizer_run(FleetServices *services);

/* steering.c, which touches nothing but the record. */
int64_t reserved_runners(const Record *record, Millis now);
/* Notes what to do about `instances`. Returns the size to ask the cloud for once that is saved, or 0. */
size_t steer(Record *record, const Census *census, const FleetServices *services, Millis now,
             Millis retry_gap);

/* requests.c. `capacity` and `reserve`. Both need only the record. */
bool capacity_serves(const char *op);
json_t *capacity_serve(FleetServices *services, const json_t *request, const char *by, Error *error);
/* checks.c: what `doctor` says of who else sets the size, and of the sizer. */
void capacity_examine(FleetServices *services, const FleetView *view, Remarks *remarks);
