#include "rollout/app/app.h"

#include "base/encoding.h"

#define RECORD_KEY "rollout.json"

static const char *const phase_names[] = {"idle", "held", "draining", "deploying", "withdrawing"};

static bool read_duration(const char *variable, Millis *value, Error *error) {
    if (text_empty(getenv(variable)))
        return true;
    if (duration_parse(getenv(variable), value, error) && *value >= 100 && *value <= 30 * DAY)
        return true;
    return FAIL(error, ERROR_USAGE, "%s must be a duration from 100ms to 30d, such as 90s or 2h", variable);
}

bool app_settings_read(AppSettings *settings, Error *error) {
    *settings = (AppSettings){5 * SECOND, 2 * HOUR, 5 * MINUTE, 2 * MINUTE};
    return read_duration("LAUNCHPAD_POLL_INTERVAL", &settings->poll_interval, error) &&
           read_duration("LAUNCHPAD_DRAIN_TIMEOUT", &settings->drain_timeout, error) &&
           read_duration("LAUNCHPAD_HEALTH_TIMEOUT", &settings->health_timeout, error) &&
           read_duration("LAUNCHPAD_QUIET_PERIOD", &settings->quiet_period, error) &&
           (settings->quiet_period >= 4 * settings->poll_interval + 4 * SECOND ||
            FAIL(error, ERROR_USAGE,
                 "LAUNCHPAD_QUIET_PERIOD must be at least 4 s more than four times LAUNCHPAD_POLL_INTERVAL"));
}

bool app_record_parse(const Stored *stored, AppRecord *record, Error *error) {
    app_record_clear(record);
    record->document = *stored->version ? json_parse(&stored->body, RECORD_KEY, error)
                                        : json_pack("{si ss}", "format", APP_FORMAT, "phase", "idle");
    record->now = stored->server_time ? stored->server_time : wall_now();
    SET_TEXT(record->version, "%s", stored->version);
    if (!record->document || !json_check_format(record->document, APP_FORMAT, RECORD_KEY, error))
        return false;
    for (AppPhase phase = 0; phase < COUNT(phase_names); phase++)
        if (text_equal(json_text(record->document, "phase"), phase_names[phase]) &&
            (!phase || foundry_is_guid(json_text(record->document, "round")))) {
            record->phase = phase;
            return true;
        }
    return FAIL(error, ERROR_REFUSED,
                RECORD_KEY " in the store is damaged. Once the app has no active deployment, delete it");
}

bool app_record_load(Store *store, AppRecord *record, Error *error) {
    AUTO(stored_clear) Stored stored = {0};
    return store->get(store, RECORD_KEY, &stored, error) && app_record_parse(&stored, record, error);
}

bool app_record_save(Store *store, const AppRecord *record, Error *error) {
    AUTO_FREE char *text = json_line(record->document);
    return store->put(store, RECORD_KEY, text, record->version, error);
}

void app_record_new_round(AppRecord *record) {
    AUTO_FREE char *round = random_hex(12);
    json_put_text(record->document, "round", round);
    json_put_time(record->document, "since", record->now);
}

void app_record_enter(AppRecord *record, AppPhase phase, const char *event, const char *detail) {
    static const char *const passing[] = {"round",     "request",    "held", "old",
                                          "instances", "deployment", "cause"};
    record->phase = phase;
    json_put_text(record->document, "phase", phase_names[phase]);
    json_put_time(record->document, "since", record->now);
    for (size_t i = 0; phase == APP_IDLE && i < COUNT(passing); i++)
        json_object_del(record->document, passing[i]);
    if (phase != APP_IDLE && phase != APP_DEPLOYING)
        app_record_new_round(record);
    history_add(record->document, record->now, event, NULL, detail);
}

void app_record_clear(AppRecord *record) {
    json_decref(record->document);
    *record = (AppRecord){0};
}

char *app_presence_key(const char *instance) {
    return xasprintf("instances/%s.json", instance);
}
