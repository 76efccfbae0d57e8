/* The operator's commands for an app. They only write the record: its instances do the rest. */
#include "rollout/app/app.h"

#define TRIES 10

typedef struct {
    Foundry *foundry;
    Store *store;
    const json_t *request;
    const char *by;
    AppView view;
    char current[64];
    char droplet[64]; /* what a rollout deploys, if anything */
} AppRequest;

static Note note_of(const AppRequest *asked) {
    return note_make(asked->view.record.now, text_or(json_text(asked->request, "job_url"), asked->by),
                     text_or(json_text(asked->request, "reason"), json_text(asked->request, "op")));
}

static json_t *note_request(const AppRequest *asked) {
    Note note = note_of(asked);
    json_object_del(asked->view.record.document, "request");
    return note_write(asked->view.record.document, "request", &note);
}

/* A worker of the custom executor is another app, so its job's address tells too. */
static bool is_own_job(const AppRequest *asked) {
    JSON_EACH (each, asked->view.instances)
        if (text_equal(json_text(each, "presence.job_url"), json_text(asked->request, "job_url")) ||
            text_equal(json_text(each, "id"), asked->foundry->platform.instance))
            return json_text(asked->request, "job_url") || getenv("LAUNCHPAD_RUN_ID");
    return json_text(asked->request, "job_url") && text_equal(getenv(APP_VARIABLE), asked->foundry->app);
}

static bool check_drainable(const AppRequest *asked, Error *error) {
    if (asked->view.record.phase > APP_DRAINING || asked->view.contested)
        return FAIL(error, ERROR_REFUSED,
                    "the app is being deployed. Try again when that has ended. See: launchpadctl status");
    bool supervised = false;
    JSON_EACH (each, asked->view.instances) {
        supervised |= json_at(each, "presence") && text_equal(json_text(each, "state"), "RUNNING");
        if (!json_at(each, "presence") && text_equal(json_text(each, "state"), "RUNNING"))
            return FAIL(error, ERROR_REFUSED,
                        "instance %s has not reported, so it cannot be drained. See: launchpadctl doctor",
                        text_or(json_text(each, "id"), "?"));
    }
    return supervised || FAIL(error, ERROR_REFUSED,
                              "the app has no running instance, so there is no job to wait for. Deploy it "
                              "with cf or Terraform");
}

static bool choose_droplet(AppRequest *asked, Error *error) {
    Foundry *foundry = asked->foundry;
    const char *named = json_text(asked->request, "droplet");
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
    if (!named && text_equal(chosen, json_text(asked->view.record.document, "failure.droplet")))
        return FAIL(
            error, ERROR_REFUSED,
            "the newest droplet is the one that failed. Stage another, or try it again with: --droplet %s",
            chosen);
    READ_TEXT(asked->current, current, "guid");
    /* One that is named is deployed even so, since that is how new variables and bindings take effect. */
    SET_TEXT(asked->droplet, "%s", named || !text_equal(chosen, json_text(current, "guid")) ? chosen : "");
    return true;
}

static bool rollout(AppRequest *asked, Error *error) {
    AppRecord *record = &asked->view.record;
    if (record->phase == APP_HELD)
        return FAIL(error, ERROR_REFUSED,
                    "the app is drained for another change. Let that end, or run: launchpadctl resume");
    if (!check_drainable(asked, error) || !foundry_check_gate(asked->foundry, error) ||
        !choose_droplet(asked, error))
        return false;
    if (!*asked->droplet || json_flag(asked->request, "dry_run"))
        return true;
    json_t *request = note_request(asked);
    json_put_text(request, "droplet", asked->droplet);
    json_put_text(request, "replaces", asked->current);
    json_object_del(record->document, "failure");
    app_record_enter(record, APP_DRAINING, "requested", asked->droplet);
    return true;
}

