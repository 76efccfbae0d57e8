/* The operator's commands for an app. They only write the record: its instances do the rest. */
#include "container/app.h"

#define TRIES 10

typedef struct {
    Foundry *foundry;
    Store *store;
    const json_t *request;
    const char *by;
    AppView view;
    char current[64];
    char droplet[64]; /* what a rollout deploys, if anything */
} Errand;

static json_t *note(const Errand *errand) {
    json_t *made = json_object();
    char reason[300];
    READ_TEXT(reason, errand->request, "reason");
    json_put_time(made, "at", errand->view.record.now);
    json_put_text(made, "by", text_or(json_text(errand->request, "job_url"), errand->by));
    json_put_text(made, "reason", text_or(reason, json_text(errand->request, "op")));
    return made;
}

/* A worker of the custom executor is another app, so its job's address tells too. */
static bool is_own_job(const Errand *errand) {
    JSON_EACH (each, errand->view.instances)
        if (text_equal(json_text(each, "presence.job_url"), json_text(errand->request, "job_url")) ||
            text_equal(json_text(each, "id"), errand->foundry->platform.instance))
            return json_text(errand->request, "job_url") || getenv("LAUNCHPAD_RUN_ID");
    return json_text(errand->request, "job_url") && text_equal(getenv(APP_VARIABLE), errand->foundry->app);
}

static bool check_drainable(const Errand *errand, Error *error) {
    if (errand->view.record.phase > APP_DRAINING || errand->view.contested)
        return FAIL(error, ERROR_REFUSED,
                    "the app is being deployed. Try again when that has ended. See: launchpadctl status");
    bool supervised = false;
    JSON_EACH (each, errand->view.instances) {
        supervised |= json_at(each, "presence") && text_equal(json_text(each, "state"), "RUNNING");
        if (!json_at(each, "presence") && text_equal(json_text(each, "state"), "RUNNING"))
            return FAIL(error, ERROR_REFUSED,
                        "instance %s has not reported, so it cannot be drained. See: launchpadctl doctor",
                        text_or(json_text(each, "id"), "?"));
    }
    return supervised ||
           FAIL(error, ERROR_REFUSED,
                "the app has no running instance, so there is no job to spare. Use cf, or Terraform");
}

static bool choose_droplet(Errand *errand, Error *error) {
    Foundry *foundry = errand->foundry;
    const char *named = json_text(errand->request, "droplet");
    if (named && !foundry_is_guid(named))
        return FAIL(error, ERROR_USAGE, "--droplet takes a GUID. See: cf droplets APP");
    AUTO_JSON json_t *page =
        foundry_get(foundry, error, "/v3/apps/%s/droplets?states=STAGED&order_by=-created_at&per_page=1%s%s",
                    foundry->app, named ? "&guids=" : "", text_or(named, ""));
    const char *chosen = json_text(page, "resources.0.guid");
    if (!foundry_is_guid(chosen))
        return page && FAIL(error, ERROR_USAGE, "the app has no staged droplet%s%s. See: cf droplets APP",
                            named ? " " : "", text_or(named, ""));
    AUTO_JSON json_t *current = foundry_get(foundry, error, "/v3/apps/%s/droplets/current", foundry->app);
    if (!current)
        return false;
    if (!named && text_equal(chosen, json_text(errand->view.record.document, "failure.droplet")))
        return FAIL(
            error, ERROR_REFUSED,
            "the newest droplet is the one that failed. Stage another, or try it again with: --droplet %s",
            chosen);
    READ_TEXT(errand->current, current, "guid");
    /* One that is named is deployed even so, since that is how new variables and bindings take effect. */
    SET_TEXT(errand->droplet, "%s", named || !text_equal(chosen, json_text(current, "guid")) ? chosen : "");
    return true;
}

static bool rollout(Errand *errand, Error *error) {
    AppRecord *record = &errand->view.record;
    if (record->phase == APP_HELD)
        return FAIL(error, ERROR_REFUSED,
                    "the app is drained for another change. Let that end, or run: launchpadctl resume");
    if (!check_drainable(errand, error) || !foundry_check_gate(errand->foundry, error) ||
        !choose_droplet(errand, error))
        return false;
    if (!*errand->droplet || json_flag(errand->request, "dry_run"))
        return true;
    json_t *request = note(errand);
    json_put_text(request, "droplet", errand->droplet);
    json_put_text(request, "replaces", errand->current);
    json_object_set_new(record->document, "request", request);
    json_object_del(record->document, "failure");
    app_record_enter(record, APP_DRAINING, "requested", errand->droplet);
    return true;
}

