/* The jobs that GitHub has for these runners. */
#pragma once

#include "base/http.h"
#include "base/json.h"

typedef struct {
    int64_t queued, running;
} Demand;

/* What is kept between two counts. */
typedef struct {
    json_t *pages;  /* by URL: its ETag, and what is needed of it */
    json_t *tokens; /* an App's, by repository */
    Millis quiet_until;
    Error throttle;
} DemandCache;

/* Counts all of the repositories or fails, since a part would pass for a lull. */
MUST_USE bool github_demand(DemandCache *cache, Http *http, const CapacityConfig *config, Millis now,
                            Demand *demand, Error *error);
/* Adds the jobs of one page that ask for nothing but `labels`. */
void demand_add_jobs(Demand *demand, const json_t *jobs, const List *labels);
void demand_cache_clear(DemandCache *cache);
