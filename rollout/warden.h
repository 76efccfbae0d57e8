/* The coordinator's other duty, as launchpad-recover.service: it claims the locks of the Terraform that runs
 * here, rescues errored states, and mends the states that the [state] sections cover. */
#pragma once

#include "recovery/claim.h"
#include "rollout/record.h"

/* Until no engine runs here and nothing is left to try. */
void warden_run(Site *site);

/* Words the evidence if that boot of that instance of this fleet has ended. */
bool fleet_boot_ended(Site *site, const json_t *machine, Proof *proof);
/* This machine, with the cloud and the store to ask about the others. */
Witness fleet_witness(Site *site);

/* The same for the warden. Every instance's sees each lock, and a large fleet cannot afford a listing by
 * each. */
typedef struct {
    Site *site;
    bool may_list;
    size_t size; /* of the fleet, once it has been listed */
} Lookout;

Witness lookout_witness(Lookout *lookout);
