#include "rollout/presence.h"

json_t *reason_to_json(const Reason *reason, Millis since) {
    if (!*reason->text)
        return json_null();
    json_t *object = json_object();
    json_put_text(object, "reason", reason->text);
    json_put_text(object, "remedy", text_or(reason->remedy, NULL));
    json_put_text(object, "job_url", text_or(reason->job_url, NULL));
    json_put_flag(object, "needs_person", reason->needs_person);
    json_put_time(object, "since", since);
    json_put_time(object, "until", reason->until);
    return object;
}

Reason reason_from_json(const json_t *object, Millis *since) {
    Reason reason = {.needs_person = json_flag(object, "needs_person"), .until = json_time(object, "until")};
    READ_TEXT(reason.text, object, "reason");
    READ_TEXT(reason.remedy, object, "remedy");
    READ_TEXT(reason.job_url, object, "job_url");
    *since = json_time(object, "since");
    return reason;
}

json_t *presence_to_json(const Presence *presence) {
    json_t *object = json_pack("{si sb}", "format", PRESENCE_FORMAT, "supervised", presence->present);
    json_put_text(object, "host", presence->host);
    json_put_text(object, "install_id", presence->install_id);
    json_put_text(object, "boot_id", presence->boot_id);
    json_put_text(object, "ended_boots", presence->ended_boots);
    json_put_text(object, "version", presence->version);
    if (*presence->registration)
        json_put_text(object, "registration", presence->registration);
    if (*presence->max_unavailable)
        json_put_text(object, "max_unavailable", presence->max_unavailable);
    if (*presence->max_surge)
        json_put_text(object, "max_surge", presence->max_surge);
    json_put_int(object, "runners", presence->runners);
    json_put_int(object, "listening", presence->listening);
    if (presence->jobs)
        json_put_int(object, "jobs", presence->jobs);
    json_put_time(object, "answers", presence->answers);
    json_put_flag(object, "outdated", presence->outdated);
    if (presence->script_failed)
        json_put_flag(object, "script_failed", true);
    json_put_flag(object, "pinned", presence->pinned);
    json_put_flag(object, "waiter", presence->waiter);
    json_object_set_new(object, "waiting", reason_to_json(&presence->waiting, presence->waiting_since));
    return object;
}

static char *key_of(const char *instance) {
    return xasprintf("instances/%s.json", instance);
}

bool presence_publish(FleetServices *services, const char *instance, const Presence *presence, Error *error) {
    AUTO_JSON json_t *object = presence_to_json(presence);
    json_put_time(object, "at", services_now(services));
    AUTO_FREE char *key = key_of(instance);
    AUTO_FREE char *text = json_line(object);
    return services->store->put(services->store, key, text, NULL, error);
}

bool presence_load(FleetServices *services, const Instance *instance, Presence *presence, Error *error) {
    AUTO_FREE char *key = key_of(instance->id);
    Stored stored = {0};
    bool ok = services->store->get(services->store, key, &stored, error);
    AUTO_BUF Buf body = stored.body;
    if (!ok || !*stored.version)
        return ok;
    AUTO_JSON json_t *object = json_parse(&body, key, error);
    if (!object || !json_check_format(object, PRESENCE_FORMAT, key, error))
        return error->kind != ERROR_REFUSED; /* a damaged one says nothing, as a missing one does */
    /* The cloud reuses ids, so an older document is a deleted instance's. */
    if (json_time(object, "at") < instance->created - SECOND)
        return true;
    presence->withdrawn = !json_flag(object, "supervised");
    presence->runners = json_int(object, "runners");
    presence->outdated = json_flag(object, "outdated");
    if (presence->withdrawn)
        return true;
    presence->present = true;
    READ_TEXT(presence->host, object, "host");
    READ_TEXT(presence->install_id, object, "install_id");
    READ_TEXT(presence->boot_id, object, "boot_id");
    READ_TEXT(presence->ended_boots, object, "ended_boots");
    READ_TEXT(presence->version, object, "version");
    READ_TEXT(presence->registration, object, "registration");
    READ_TEXT(presence->max_unavailable, object, "max_unavailable");
    READ_TEXT(presence->max_surge, object, "max_surge");
    presence->listening = json_int(object, "listening");
    presence->jobs = MIN(MAX(json_int(object, "jobs"), 0), 1000);
    presence->answers = json_time(object, "answers");
    presence->script_failed = json_flag(object, "script_failed");
    presence->pinned = json_flag(object, "pinned");
    presence->tells_pinned = json_at(object, "pinned") != NULL;
    presence->waiter = json_flag(object, "waiter");
    presence->waiting = reason_from_json(json_at(object, "waiting"), &presence->waiting_since);
    return true;
}

bool census_refresh(FleetServices *services, Census *census, const Presence *own, Error *error) {
    free(census->presences);
    census->presences = xcalloc(census->view.count, sizeof(Presence));
    for (size_t i = 0; i < census->view.count; i++) {
        const Instance *each = &census->view.instances[i];
        if (own && text_equal(each->id, services->identity.instance))
            census->presences[i] = *own;
        else if (!presence_load(services, each, &census->presences[i], error))
            return false;
    }
    return true;
}

bool census_take(FleetServices *services, Census *census, Error *error) {
    census_clear(census);
    if (services->fleet->view(services->fleet, &census->view, error) &&
        census_refresh(services, census, NULL, error))
        return true;
    census_clear(census);
    return false;
}

const Presence *census_presence(const Census *census, const Instance *instance) {
    return &census->presences[instance - census->view.instances];
}

bool census_outdated(const Census *census, const Instance *instance) {
    return !instance->latest || census_presence(census, instance)->outdated;
}

bool census_pinned(const Census *census, const Instance *instance) {
    return instance->protected && census_presence(census, instance)->pinned;
}

bool census_awaits_turn(const Census *census, const Instance *instance) {
    return census_outdated(census, instance) && census_presence(census, instance)->present &&
           !census_pinned(census, instance);
}

/* An instance that was made from the latest model may have moved already. */
const char *census_registration(const Census *census) {
    const char *found = "";
    for (size_t i = 0; i < census->view.count; i++)
        if (*census->presences[i].registration &&
            (!*found || census_outdated(census, &census->view.instances[i])))
            found = census->presences[i].registration;
    return found;
}

size_t census_busy(const Census *census) {
    size_t busy = 0;
    for (size_t i = 0; i < census->view.count; i++)
        busy += census->view.instances[i].protected || !census->presences[i].present;
    return busy;
}

void census_clear(Census *census) {
    fleet_view_clear(&census->view);
    free_pointer(&census->presences);
}
