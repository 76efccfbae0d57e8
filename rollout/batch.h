/* How many instances may have a turn at once, and which. */
#pragma once

#include "rollout/presence.h"
#include "rollout/record.h"

/* Whether this instance's own settings allow more than one turn in a fleet of that size. */
bool batch_is_configured(const FleetConfig *config, size_t size);
size_t size_without_spares(const Record *record, const Census *census);
/* The least that any instance's settings allow, so an instance of an older release makes these 1 and 0. */
size_t unavailable_limit(const Record *record, const Census *census);
size_t surge_limit(const Record *record, const Census *census);
/* The first of those, or the spares that take jobs if they are more. */
size_t batch_limit(const Record *record, const Census *census);
/* 1 until an instance has proved the model. Each that does adds half of `limit`. */
size_t batch_width(const Record *record, size_t limit);
bool batch_has_proof_of(const Record *record, const char *model);
/* Brings record->batch up to date, and counts one more proof if `proved`. */
void batch_note(Record *record, const Census *census, bool proved);
/* New turns come out of a budget that refills, as the cloud's own for requests does. */
bool batch_can_afford_turn(const Batch *batch, bool replaces, Millis now);
void batch_charge_turn(Batch *batch, bool replaces, Millis now);
/* Notes how long its upgrade or reimage took, if it went alone and so looked often. */
void batch_time_request(Record *record, const Turn *turn, Millis ended_by);
/* A holder whose new disk has failed to provision, or NULL. That stops new turns at once, but halts the
 * rollout only at its deadline. `listed_at` is 0 for a census that was taken just now. */
const Instance *batch_failed_disk(const Record *record, const Census *census, Millis listed_at);
/* No zone or fault domain loses more than its share of the batch, nor all of its instances. */
bool batch_domain_is_full(const Record *record, const Census *census, const Instance *instance);

/* One that was not there when the first spare was asked for. */
bool is_spare_instance(const Record *record, const Instance *instance);
bool spare_takes_jobs(const Record *record, const Census *census, const Instance *instance);
size_t spares_serving(const Record *record, const Census *census);
