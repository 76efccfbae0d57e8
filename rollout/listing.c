#include "rollout/listing.h"

#define LISTING_FORMAT 1
#define INSTANCE_LIMIT 100000
#define LONGEST_LISTING (5 * MINUTE)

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

static json_t *write_listing(const Record *record, const Census *census, const Listing *listing, Millis now) {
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

static bool read_listing(const json_t *document, Census *census, Listing *listing) {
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

void listing_add_turns(const Record *record, List *ids) {
    EACH_TURN (turn, record) {
        if (!list_has(ids, turn->instance))
            list_add(ids, turn->instance);
        if (*turn->predecessor && !list_has(ids, turn->predecessor))
            list_add(ids, turn->predecessor);
    }
}

/* What kept an instance busy during its turn has ended with that turn. */
static void note_passing(const Census *before, const List *had_turn, const Census *census, List *passing) {
    for (size_t i = 0; before->view.count && i < census->view.count; i++) {
        const Instance *each = &census->view.instances[i];
        const Instance *earlier =
            each->provisioning == PROVISIONING_BUSY ? fleet_view_find(&before->view, each->id) : NULL;
        if (earlier && (earlier->provisioning != PROVISIONING_BUSY || list_has(had_turn, each->id)))
            list_add(passing, each->id);
    }
}

typedef struct {
    json_t *document;
    char version[STORE_VERSION_SIZE];
} StoredListing;

static void stored_listing_clear(StoredListing *stored) {
    json_decref(TAKE(stored->document));
}

/* One that is damaged is only a listing that is due. */
static bool load(FleetServices *services, StoredListing *listing, Error *error) {
    AUTO(stored_clear) Stored stored = {0};
    stored_listing_clear(listing);
    if (!services->store->get(services->store, LISTING_KEY, &stored, error))
        return false;
    SET_TEXT(listing->version, "%s", stored.version);
    listing->document = *stored.version ? json_parse(&stored.body, LISTING_KEY, &(Error){0}) : NULL;
    if (listing->document && json_check_format(listing->document, LISTING_FORMAT, LISTING_KEY, error))
        return true;
    if (listing->document && error->kind == ERROR_REFUSED)
        return false;
    stored_listing_clear(listing);
    listing->document = json_pack("{si}", "format", LISTING_FORMAT);
    return true;
}

static bool save(FleetServices *services, const json_t *document, const char *version, Error *error) {
    AUTO_FREE char *text = json_line(document);
    return services->store->put(services->store, LISTING_KEY, text, version, error);
}

/* Each write is conditional, so that no listing replaces a later one. */
static bool renew(FleetServices *services, const Record *record, StoredListing *stored, Millis lease,
                  Census *census, Listing *listing, Error *error) {
    AUTO_JSON json_t *claimed = json_copy(stored->document);
    json_put_time(claimed, "claimed_until", services_now(services) + lease);
    json_put_text(claimed, "claimed_by", services->identity.instance);
    if (!save(services, claimed, stored->version, error) || !load(services, stored, error))
        return false;
    if (!text_equal(json_text(stored->document, "claimed_by"), services->identity.instance))
        return FAIL(error, ERROR_CONFLICT, "a peer has listed the fleet meanwhile");
    AUTO(census_clear) Census before = {0};
    AUTO(record_clear) Record after = {0};
    if (!read_listing(stored->document, &before, listing))
        census_clear(&before);
    AUTO_LIST List had_turn = {0};
    list_extend(&had_turn, listing->in_turn.items);
    listing_clear(listing);
    *listing = (Listing){services_now(services), .own = true};
    if (!census_take(services, census, error) || !record_load(services, &after, error))
        return false;
    listing_add_turns(record, &listing->in_turn);
    listing_add_turns(&after, &listing->in_turn);
    note_passing(&before, &had_turn, census, &listing->passing);
    AUTO_JSON json_t *document = write_listing(record, census, listing, services_now(services));
    if (save(services, document, stored->version, error))
        return true;
    /* A listing that outlasts its claim must still be stored, or none ever would be. */
    Millis replaces = json_time(stored->document, "at");
    return error->kind == ERROR_CONFLICT && load(services, stored, error) &&
           (json_time(stored->document, "at") == replaces ||
            FAIL(error, ERROR_CONFLICT, "a peer has listed the fleet meanwhile")) &&
           save(services, document, stored->version, error);
}

/* A peer whose turn has ended since is listed as it was during that turn. It gave the turn back either
 * healthy on a new disk, or with a presence that says whether its runners listen again. */
static bool update_returned(FleetServices *services, const Record *record, Census *census, Listing *listing,
                            Error *error) {
    for (size_t i = 0; i < census->view.count; i++) {
        Instance *instance = &census->view.instances[i];
        Presence *presence = &census->presences[i];
        const char *id = instance->id;
        bool succeeded = !presence->listening && record_last_mark(record, "reimages", id) >= listing->at;
        if (instance->leaving || !(succeeded || list_has(&listing->in_turn, id)) ||
            record_find_turn(record, id))
            continue;
        list_add(&listing->passing, id);
        if (!record->halt.note.at &&
            record_last_mark(record, "reimages", id) >= MAX(record->last_request, 1)) {
            instance->running = instance->latest = presence->present = true;
            instance->stopped = instance->unhealthy = presence->outdated = presence->withdrawn = false;
            instance->provisioning = PROVISIONING_DONE;
            presence->listening = MAX(presence->listening, 1);
            presence->answers = record->request.at;
            continue;
        }
        *presence = (Presence){0};
        if (!presence_load(services, instance, presence, error))
            return false;
    }
    return true;
}

bool listing_take(FleetServices *services, const Record *record, bool own, Census *census, Listing *listing,
                  Error *error) {
    AUTO(stored_listing_clear) StoredListing stored = {0};
    if (!load(services, &stored, error))
        return false;
    const json_t *document = stored.document;
    Millis now = services_now(services), poll = services->config->fleet.poll_interval;
    Millis age = llabs(now - json_time(document, "ready"));
    Millis took = MIN(MAX(json_time(document, "ready") - json_time(document, "at"), 0), LONGEST_LISTING);
    Millis lease = 2 * poll + 2 * took, left = json_time(document, "claimed_until") - now;
    bool fits = json_time(document, "request") == record->last_request &&
                json_time(document, "spare") == record->spare.since &&
                json_time(document, "heir") == record->unlisted_heir;
    bool due = age >= (own || !fits ? poll / 2 : poll) && (left <= 0 || left > 2 * lease);
    if (due && renew(services, record, &stored, lease, census, listing, error))
        return true;
    if (due && error->kind != ERROR_CONFLICT)
        return false;
    if (own || !fits || age > 3 * poll + took || !read_listing(stored.document, census, listing))
        return FAIL(error, ERROR_UNAVAILABLE, "waiting for a new listing of the fleet");
    return update_returned(services, record, census, listing, error);
}

void listing_clear(Listing *listing) {
    list_clear(&listing->in_turn);
    list_clear(&listing->passing);
    *listing = (Listing){0};
}
