#include "rollout/state_list.h"

#include "recovery/ledger.h"

#define LIST_KEY "states.json"
#define LIST_FORMAT 1
#define STATE_COUNT_LIMIT 500
#define APPLIES_PER_STATE 5
#define CONFLICT_TRIES 20

typedef void Edit(json_t *states, const FleetServices *services, const void *context);

static json_t *load(FleetServices *services, Stored *stored, Error *error) {
    if (!services->store->get(services->store, LIST_KEY, stored, error))
        return NULL;
    AUTO_JSON json_t *list = *stored->version ? json_parse(&stored->body, LIST_KEY, error)
                                              : json_pack("{si}", "format", LIST_FORMAT);
    if (!list || !json_check_format(list, LIST_FORMAT, LIST_KEY, error))
        return NULL;
    json_child(list, "states");
    return TAKE(list);
}

static bool is_settled(const json_t *entry) {
    return !json_text(entry, "trouble") && !json_object_size(json_at(entry, "applies"));
}

static void forget_oldest(json_t *states) {
    AUTO_JSON json_t *settled = json_object();
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (states, name, entry)
        if (is_settled(entry))
            json_object_set(settled, name, entry);
    AUTO_FREE char *oldest = xstrdup(ledger_extreme(json_object_size(settled) ? settled : states, false));
    json_object_del(states, oldest);
}

static bool update(FleetServices *services, Edit *edit, const void *context, Error *error) {
    for (int attempt = 1;; attempt++) {
        AUTO(stored_clear) Stored stored = {0};
        AUTO_JSON json_t *list = load(services, &stored, error);
        AUTO_JSON json_t *before = json_deep_copy(list);
        if (!list)
            return false;
        edit(json_at(list, "states"), services, context);
        while (json_object_size(json_at(list, "states")) > STATE_COUNT_LIMIT)
            forget_oldest(json_at(list, "states"));
        AUTO_FREE char *text = json_line(list);
        if (json_equal(list, before) ||
            services->store->put(services->store, LIST_KEY, text, stored.version, error))
            return true;
        if (error->kind != ERROR_CONFLICT || attempt == CONFLICT_TRIES)
            return false;
    }
}

/* A local state is no other instance's business. */
static bool is_listed(const char *name) {
    return !text_empty(name) && strlen(name) < sizeof(((StateLock *)0)->state) && !text_after(name, "local:");
}

uint64_t state_list_digest(const Runs *runs) {
    uint64_t digest = 0;
    for (const Run *run = runs->items; run < runs->items + runs->count; run++)
        for (const char *c = is_listed(json_text(run->facts, "state")) ? run->id : ""; *c; c++)
            digest = digest * 1000003 + (uint64_t)*c * 3 + run->state;
    return digest;
}

/* An apply that began after `at` is not covered by what was seen then. */
static void set_trouble(json_t *entry, const char *trouble, bool kept, Millis at) {
    json_t *applies = json_at(entry, "applies"), *apply = NULL;
    const char *id = NULL;
    void *next = NULL;
    size_t before = json_object_size(applies);
    json_object_foreach_safe (applies, next, id, apply)
        if (json_time(apply, "at") <= at)
            json_object_del(applies, id);
    if (json_at(entry, "at") && json_object_size(applies) == before &&
        text_equal(text_or(trouble, ""), text_or(json_text(entry, "trouble"), "")))
        return;
    json_put_text(entry, "trouble", trouble);
    json_put_flag(entry, "kept", kept);
    json_put_time(entry, "at", at);
}

/* It may be told twice, as after a restart. */
static void note_run(json_t *entry, const Run *run, const char *instance) {
    json_t *applies = json_child(entry, "applies");
    Millis ended = json_time(run->facts, "ended_at");
    if (run->state == RUN_RUNNING) {
        json_t *apply = json_child(applies, run->id);
        json_put_text(apply, "instance", instance);
        json_object_set(apply, "at", json_at(run->facts, "started_at"));
        json_object_set(apply, "boot_id", json_at(run->facts, "boot_id"));
        json_object_set(apply, "job_url", json_at(run->facts, "job_url"));
    } else if (run->state == RUN_LOST) {
        json_put_flag(json_object_get(applies, run->id), "lost", true);
    } else if (json_int(run->facts, "exit_code") == 0 && ended > json_time(entry, "at")) {
        set_trouble(entry, NULL, false, ended);
    } else {
        json_object_del(applies, run->id);
    }
    if (json_object_size(applies) > APPLIES_PER_STATE)
        json_object_del(applies, ledger_extreme(applies, true));
    if (!json_at(entry, "at"))
        json_object_set(entry, "at", json_at(run->facts, "started_at"));
}

