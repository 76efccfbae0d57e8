/* Lists the fleet on a thread of its own, while the caller reads the store. */
#pragma once

#include "rollout/presence.h"

#include <pthread.h>

typedef struct {
    FleetServices *services; /* NULL unless the thread is yet to be joined */
    pthread_t thread;
    FleetView view;
    bool listed;
    Error error;
} EarlyListing;

/* False if the fleet cannot be used beside the store. Otherwise leave it alone until the listing has ended.
 */
bool early_listing_begin(EarlyListing *early, FleetServices *services);
/* Ends as census_take does. This instance's presence must have been published. */
MUST_USE bool early_listing_end(EarlyListing *early, Census *census, Error *error);
/* Waits for the listing, and drops it. */
void early_listing_clear(EarlyListing *early);
