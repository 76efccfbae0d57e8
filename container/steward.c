/* Keeps this instance's intake as the record says, and takes the rollout's steps. */
#include "container/parent.h"

#include "base/log.h"
#include "build_info.h"

typedef struct {
    Household *household;
    json_t *published;
    bool reads;
    Millis skew, heard_at, looked_at, closed_at;
    Error trouble, said;
} Steward;

static Board read_board(Household *household) {
    pthread_mutex_lock(&household->lock);
    Board board = household->board;
    pthread_mutex_unlock(&household->lock);
    return board;
}

static void order(Household *household, AppIntake intake, const char *round, bool has_store) {
    pthread_mutex_lock(&household->lock);
    household->board.intake = intake;
    household->board.has_store |= has_store;
    SET_TEXT(household->board.round, "%s", text_or(round, ""));
    pthread_mutex_unlock(&household->lock);
}

/* On change, and at each look while closed, since that word has to be fresh. */
static bool publish(Steward *steward, Error *error) {
    Household *household = steward->household;
    Board board = read_board(household);
    bool closed =
        steward->reads && board.intake == INTAKE_CLOSED && text_equal(board.closed_for, board.round);
    AUTO_JSON json_t *presence =
        json_pack("{si ss sI sb sI}", "format", APP_FORMAT, "version", LAUNCHPAD_VERSION, "jobs",
                  (json_int_t)board.jobs, "listening", board.listening, "quiet_period_ms",
                  (json_int_t)household->settings.quiet_period);
    json_put_text(presence, "job_url", text_or(board.job_url, NULL));
    json_put_text(presence, "closed_for", closed ? board.round : NULL);
    json_put_time(presence, "at", closed ? wall_now() + steward->skew : 0);
    if (json_equal(presence, steward->published))
        return true;
    AUTO_FREE char *key = app_presence_key(household->foundry->platform.instance),
                   *text = json_line(presence);
    json_decref(TAKE(steward->published));
    steward->reads = false; /* so that it vouches at most once for each reading */
    if (!household->store->put(household->store, key, text, NULL, error))
        return false;
    steward->published = TAKE(presence);
    return true;
}

static void fail(AppRecord *record, const char *reason) {
    json_t *failure = json_object();
    json_put_time(failure, "at", record->now);
    json_put_text(failure, "reason", reason);
    json_put_text(failure, "droplet",
                  json_text(record->document, "deployment") ? json_text(record->document, "request.droplet")
                                                            : NULL);
    json_object_set_new(record->document, "failure", failure);
    app_record_enter(record, APP_IDLE, "halted", reason);
}

/* An API that stays down must not keep intake closed for ever. Nothing has been sent yet. */
static bool give_up_if_late(Household *household, AppRecord *record, Error *error) {
    if (record->phase != APP_DRAINING || json_at(record->document, "pause") ||
        record->now - json_time(record->document, "since") <= household->settings.drain_timeout)
        return false;
    error_prefix(error, "nothing was deployed");
    fail(record, error->text);
    return app_record_save(household->store, record, error);
}

/* The record goes first, and only its writer sends the request, once. */
static bool deploy(Steward *steward, AppView *view, Error *error) {
    Household *household = steward->household;
    AppRecord *record = &view->record;
    AUTO_JSON json_t *current =
        foundry_get(household->foundry, error, "/v3/apps/%s/droplets/current", household->foundry->app);
    if (!current)
        return give_up_if_late(household, record, error);
    if (!text_equal(json_text(current, "guid"), json_text(record->document, "request.replaces"))) {
        fail(record, "nothing was deployed, since someone else has changed the app's droplet meanwhile");
        return app_record_save(household->store, record, error);
    }
    json_t *old = json_array();
    JSON_EACH (each, view->instances)
        if (!json_lists(old, json_text(each, "process")))
            json_array_append(old, json_at(each, "process"));
    json_object_set_new(record->document, "old", old);
    json_put_int(record->document, "instances", (int64_t)json_array_size(view->instances));
    app_record_enter(record, APP_DEPLOYING, "deploying", json_text(record->document, "request.droplet"));
    AUTO_FREE char *round = xstrdup(json_text(record->document, "round"));
    AUTO_JSON json_t *body = json_pack("{s{ss} ss s{s{s{ss}}} s{s{ss}}}", "droplet", "guid",
                                       text_or(json_text(record->document, "request.droplet"), ""),
                                       "strategy", "rolling", "relationships", "app", "data", "guid",
                                       household->foundry->app, "metadata", "labels", ROUND_LABEL, round);
    if (!app_record_save(household->store, record, error))
        return false;
    bool timely =
        monotonic_now() - steward->looked_at < household->settings.quiet_period / 4 ||
        FAIL(error, ERROR_UNAVAILABLE, "the instances' word that they are drained has grown too old");
    AUTO_JSON json_t *made =
        timely ? foundry_call(household->foundry, "POST", "/v3/deployments", body, error) : NULL;
    Error second;
    if (made || error->kind == ERROR_UNKNOWN || !app_record_load(household->store, record, &second) ||
        record->phase != APP_DEPLOYING || !text_equal(json_text(record->document, "round"), round))
        return made != NULL;
    json_object_del(record->document, "old");
    if (error->kind == ERROR_UNAVAILABLE)
        app_record_enter(record, APP_DRAINING, "retrying", error->text);
    else
        fail(record, error->text);
    if (!app_record_save(household->store, record, &second))
        *error = second;
    return false;
}

