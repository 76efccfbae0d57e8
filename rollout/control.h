/* What operators and applies do to the fleet record. The supervisor serves these over its socket, and
 * launchpadctl runs them itself when there is no supervisor. */
#pragma once

#include "rollout/presence.h"
#include "rollout/record.h"
#include "run/folder.h"

typedef struct {
    FleetServices *services;
    Census census; /* kept for a while: listing the fleet draws on the budget that a rollout needs */
    Millis census_at;
    char census_version[STORE_VERSION_SIZE];
    bool at_rest; /* by the record that was last polled, which had this version */
    char polled_version[STORE_VERSION_SIZE];
} Control;

/* `request` has an "op": status, history, rollout, pause or resume. `by` says who asks. */
json_t *control_serve(Control *control, const json_t *request, const char *by, Error *error);
void control_note_record(Control *control, const Record *record);
void control_clear(Control *control);

/* Tells the record how this machine's applies that manage the fleet are going. */
MUST_USE bool control_report_runs(FleetServices *services, bool *news, Error *error);
/* For an instance that finds itself outdated with no rollout under way. `cause` is set if a setting of the
 * operator's, and not the model, makes it so. */
MUST_USE bool control_report_drift(FleetServices *services, const Record *record, const char *cause,
                                   Error *error);
/* Enters a lasting wait for a person in the history, from where it is announced. */
MUST_USE bool control_report_wait(FleetServices *services, const Record *record, const Presence *presence,
                                  bool busy, Error *error);

/* force.c */
/* Upgrades and reimages another instance on an operator's word, holding the turn for it meanwhile. */
MUST_USE bool force_reimage(FleetServices *services, const char *instance, const char *by, Error *error);
/* The same with the cloud's API alone, so with no turn and no drain. */
MUST_USE bool force_reimage_blindly(FleetServices *services, const char *instance, Error *error);
