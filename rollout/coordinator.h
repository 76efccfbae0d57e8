/* Takes this instance through a rollout: look, decide, act. It touches the world only through Site and Host.
 */
#pragma once

#include "rollout/decide.h"

typedef struct {
    Site *site;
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
} Coordinator;

typedef struct {
    const Row *row;
    Millis pause; /* before the next step, unless something changes sooner */
} Step;

void coordinator_init(Coordinator *coordinator, Site *site, Host *host);
Step coordinator_step(Coordinator *coordinator);
/* Until there is nothing left to do. */
void coordinator_run(Coordinator *coordinator);
void coordinator_clear(Coordinator *coordinator);

MUST_USE bool coordinator_act(Coordinator *coordinator, const Decision *decision, Error *error);
MUST_USE bool coordinator_act_on_spare(Coordinator *coordinator, const Decision *decision, Error *error);
