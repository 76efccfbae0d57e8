/* All instances share one budget for listing the fleet. In a large one, only the turn's holder and the
 * instance that the record names as next list it freely. Each of the others has a slot of time, so the fleet
 * as a whole lists at the same rate whatever its size. No safety rule depends on any of this. */
#pragma once

#include "rollout/presence.h"
#include "rollout/record.h"

/* Up to this size there is no queue. */
#define SMALL_FLEET 4

/* For one who knows only the size. `next` may be "". */
void queue_begin(Queue *queue, int64_t size, const char *next, Millis now);
/* Names an outdated instance as next, an idle one if it can. `done` is left out, and is named if none is
 * left. */
void queue_plan(Queue *queue, const Census *census, const char *done, Millis now);
bool queue_is_stale(const Queue *queue, const FleetConfig *config, Millis now);
/* Whether this instance has a part to play just now: the turn, the next turn, or that of one that leaves. */
bool queue_features(const Record *record, const char *instance);
bool queue_may_list(const Record *record, const FleetConfig *config, const char *instance, bool outdated,
                    Millis now);
/* Whether this sweep for dead locks may list the fleet. */
bool queue_may_sweep(const Record *record, const FleetConfig *config, const char *instance, Millis now);
/* How long this instance lets a new request wait before it asks the cloud whether it is outdated. */
Millis queue_delay(const Record *record, const FleetConfig *config, const char *instance);
/* Between two checks of an instance's own model. A wide batch needs the reads, and lists the fleet too. */
Millis queue_check_gap(const Record *record, const FleetConfig *config);
/* From 0 to count - 1, and always the same for one instance. */
int64_t queue_place(const char *instance, int64_t count);
