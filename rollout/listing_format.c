/* The shared listing as JSON. */
#include "rollout/listing.h"

#define INSTANCE_LIMIT 100000

/* An instance's flags are one number, since a thousand instances read a thousand of these. */
// clang-format off
#define FLAGS(instance, presence) {                                                                          \
    &(instance)->latest, &(instance)->running, &(instance)->stopped, &(instance)->unhealthy,                  \
    &(instance)->leaving, &(instance)->protected, &(instance)->protected_at_launch,                          \
    &(instance)->script_failed, &(presence)->present, &(presence)->withdrawn, &(presence)->outdated,         \
    &(presence)->script_failed, &(presence)->pinned, &(presence)->waiter, &(instance)->unallocated}
// clang-format on
#define ROW "[s I I I I I I s s s s s]"

static json_t *write_row(const Instance *instance, const Presence *presence) {
    const bool *flags[] = FLAGS(instance, presence);
    json_int_t bits = 0;
    for (size_t i = 0; i < COUNT(flags); i++)
        bits |= (json_int_t)*flags[i] << i;
    AUTO_JSON json_t *texts = json_object(); /* which mends what is not UTF-8 */
    json_put_text(texts, "problem", instance->problem);
    return json_pack(ROW, instance->id, bits, (json_int_t)instance->provisioning,
                     (json_int_t)instance->created, (json_int_t)presence->runners,
                     (json_int_t)presence->listening, (json_int_t)presence->answers, instance->zone,
                     instance->fault_domain, presence->max_unavailable, presence->max_surge,
                     json_text(texts, "problem"));
}

static bool read_row(const json_t *row, Instance *instance, Presence *presence) {
    const char *id = NULL, *zone = NULL, *domain = NULL, *unavailable = NULL, *surge = NULL, *problem = NULL;
    json_int_t bits = 0, provisioning = 0, created = 0, runners = 0, listening = 0, answers = 0;
    if (json_unpack((json_t *)row, ROW, &id, &bits, &provisioning, &created, &runners, &listening, &answers,
                    &zone, &domain, &unavailable, &surge, &problem) < 0 ||
        !text_is_word(id, "-_.") || provisioning < 0 || provisioning > PROVISIONING_FAILED || created < 0 ||
        created > INT64_MAX / 2)
        return false;
    bool *flags[] = FLAGS(instance, presence);
    for (size_t i = 0; i < COUNT(flags); i++)
        *flags[i] = (uint64_t)bits >> i & 1;
    instance->provisioning = (Provisioning)provisioning;
    instance->created = created;
    presence->runners = runners;
    presence->listening = listening;
    presence->answers = answers;
    SET_TEXT(instance->id, "%s", id);
    SET_TEXT(instance->zone, "%s", zone);
    SET_TEXT(instance->fault_domain, "%s", domain);
    SET_TEXT(instance->problem, "%s", problem);
    text_defuse(instance->problem);
    SET_TEXT(presence->max_unavailable, "%s", unavailable);
    SET_TEXT(presence->max_surge, "%s", surge);
    return true;
}

json_t *listing_to_json(const Record *record, const Census *census, const Listing *listing, Millis now) {
    const FleetView *view = &census->view;
    json_t *document = json_pack("{si s[]}", "format", LISTING_FORMAT, "instances");
    json_put_time(document, "at", listing->at);
    json_put_time(document, "ready", now);
    json_put_time(document, "request", record->last_request);
    json_put_time(document, "heir", record->unlisted_heir);
    json_put_time(document, "spare", record->spare.since);
    json_put_int(document, "capacity", (int64_t)view->capacity);
    json_put_int(document, "most", (int64_t)view->most);
    json_put_flag(document, "manual", view->manual);
    json_put_flag(document, "settled", view->settled);
    json_put_text(document, "obstacle", view->manual ? NULL : view->obstacle);
    json_put_text(document, "remedy", view->manual ? NULL : view->remedy);
    json_put_text(document, "model", view->model);
    json_put_text(document, "version", view->version);
    json_put_text(document, "registration", census_registration(census));
    json_object_set_new(document, "in_turn", json_from_list(&listing->in_turn));
    json_object_set_new(document, "passing", json_from_list(&listing->passing));
    for (size_t i = 0; i < view->count; i++)
        json_array_append_new(json_at(document, "instances"),
                              write_row(&view->instances[i], &census->presences[i]));
    return document;
}

bool listing_from_json(const json_t *document, Census *census, Listing *listing) {
    const json_t *rows = json_at(document, "instances");
    FleetView *view = &census->view;
    census_clear(census);
    listing_clear(listing);
    if (!json_array_size(rows) || json_array_size(rows) > INSTANCE_LIMIT)
        return false;
    *view = (FleetView){.capacity = (size_t)MIN(MAX(json_int(document, "capacity"), 0), INSTANCE_LIMIT),
                        .most = (size_t)MIN(MAX(json_int(document, "most"), 0), INSTANCE_LIMIT),
                        .manual = json_flag(document, "manual"),
                        .settled = json_flag(document, "settled"),
                        .count = json_array_size(rows)};
    READ_TEXT(listing->obstacle, document, "obstacle");
    READ_TEXT(listing->remedy, document, "remedy");
    view->obstacle = listing->obstacle;
    view->remedy = text_or(listing->remedy, NULL);
    READ_TEXT(view->model, document, "model");
    READ_TEXT(view->version, document, "version");
    view->instances = xcalloc(view->count, sizeof(Instance));
    census->presences = xcalloc(view->count, sizeof(Presence));
    READ_TEXT(census->presences->registration, document, "registration");
    listing->at = json_time(document, "at");
    json_to_list(json_at(document, "in_turn"), &listing->in_turn);
    json_to_list(json_at(document, "passing"), &listing->passing);
    for (size_t i = 0; i < view->count; i++)
        if (!read_row(json_array_get(rows, i), &view->instances[i], &census->presences[i]))
            return false;
    return true;
}