static bool drain(AppRequest *asked, Error *error) {
    AppRecord *record = &asked->view.record;
    if (is_own_job(asked))
        return FAIL(error, ERROR_REFUSED,
                    "this job runs on that manager, so it would wait for itself. Use the other manager, or: "
                    "launchpadctl rollout");
    if (record->phase == APP_DRAINING)
        return FAIL(error, ERROR_REFUSED,
                    "the app has a rollout. Try again when that has ended. See: launchpadctl status");
    if (!check_drainable(asked, error))
        return false;
    json_t *held = json_array();
    JSON_EACH (each, asked->view.instances)
        if (json_array_append(held, json_at(each, "id")) < 0 && !foundry_instance_is_dead(each)) {
            json_decref(held);
            return FAIL(error, ERROR_REFUSED,
                        "an instance is starting or down, and would take jobs later. Try again when the app "
                        "has settled");
        }
    json_object_set_new(record->document, "held", held);
    note_request(asked);
    app_record_enter(record, APP_HELD, "held", asked->by);
    return true;
}

static bool undrain(AppRequest *asked, Error *error) {
    if (asked->view.record.phase == APP_HELD)
        app_record_enter(&asked->view.record, APP_IDLE, "released", asked->by);
    return true;
}

static bool pause_rollouts(AppRequest *asked, Error *error) {
    json_t *document = asked->view.record.document;
    Note pause = {0}, request = note_of(asked);
    note_read(document, "pause", &pause);
    history_pause(document, &pause, &request);
    note_write(document, "pause", &pause);
    return true;
}

static bool resume_rollouts(AppRequest *asked, Error *error) {
    AppRecord *record = &asked->view.record;
    if (record->phase == APP_DRAINING && json_at(record->document, "pause"))
        app_record_new_round(record);
    json_object_del(record->document, "pause");
    json_object_del(record->document, "failure");
    history_add(record->document, record->now, "resumed", NULL, asked->by);
    return undrain(asked, error);
}

/* A pause must work while Cloud Foundry's API is down. */
static const struct {
    const char *op;
    bool (*edit)(AppRequest *asked, Error *error);
    bool looks;
} request_kinds[] = {
    {"status", NULL, true},      {"history"},          {"rollout", rollout, true},
    {"drain", drain, true},      {"undrain", undrain}, {"pause", pause_rollouts},
    {"resume", resume_rollouts},
};

static bool carry_out(AppRequest *asked, size_t kind, Error *error) {
    AppRecord *record = &asked->view.record;
    for (int tries = 1;; tries++) {
        app_view_clear(&asked->view);
        if (!app_record_load(asked->store, record, error) ||
            (request_kinds[kind].looks && !app_view_take(asked->foundry, asked->store, &asked->view, error)))
            return false;
        AUTO_JSON json_t *before = json_deep_copy(record->document);
        if (request_kinds[kind].edit && !request_kinds[kind].edit(asked, error))
            return false;
        if (json_equal(before, record->document) || app_record_save(asked->store, record, error))
            return true;
        if (error->kind != ERROR_CONFLICT || tries == TRIES)
            return false;
    }
}

static json_t *answer(const AppRequest *asked, const char *op, const AppSettings *settings) {
    if (!asked->view.instances)
        return history_reply(op, asked->foundry->platform.name, asked->view.record.document);
    json_t *report = app_report(&asked->view, settings);
    if (text_equal(op, "rollout")) {
        json_put_text(report, "deploys", text_or(asked->droplet, NULL));
        json_put_flag(report, "own_job", is_own_job(asked));
    }
    return report;
}

json_t *app_serve(Foundry *foundry, const json_t *request, const char *by, Error *error) {
    const char *op = json_text(request, "op");
    size_t kind = 0;
    while (kind < COUNT(request_kinds) && !text_equal(op, request_kinds[kind].op))
        kind++;
    if (kind == COUNT(request_kinds))
        return FAIL_NULL(error, ERROR_USAGE, "there is no '%s' on Cloud Foundry", op);
    AppSettings settings;
    AppRequest asked = {
        foundry, app_settings_read(&settings, error) ? foundry_app_store(foundry, error) : NULL, request, by};
    if (!asked.store)
        return NULL;
    json_t *reply = carry_out(&asked, kind, error) ? answer(&asked, op, &settings) : NULL;
    app_view_clear(&asked.view);
    asked.store->destroy(asked.store);
    return reply;
}
