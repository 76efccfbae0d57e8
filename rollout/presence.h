/* What each supervisor publishes about its instance, and the fleet as that and the cloud show it. */
#pragma once

#include "base/json.h"
#include "providers/services.h"

#define PRESENCE_FORMAT 1

/* Why a coordinator does what it does, for people. */
typedef struct {
    char text[900];
    char remedy[400];
    char job_url[256];
    bool needs_person;
    Millis until; /* when the next window opens, if that is what it waits for */
} Reason;

typedef struct {
    bool present;
    bool withdrawn; /* there was a supervisor, so there may be runners */
    char host[128], install_id[64], boot_id[64], version[32];
    char ended_boots[8 * 37]; /* the ids of this instance's boots before, latest first */
    char registration[400];   /* as Local has it */
    /* As configured, and empty at their defaults, which are all that an older release knows. */
    char max_unavailable[8], max_surge[8];
    int64_t runners, listening;
    int64_t jobs;   /* only for a [capacity] that counts them, since each change is a write */
    Millis answers; /* the time of the latest request that the supervisor has seen */
    bool outdated;
    bool script_failed; /* as the cloud has told this very disk */
    bool pinned;        /* someone else's protection is on it */
    bool tells_pinned;  /* release 0.1 does not, and takes every protection for its own */
    bool waiter;        /* a job here is in `rollout --wait` */
    Reason waiting;
    Millis waiting_since;
} Presence;

typedef struct {
    FleetView view;
    Presence *presences; /* one for each of view.instances */
} Census;

json_t *reason_to_json(const Reason *reason, Millis since);
Reason reason_from_json(const json_t *object, Millis *since);
json_t *presence_to_json(const Presence *presence);
MUST_USE bool presence_publish(FleetServices *services, const char *instance, const Presence *presence,
                               Error *error);
MUST_USE bool presence_load(FleetServices *services, const Instance *instance, Presence *presence,
                            Error *error);
/* A presence outlives its supervisor and its disk, so it counts only once it has echoed the request. */
static inline bool presence_is_silent(const Presence *presence, Millis request) {
    return presence->present && request && presence->answers != request;
}

MUST_USE bool census_take(FleetServices *services, Census *census, Error *error);
/* Reads the presences again, for the instances already listed. `own` is this one's, or NULL. */
MUST_USE bool census_refresh(FleetServices *services, Census *census, const Presence *own, Error *error);
const Presence *census_presence(const Census *census, const Instance *instance);
bool census_outdated(const Census *census, const Instance *instance);
bool census_pinned(const Census *census, const Instance *instance);
/* It is outdated, and will take a turn by itself. */
bool census_awaits_turn(const Census *census, const Instance *instance);
/* Where the runners are registered, for an instance that has yet to see its own. Or "". */
const char *census_registration(const Census *census);
/* Instances that have a job, or might: one without a supervisor is unknown, not idle. */
size_t census_busy(const Census *census);
void census_clear(Census *census);
