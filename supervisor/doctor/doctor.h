/* Checks a fleet's set-up. Each finding is {check, level, instance, text, fix}, with a fix unless ok. */
#pragma once

#include "base/systemd.h"
#include "providers/services.h"

#define DOCTOR_FORMAT 1

typedef enum {
    LEVEL_OK,
    LEVEL_WARNING,
    LEVEL_PROBLEM,
} Level;

typedef struct {
    FleetServices *services;
    bool fix;
    Systemd *systemd;
    Millis idle_for; /* how long the supervisor has seen this instance idle; -1 if no supervisor answers */

    json_t *findings;
    const char *instance; /* what the next findings are about, or NULL for the fleet */
    FleetView view;
} Doctor;

/* With the fleet's own credentials and storage, and on an instance that machine too. */
json_t *doctor_report(Doctor *doctor);
/* With the cloud's API alone: each instance, or only `instance`, examines itself. */
json_t *doctor_report_outside(Doctor *doctor, const char *instance, Error *error);

/* For the checks. */
void doctor_find(Doctor *doctor, const char *check, Level level, const char *format, ...) PRINTF(4, 5);
/* Adds the fix to the latest finding. */
void doctor_advise(Doctor *doctor, const char *format, ...) PRINTF(2, 3);
MUST_USE bool doctor_check_fleet(Doctor *doctor, Error *error);
void doctor_check_machine(Doctor *doctor);
void doctor_suspect_protection(Doctor *doctor, const Instance *instance);
/* Takes the remarks' items. */
void doctor_remark(Doctor *doctor, Remarks *remarks);
json_t *doctor_conclude(Doctor *doctor);
