/* Takes this instance through a rollout: look, decide, act. It acts only through FleetServices and Host. */
#pragma once

#include "rollout/host.h"
#include "rollout/listing.h"
#include "rollout/rules/decide.h"

typedef struct {
    FleetServices *services;
    Host *host;
    Observation seen;
    Millis next_census, seen_request, seen_spare;
    size_t fleet_size;
    List changing; /* the instances that the cloud was changing, as of listed_at */
    Millis listed_at;
    bool spoke_of_fleet;
    const Row *row; /* of the last step */
    Millis row_since;
    Marker marker; /* the last one seen, in the phase that began at marker_phase */
    Millis marker_phase;
    char *resize_handle;
    Millis started_at;
    bool shares_listing, needs_own_listing;
    Listing listing;
    uint64_t bearing; /* of the record that it has */
    Millis facts_at;  /* when it began to gather those that it has */
    bool lost_race;   /* for the record, in the last step, so those facts may serve again */
} Coordinator;

typedef struct {
    const Row *row;
    Millis pause; /* before the next step, unless something changes sooner */
} Step;

void coordinator_init(Coordinator *coordinator, FleetServices *services, Host *host);
Step coordinator_step(Coordinator *coordinator);
/* Until there is nothing left to do. */
void coordinator_run(Coordinator *coordinator);
void coordinator_clear(Coordinator *coordinator);

/* facts.c */
MUST_USE bool gather_fact(Coordinator *coordinator, Fact fact, Error *error);
void forget_facts(Observation *seen);
/* Changes with whatever in the record bears on this instance's own turn, and not with its peers' turns. */
uint64_t bearing_of(const Record *record, const char *self);

/* pace.c */
Millis pace_length(const Coordinator *coordinator, Pace pace);
/* The same, for the wait that follows a step. */
Millis pace_pause(const Coordinator *coordinator, Pace pace);
Millis pace_after_lost_turn(const Coordinator *coordinator);
Millis pace_next_census(const Coordinator *coordinator);

/* actions.c and spare_actions.c */
MUST_USE bool coordinator_act(Coordinator *coordinator, const Decision *decision, Error *error);
MUST_USE bool coordinator_act_on_spare(Coordinator *coordinator, const Decision *decision, Error *error);

/* leave.c. What the removal of Launchpad from an instance must see to, once its units have stopped. */
/* Sees a request that is out to its end, opens intake and gives the turn back. */
MUST_USE bool leave_rollout(FleetServices *services, Host *host, Error *error);
/* Stays until the jobs and runs have ended, then reports them and lifts the protection. */
MUST_USE bool leave_when_idle(FleetServices *services, Host *host, Error *error);
