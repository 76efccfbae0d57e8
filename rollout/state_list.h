/* The states that the fleet's runs have touched, in the fleet's store. The supervisor sends no credentials to
 * an address that a job chose, so it never looks at them. It knows only what runs and recoveries tell it, and
 * which applies were under way on a machine that has died. Nothing but reports depends on this list. */
#pragma once

#include "rollout/presence.h"
#include "run/folder.h"

/* A number that changes whenever the runs have something new to tell, and is 0 if none has touched a state.
 */
uint64_t state_list_digest(const Runs *runs);
MUST_USE bool state_list_note_runs(FleetServices *services, const Runs *runs, Error *error);
/* `news` has "state", "trouble" and "kept". */
MUST_USE bool state_list_note(FleetServices *services, const json_t *news, Error *error);
/* Each has "state", "since", "trouble", "kept" and "job_url". */
json_t *state_list_report(FleetServices *services, const Census *census, Error *error);
json_t *state_list_load(FleetServices *services, Error *error);
/* Adds that as "states" to the report of `status`, with an alert for each one in trouble. `list` and
 * `trouble` are from state_list_load. */
void state_list_add_to_status(FleetServices *services, const json_t *list, const Error *trouble,
                              const Census *census, json_t *report);
