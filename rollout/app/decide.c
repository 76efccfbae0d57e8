/* What an app's rollout does next. */
#include "rollout/app/app.h"

bool app_closes(const AppRecord *record, const char *instance, const char *process) {
    switch (record->phase) {
    case APP_HELD: /* a replacement must become ready, or the change that it is held for would fail */
        return json_lists(json_at(record->document, "held"), instance);
    case APP_DRAINING:
        return !json_at(record->document, "pause");
    case APP_DEPLOYING:
        return !process || json_lists(json_at(record->document, "old"), process);
    case APP_WITHDRAWING:
        return true;
    default:
        return false;
    }
}

static PRINTF(2, 3) AppDecision decision(AppStep step, const char *format, ...) {
    AppDecision made = {step};
    SET_FORMATTED(made.reason.text, format);
    text_defuse(made.reason.text);
    return made;
}

static bool is_old(const AppView *view, const json_t *instance) {
    return json_lists(json_at(view->record.document, "old"), json_text(instance, "process"));
}

/* An instance that has lost its store reopens after the quiet period, so its report lasts half of that. */
static bool is_drained(const AppView *view, const json_t *instance, const AppSettings *settings) {
    const json_t *presence = json_at(instance, "presence");
    Millis lasts = MIN(settings->quiet_period, json_int(presence, "quiet_period_ms")) / 2;
    if (foundry_instance_is_dead(instance))
        return true;
    /* A new one publishes before it reads the record, and takes no job until it has done both. */
    if (view->record.phase == APP_WITHDRAWING &&
        (is_old(view, instance) || (!presence && !text_equal(json_text(instance, "state"), "DOWN"))))
        return true;
    return text_equal(json_text(presence, "closed_for"), json_text(view->record.document, "round")) &&
           view->record.now - json_time(presence, "at") <= lasts;
}

static AppDecision await_drain(const AppView *view, const AppSettings *settings) {
    AppDecision waiting = {.drained = true};
    JSON_EACH (each, view->instances) {
        const char *id = text_or(json_text(each, "id"), "");
        bool exempt = view->record.phase == APP_HELD && !app_closes(&view->record, id, NULL);
        if (exempt || is_drained(view, each, settings))
            continue;
        if (!json_text(each, "id")) {
            waiting = decision(STEP_WAIT, "waiting for an instance that is down, and may still have a job");
            SET_TEXT(waiting.reason.remedy,
                     "see 'cf app'. If this lasts during a deployment, run: cf cancel-deployment");
            continue;
        }
        size_t jobs = (size_t)json_int(each, "presence.jobs");
        if (jobs) {
            waiting =
                decision(STEP_WAIT, "waiting for %zu job%s to end on instance %s", jobs, plural(jobs), id);
            READ_TEXT(waiting.reason.job_url, each, "presence.job_url");
            SET_TEXT(waiting.reason.remedy, "let the job end, or cancel it");
            return waiting;
        }
        waiting = decision(STEP_WAIT, "waiting for instance %s to %s", id,
                           json_at(each, "presence") ? "stop taking jobs"
                                                     : "report, which needs launchpadd as its start command");
    }
    return waiting;
}

static Millis age(const AppView *view) {
    return view->record.now - json_time(view->record.document, "since");
}

static AppDecision decide_held(const AppView *view, const AppSettings *settings) {
    bool left = false;
    JSON_EACH (each, view->instances)
        left |= app_closes(&view->record, json_text(each, "id"), NULL) ||
                text_equal(json_text(each, "state"), "DOWN");
    if (!left && !view->contested)
        return decision(STEP_FINISH, "the drained instances have been replaced");
    /* No timer ends it: nothing tells whether the change that it waits for is still to come. */
    AppDecision next = await_drain(view, settings);
    if (next.drained) {
        SET_TEXT(next.reason.text, "no job is left, and no new one is taken");
        SET_TEXT(next.reason.remedy, "make the change, or reopen with: launchpadctl drain --undo --app GUID");
    }
    next.reason.needs_person = age(view) > settings->drain_timeout;
    return next;
}

static AppDecision decide_draining(const AppView *view, const AppSettings *settings) {
    if (json_at(view->record.document, "pause"))
        return decision(STEP_WAIT, "rollouts are paused");
    /* Its instances would stay closed for our sake, and so never become ready. */
    if (view->contested)
        return decision(STEP_FAIL, "nothing was deployed, since someone else has begun a deployment");
    AppDecision next = await_drain(view, settings);
    if (next.drained)
        return decision(STEP_DEPLOY, "every instance is drained");
    if (age(view) > settings->drain_timeout)
        return decision(STEP_FAIL, "nothing was deployed: after %s, it was still %s",
                        duration_text(settings->drain_timeout).text, next.reason.text);
    return next;
}

static AppDecision decide_deploying(const AppView *view, const AppSettings *settings) {
    if (text_equal(json_text(view->deployment, "status.reason"), "CANCELING"))
        return decision(STEP_WAIT, "the deployment is being cancelled");
    JSON_EACH (each, view->instances)
        if (!is_old(view, each) && text_equal(json_text(each, "state"), "CRASHED"))
            return decision(STEP_WITHDRAW, "an instance of the new droplet crashed");
    /* They are replaced one at a time. */
    Millis allowed =
        settings->health_timeout * MIN(MAX(json_int(view->record.document, "instances"), 1), 1000);
    if (age(view) > allowed)
        return decision(STEP_WITHDRAW, "the new droplet was not healthy within %s",
                        duration_text(allowed).text);
    return decision(STEP_WAIT, "waiting for the new instances to prove healthy");
}

static AppDecision decide_deployed(const AppView *view, const AppSettings *settings) {
    const json_t *document = view->record.document;
    const char *outcome = text_or(json_text(view->deployment, "status.reason"), "for no stated reason");
    if (!view->deployment)
        return age(view) > settings->quiet_period
                   ? decision(STEP_FAIL, "Cloud Foundry shows no deployment for the request")
                   : decision(STEP_WAIT, "waiting for Cloud Foundry to show the deployment");
    if (text_equal(json_text(view->deployment, "status.value"), "FINALIZED")) {
        if (text_equal(outcome, "DEPLOYED"))
            return decision(STEP_FINISH, "droplet %s is deployed",
                            text_or(json_text(document, "request.droplet"), "?"));
        return json_text(document, "cause") && text_equal(outcome, "CANCELED")
                   ? decision(STEP_FAIL, "%s, so the old one serves again", json_text(document, "cause"))
                   : decision(STEP_FAIL, "the deployment ended as %s", outcome);
    }
    if (!json_text(document, "deployment"))
        return decision(STEP_NOTE_DEPLOYMENT, "the deployment has begun");
    if (view->record.phase == APP_DEPLOYING)
        return decide_deploying(view, settings);
    if (text_equal(outcome, "CANCELING"))
        return decision(STEP_WAIT, "the deployment is being cancelled");
    AppDecision next = await_drain(view, settings);
    next.reason.needs_person = age(view) > settings->drain_timeout;
    return next.drained ? decision(STEP_CANCEL, "cancelling the deployment") : next;
}

AppDecision app_decide(const AppView *view, const AppSettings *settings) {
    switch (view->record.phase) {
    case APP_IDLE:
        return decision(STEP_WAIT, "no rollout is under way");
    case APP_HELD:
        return decide_held(view, settings);
    case APP_DRAINING:
        return decide_draining(view, settings);
    default:
        return decide_deployed(view, settings);
    }
}
