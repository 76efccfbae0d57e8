/* The coordinator's other duty, as launchpad-recover.service: it claims the locks of the Terraform that runs
 * here, rescues errored states, and repairs the states that the [state] sections cover. */
#pragma once

#include "recovery/proof.h"
#include "recovery/recovery.h"
#include "rollout/record.h"

/* Until no engine runs here and nothing is left to try. */
void lock_recovery_run(FleetServices *services);

/* Words the evidence if that boot of that instance of this fleet has ended. */
bool fleet_boot_ended(FleetServices *services, const json_t *machine, Proof *proof);
/* This machine, with the cloud and the store to ask about the others. */
LivenessCheck fleet_liveness(FleetServices *services);

/* The same for lock recovery. Every instance runs it, and a large fleet cannot afford a listing by each. */
typedef struct {
    FleetServices *services;
    bool may_list;
    size_t size; /* of the fleet, once it has been listed */
} Lookout;

LivenessCheck lookout_liveness(Lookout *lookout);

/* locks.c. The locks that are held now, as `locks --json` lists them. */
/* Takes `state` and `liveness`. */
MUST_USE bool locks_add(State *state, LivenessCheck liveness, json_t *locks, Error *error);
MUST_USE bool locks_add_configured(FleetServices *services, json_t *locks, Error *error);
bool locks_have(const json_t *locks, const char *state);