static void note_runs(json_t *states, const FleetServices *services, const void *context) {
    const Runs *runs = context;
    for (const Run *run = runs->items; run < runs->items + runs->count; run++)
        if (is_listed(json_text(run->facts, "state")))
            note_run(json_child(states, json_text(run->facts, "state")), run, services->identity.instance);
}

bool state_list_note_runs(FleetServices *services, const Runs *runs, Error *error) {
    return update(services, note_runs, runs, error);
}

static void note_news(json_t *states, const FleetServices *services, const void *news) {
    char trouble[200];
    READ_TEXT(trouble, news, "trouble");
    set_trouble(json_child(states, json_text(news, "state")), text_or(trouble, NULL), json_flag(news, "kept"),
                wall_now());
}

bool state_list_note(FleetServices *services, const json_t *news, Error *error) {
    return !is_listed(json_text(news, "state")) || update(services, note_news, news, error);
}

static bool has_died(const Census *census, const json_t *apply) {
    const Instance *instance = fleet_view_find(&census->view, text_or(json_text(apply, "instance"), ""));
    return json_flag(apply, "lost") || !instance || instance->stopped ||
           strstr(census_presence(census, instance)->ended_boots, text_or(json_text(apply, "boot_id"), "?"));
}

static json_t *describe(const char *name, const json_t *entry, const Census *census) {
    json_t *state = json_object(), *apply = NULL, *applies = json_at(entry, "applies");
    const char *id = NULL;
    json_put_text(state, "state", name);
    json_put_time(state, "since", json_time(entry, "at"));
    json_put_text(state, "trouble", json_text(entry, "trouble"));
    json_put_flag(state, "kept", json_flag(entry, "kept"));
    json_put_text(state, "job_url", NULL);
    json_object_foreach (applies, id, apply) {
        if (!has_died(census, apply))
            continue;
        AUTO_FREE char *trouble =
            xasprintf("an apply died on instance %s, and no run has freed its lock or recovered it since",
                      text_or(json_text(apply, "instance"), "?"));
        json_put_text(state, "trouble", trouble);
        json_put_time(state, "since", json_time(apply, "at"));
        json_put_text(state, "job_url", json_text(apply, "job_url"));
    }
    return state;
}

json_t *state_list_load(FleetServices *services, Error *error) {
    AUTO(stored_clear) Stored stored = {0};
    return load(services, &stored, error);
}

static json_t *describe_all(FleetServices *services, const json_t *list, const Census *census) {
    json_t *report = list ? json_array() : NULL, *entry = NULL, *states = json_at(list, "states");
    const char *name = NULL;
    json_object_foreach (states, name, entry)
        if (!state_is_configured(services, name)) /* lock recovery looks at those itself, and raises alerts */
            json_array_append_new(report, describe(name, entry, census));
    return report;
}

json_t *state_list_report(FleetServices *services, const Census *census, Error *error) {
    AUTO_JSON json_t *list = state_list_load(services, error);
    return describe_all(services, list, census);
}

void state_list_add_to_status(FleetServices *services, const json_t *list, const Error *trouble,
                              const Census *census, json_t *report) {
    json_t *states = describe_all(services, list, census);
    json_object_set_new(report, "states", states ? states : json_null());
    json_put_text(report, "states_error", states ? NULL : trouble->text);
    JSON_EACH (state, states)
        if (json_text(state, "trouble"))
            json_array_append_new(json_list_child(report, "alerts"),
                                  json_pack("{sO sO? sO sO}", "state", json_at(state, "state"), "since",
                                            json_at(state, "since"), "text", json_at(state, "trouble"),
                                            "kept", json_object_get(state, "kept")));
}