static bool cancel(Foundry *foundry, const AppView *view, Error *error) {
    AUTO_FREE char *path =
        xasprintf("/v3/deployments/%s/actions/cancel", json_text(view->record.document, "deployment"));
    AUTO_JSON json_t *reply = foundry_call(foundry, "POST", path, NULL, error);
    return reply != NULL;
}

static bool take_step(Steward *steward, AppView *view, const AppDecision *next, Error *error) {
    AppRecord *record = &view->record;
    switch (next->step) {
    case STEP_WAIT:
        return true;
    case STEP_DEPLOY:
        return deploy(steward, view, error);
    case STEP_CANCEL:
        return cancel(steward->household->foundry, view, error);
    case STEP_NOTE_DEPLOYMENT:
        json_put_text(record->document, "deployment", json_text(view->deployment, "guid"));
        break;
    case STEP_WITHDRAW:
        json_put_text(record->document, "cause", next->reason.text);
        app_record_enter(record, APP_WITHDRAWING, "withdrawing", next->reason.text);
        break;
    case STEP_FINISH:
        app_record_enter(record, APP_IDLE, "finished", next->reason.text);
        break;
    case STEP_FAIL:
        fail(record, next->reason.text);
        break;
    }
    return app_record_save(steward->household->store, record, error);
}

/* The platform ends a deployment before its signal reaches the instances that it has given up. */
static bool may_be_doomed(Steward *steward) {
    Foundry *foundry = steward->household->foundry;
    bool lately = monotonic_now() - steward->closed_at < steward->household->settings.quiet_period;
    Error ignored;
    AUTO_JSON json_t *active = app_active_deployments(foundry, &ignored);
    AUTO_JSON json_t *instances = active ? foundry_instances(foundry, foundry->app, &ignored) : NULL;
    JSON_EACH (each, instances)
        if (text_equal(json_text(each, "id"), foundry->platform.instance))
            return lately && json_array_size(active);
    return instances || lately;
}

static void follow(Steward *steward, const AppRecord *record) {
    Household *household = steward->household;
    Foundry *foundry = household->foundry;
    bool closes = app_closes(record, foundry->platform.instance, json_text(foundry->own, "process_id"));
    if (closes)
        steward->closed_at = monotonic_now();
    else if (read_board(household).intake == INTAKE_CLOSED && may_be_doomed(steward))
        return;
    order(household, closes ? INTAKE_CLOSED : INTAKE_OPEN,
          closes ? json_text(record->document, "round") : NULL, true);
}

static bool make_round(Steward *steward, Error *error) {
    Household *household = steward->household;
    Foundry *foundry = household->foundry;
    AUTO(app_view_clear) AppView view = {0};
    /* The presence first: to cancel a deployment, a peer takes a new instance with none for one with no job.
     */
    if (!publish(steward, error))
        return false;
    steward->looked_at = monotonic_now();
    if (!(steward->reads = app_record_load(household->store, &view.record, error)))
        return false;
    steward->heard_at = monotonic_now();
    steward->skew = view.record.now - wall_now();
    follow(steward, &view.record);
    if (view.record.phase == APP_IDLE)
        return true;
    if (!app_view_take(foundry, household->store, &view, error))
        return give_up_if_late(household, &view.record, error);
    AppDecision next = app_decide(&view, &household->settings);
    Error news = {0};
    SET_TEXT(news.text, "%s", next.reason.text);
    log_trouble(&steward->said, "rollout", &news);
    return take_step(steward, &view, &next, error) || error->kind == ERROR_CONFLICT;
}

/* By now no peer trusts our word that we are closed, and whatever one sent on that word has arrived. */
static void ride_out_outage(Steward *steward) {
    Household *household = steward->household;
    if (read_board(household).intake == INTAKE_OPEN ||
        monotonic_now() - steward->heard_at < household->settings.quiet_period)
        return;
    Error ignored;
    AUTO_JSON json_t *active = app_active_deployments(household->foundry, &ignored);
    if (!active || json_array_size(active))
        return;
    say("the store does not work, and the app is not being deployed, so this instance takes jobs");
    order(household, INTAKE_OPEN, NULL, false);
}

void *steward_main(void *household) {
    Steward steward = {household, .heard_at = monotonic_now()};
    for (;; sleep_for(steward.household->settings.poll_interval)) {
        Error error;
        bool ok = make_round(&steward, &error);
        log_trouble(&steward.trouble, "rollout-failed", ok ? NULL : &error);
        if (!ok)
            ride_out_outage(&steward);
    }
}
