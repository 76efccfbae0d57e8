/* The rollout of a runner manager's app. A rolling deployment stops instances whether they are busy or not,
 * so all of them are drained before it is made, and again before it is cancelled. Any instance may take any
 * step.
 *
 * The record is {phase, round, since, request, held, old, instances, deployment, cause, pause, failure,
 * history}. Whenever intake must close, `round` gets a new value, so that nothing said of an earlier closing
 * counts. */
#pragma once

#include "providers/cloudfoundry/foundry.h"
#include "rollout/history.h"
#include "rollout/presence.h"

#define APP_FORMAT 1
/* On a deployment: the round that made it. */
#define ROUND_LABEL "launchpad-round"

typedef enum {
    APP_IDLE,
    APP_HELD, /* drained for someone else's change */
    APP_DRAINING,
    APP_DEPLOYING,
    APP_WITHDRAWING,
} AppPhase;

typedef struct {
    json_t *document;
    char version[STORE_VERSION_SIZE];
    Millis now; /* by the store's clock */
    AppPhase phase;
} AppRecord;

typedef struct {
    Millis poll_interval, drain_timeout, health_timeout;
    Millis
        quiet_period; /* for how long a request may be on its way, and a closed instance without its store */
} AppSettings;

typedef struct {
    AppRecord record;
    json_t *instances;  /* foundry_instances', each with its "presence" if it has one */
    json_t *deployment; /* the record's, or NULL */
    bool contested;     /* another deployment is active */
} AppView;

typedef enum {
    STEP_WAIT,
    STEP_DEPLOY,
    STEP_NOTE_DEPLOYMENT,
    STEP_WITHDRAW,
    STEP_CANCEL,
    STEP_FINISH,
    STEP_FAIL,
} AppStep;

typedef struct {
    AppStep step;
    Reason reason;
    bool drained;
} AppDecision;

/* record.c */
MUST_USE bool app_settings_read(AppSettings *settings, Error *error);
MUST_USE bool app_record_load(Store *store, AppRecord *record, Error *error);
MUST_USE bool app_record_parse(const Stored *stored, AppRecord *record, Error *error);
/* Only over the version that was loaded. */
MUST_USE bool app_record_save(Store *store, const AppRecord *record, Error *error);
/* Logs the event, too. */
void app_record_enter(AppRecord *record, AppPhase phase, const char *event, const char *detail);
void app_record_new_round(AppRecord *record);
void app_record_clear(AppRecord *record);
char *app_presence_key(const char *instance);

/* view.c. The record must be loaded first: a step is written only over that version. */
MUST_USE bool app_view_take(Foundry *foundry, Store *store, AppView *view, Error *error);
json_t *app_active_deployments(Foundry *foundry, Error *error);
void app_view_clear(AppView *view);

/* decide.c. Both are pure. */
bool app_closes(const AppRecord *record, const char *instance, const char *process);
AppDecision app_decide(const AppView *view, const AppSettings *settings);

/* report.c */
json_t *app_report(const AppView *view, const AppSettings *settings);
void app_examine(Foundry *foundry, Remarks *remarks);

/* requests.c */
json_t *app_serve(Foundry *foundry, const json_t *request, const char *by, Error *error);