static bool drain(Errand *errand, Error *error) {
    AppRecord *record = &errand->view.record;
    if (is_own_job(errand))
        return FAIL(error, ERROR_REFUSED,
                    "this job runs on that manager, so it would wait for itself. Use the other manager, or: "
                    "launchpadctl rollout");
    if (record->phase == APP_DRAINING)
        return FAIL(error, ERROR_REFUSED,
                    "the app has a rollout. Try again when that has ended. See: launchpadctl status");
    if (!check_drainable(errand, error))
        return false;
    json_t *held = json_array();
    JSON_EACH (each, errand->view.instances)
        if (json_array_append(held, json_at(each, "id")) < 0 && !foundry_instance_is_dead(each)) {
            json_decref(held);
            return FAIL(error, ERROR_REFUSED,
                        "an instance is starting or down, and would take jobs later. Try again when the app "
                        "has settled");
        }
    json_object_set_new(record->document, "held", held);
    json_object_set_new(record->document, "request", note(errand));
    app_record_enter(record, APP_HELD, "held", errand->by);
    return true;
}

static bool undrain(Errand *errand, Error *error) {
    if (errand->view.record.phase == APP_HELD)
        app_record_enter(&errand->view.record, APP_IDLE, "released", errand->by);
    return true;
}

static bool pause_rollouts(Errand *errand, Error *error) {
    json_object_set_new(errand->view.record.document, "pause", note(errand));
    app_record_log(&errand->view.record, "paused", errand->by);
    return true;
}

static bool resume_rollouts(Errand *errand, Error *error) {
    AppRecord *record = &errand->view.record;
    if (record->phase == APP_DRAINING && json_at(record->document, "pause"))
        app_record_new_round(record);
    json_object_del(record->document, "pause");
    json_object_del(record->document, "failure");
    app_record_log(record, "resumed", errand->by);
    return undrain(errand, error);
}

/* A pause must work while Cloud Foundry's API is down. */
static const struct {
    const char *op;
    bool (*edit)(Errand *errand, Error *error);
    bool looks;
} errands[] = {
    {"status", NULL, true},      {"history"},          {"rollout", rollout, true},
    {"drain", drain, true},      {"undrain", undrain}, {"pause", pause_rollouts},
    {"resume", resume_rollouts},
};

static bool carry_out(Errand *errand, size_t kind, Error *error) {
    AppRecord *record = &errand->view.record;
    for (int tries = 1;; tries++) {
        app_view_clear(&errand->view);
        if (!app_record_load(errand->store, record, error) ||
            (errands[kind].looks && !app_view_take(errand->foundry, errand->store, &errand->view, error)))
            return false;
        AUTO_JSON json_t *before = json_deep_copy(record->document);
        if (errands[kind].edit && !errands[kind].edit(errand, error))
            return false;
        if (json_equal(before, record->document) || app_record_save(errand->store, record, error))
            return true;
        if (error->kind != ERROR_CONFLICT || tries == TRIES)
            return false;
    }
}

static json_t *answer(const Errand *errand, const char *op, const AppSettings *settings) {
    json_t *history = json_at(errand->view.record.document, "history");
    if (text_equal(op, "history"))
        return json_pack("{so}", "history", json_is_array(history) ? json_incref(history) : json_array());
    if (!errand->view.instances)
        return json_pack("{sb}", "paused", json_at(errand->view.record.document, "pause") != NULL);
    json_t *report = app_report(&errand->view, settings);
    if (text_equal(op, "rollout")) {
        json_put_text(report, "deploys", text_or(errand->droplet, NULL));
        json_put_flag(report, "own_job", is_own_job(errand));
    }
    return report;
}

json_t *app_serve(Foundry *foundry, const json_t *request, const char *by, Error *error) {
    const char *op = json_text(request, "op");
    size_t kind = 0;
    while (kind < COUNT(errands) && !text_equal(op, errands[kind].op))
        kind++;
    if (kind == COUNT(errands)) {
        error_set(error, ERROR_USAGE, "there is no '%s' on Cloud Foundry", op);
        return NULL;
    }
    AppSettings settings;
    Errand errand = {foundry, app_settings_read(&settings, error) ? foundry_app_store(foundry, error) : NULL,
                     request, by};
    if (!errand.store)
        return NULL;
    json_t *reply = carry_out(&errand, kind, error) ? answer(&errand, op, &settings) : NULL;
    app_view_clear(&errand.view);
    errand.store->destroy(errand.store);
    return reply;
}
