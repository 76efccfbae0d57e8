/* Keeps this instance's intake as the record says, and takes the rollout's steps. */
#include "supervisor/app_parent.h"

#include "base/log.h"
#include "build_info.h"

typedef struct {
    AppThreads *threads;
    json_t *published;
    bool reads;
    Millis skew, heard_at, looked_at, closed_at;
    Error trouble, said;
} RolloutLoop;

static AppStatus read_status(AppThreads *threads) {
    pthread_mutex_lock(&threads->lock);
    AppStatus status = threads->status;
    pthread_mutex_unlock(&threads->lock);
    return status;
}

static void order(AppThreads *threads, AppIntake intake, const char *round, bool has_store) {
    pthread_mutex_lock(&threads->lock);
    threads->status.intake = intake;
    threads->status.has_store |= has_store;
    SET_TEXT(threads->status.round, "%s", text_or(round, ""));
    pthread_mutex_unlock(&threads->lock);
}

/* On change, and at each look while closed, since that word has to be fresh. */
static bool publish(RolloutLoop *loop, Error *error) {
    AppThreads *threads = loop->threads;
    AppStatus status = read_status(threads);
    bool closed =
        loop->reads && status.intake == INTAKE_CLOSED && text_equal(status.closed_for, status.round);
    AUTO_JSON json_t *presence =
        json_pack("{si ss sI sb sI}", "format", APP_FORMAT, "version", LAUNCHPAD_VERSION, "jobs",
                  (json_int_t)status.jobs, "listening", status.listening, "quiet_period_ms",
                  (json_int_t)threads->settings.quiet_period);
    json_put_text(presence, "job_url", text_or(status.job_url, NULL));
    json_put_text(presence, "closed_for", closed ? status.round : NULL);
    json_put_time(presence, "at", closed ? wall_now() + loop->skew : 0);
    if (json_equal(presence, loop->published))
        return true;
    AUTO_FREE char *key = app_presence_key(threads->foundry->platform.instance), *text = json_line(presence);
    json_decref(TAKE(loop->published));
    loop->reads = false; /* so that it vouches at most once for each reading */
    if (!threads->store->put(threads->store, key, text, NULL, error))
        return false;
    loop->published = TAKE(presence);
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
static bool give_up_if_late(AppThreads *threads, AppRecord *record, Error *error) {
    if (record->phase != APP_DRAINING || json_at(record->document, "pause") ||
        record->now - json_time(record->document, "since") <= threads->settings.drain_timeout)
        return false;
    error_prefix(error, "nothing was deployed");
    fail(record, error->text);
    return app_record_save(threads->store, record, error);
}

/* The record goes first, and only its writer sends the request, once. */
static bool deploy(RolloutLoop *loop, AppView *view, Error *error) {
    AppThreads *threads = loop->threads;
    AppRecord *record = &view->record;
    AUTO_JSON json_t *current =
        foundry_get(threads->foundry, error, "/v3/apps/%s/droplets/current", threads->foundry->app);
    if (!current)
        return give_up_if_late(threads, record, error);
    if (!text_equal(json_text(current, "guid"), json_text(record->document, "request.replaces"))) {
        fail(record, "nothing was deployed, since someone else has changed the app's droplet meanwhile");
        return app_record_save(threads->store, record, error);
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
                                       threads->foundry->app, "metadata", "labels", ROUND_LABEL, round);
    if (!app_record_save(threads->store, record, error))
        return false;
    bool timely =
        monotonic_now() - loop->looked_at < threads->settings.quiet_period / 4 ||
        FAIL(error, ERROR_UNAVAILABLE, "the instances' reports that they are drained are too old to act on");
    AUTO_JSON json_t *made =
        timely ? foundry_call(threads->foundry, "POST", "/v3/deployments", body, error) : NULL;
    Error second;
    if (made || error->kind == ERROR_UNKNOWN || !app_record_load(threads->store, record, &second) ||
        record->phase != APP_DEPLOYING || !text_equal(json_text(record->document, "round"), round))
        return made != NULL;
    json_object_del(record->document, "old");
    if (error->kind == ERROR_UNAVAILABLE)
        app_record_enter(record, APP_DRAINING, "retrying", error->text);
    else
        fail(record, error->text);
    if (!app_record_save(threads->store, record, &second))
        *error = second;
    return false;
}

static bool cancel(Foundry *foundry, const AppView *view, Error *error) {
    AUTO_FREE char *path =
        xasprintf("/v3/deployments/%s/actions/cancel", json_text(view->record.document, "deployment"));
    AUTO_JSON json_t *reply = foundry_call(foundry, "POST", path, NULL, error);
    return reply != NULL;
}

static bool take_step(RolloutLoop *loop, AppView *view, const AppDecision *next, Error *error) {
    AppRecord *record = &view->record;
    switch (next->step) {
    case STEP_WAIT:
        return true;
    case STEP_DEPLOY:
        return deploy(loop, view, error);
    case STEP_CANCEL:
        return cancel(loop->threads->foundry, view, error);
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
    return app_record_save(loop->threads->store, record, error);
}

/* The platform ends a deployment before its signal reaches the instances that it has given up. */
static bool may_be_doomed(RolloutLoop *loop) {
    Foundry *foundry = loop->threads->foundry;
    bool lately = monotonic_now() - loop->closed_at < loop->threads->settings.quiet_period;
    Error ignored;
    AUTO_JSON json_t *active = app_active_deployments(foundry, &ignored);
    AUTO_JSON json_t *instances = active ? foundry_instances(foundry, foundry->app, &ignored) : NULL;
    JSON_EACH (each, instances)
        if (text_equal(json_text(each, "id"), foundry->platform.instance))
            return lately && json_array_size(active);
    return instances || lately;
}

static void follow(RolloutLoop *loop, const AppRecord *record) {
    AppThreads *threads = loop->threads;
    Foundry *foundry = threads->foundry;
    bool closes = app_closes(record, foundry->platform.instance, json_text(foundry->own, "process_id"));
    if (closes)
        loop->closed_at = monotonic_now();
    else if (read_status(threads).intake == INTAKE_CLOSED && may_be_doomed(loop))
        return;
    order(threads, closes ? INTAKE_CLOSED : INTAKE_OPEN, closes ? json_text(record->document, "round") : NULL,
          true);
}

static bool make_round(RolloutLoop *loop, Error *error) {
    AppThreads *threads = loop->threads;
    Foundry *foundry = threads->foundry;
    AUTO(app_view_clear) AppView view = {0};
    /* The presence first: a peer that cancels a deployment counts a new instance without one as idle. */
    if (!publish(loop, error))
        return false;
    loop->looked_at = monotonic_now();
    if (!(loop->reads = app_record_load(threads->store, &view.record, error)))
        return false;
    loop->heard_at = monotonic_now();
    loop->skew = view.record.now - wall_now();
    follow(loop, &view.record);
    if (view.record.phase == APP_IDLE)
        return true;
    if (!app_view_take(foundry, threads->store, &view, error))
        return give_up_if_late(threads, &view.record, error);
    AppDecision next = app_decide(&view, &threads->settings);
    Error news = {0};
    SET_TEXT(news.text, "%s", next.reason.text);
    log_trouble(&loop->said, "rollout", &news);
    return take_step(loop, &view, &next, error) || error->kind == ERROR_CONFLICT;
}

/* By now no peer trusts our word that we are closed, and whatever one sent on that word has arrived. */
static void ride_out_outage(RolloutLoop *loop) {
    AppThreads *threads = loop->threads;
    if (read_status(threads).intake == INTAKE_OPEN ||
        monotonic_now() - loop->heard_at < threads->settings.quiet_period)
        return;
    Error ignored;
    AUTO_JSON json_t *active = app_active_deployments(threads->foundry, &ignored);
    if (!active || json_array_size(active))
        return;
    say("the store does not work, and the app is not being deployed, so this instance takes jobs");
    order(threads, INTAKE_OPEN, NULL, false);
}

void *app_rollout_loop_main(void *threads) {
    RolloutLoop loop = {threads, .heard_at = monotonic_now()};
    for (;; sleep_for(loop.threads->settings.poll_interval)) {
        Error error;
        bool ok = make_round(&loop, &error);
        log_trouble(&loop.trouble, "rollout-failed", ok ? NULL : &error);
        if (!ok)
            ride_out_outage(&loop);
    }
}
