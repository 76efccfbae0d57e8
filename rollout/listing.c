#include "rollout/listing.h"

#define LONGEST_LISTING (5 * MINUTE)
#define SECOND_LOOKS 20
#define LONGEST_ANSWER (10 * SECOND)
#define ANSWER_LOOKS 8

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
    for (size_t i = 0; i < census->view.count; i++) {
        const Instance *each = &census->view.instances[i];
        const Instance *earlier =
            each->provisioning == PROVISIONING_BUSY ? fleet_view_find(&before->view, each->id) : NULL;
        if (earlier && (earlier->provisioning != PROVISIONING_BUSY || list_has(had_turn, each->id)))
            list_add(passing, each->id);
    }
}

/* A fleet's first listing has no earlier one to tell a short change from one that lasts. */
static void look_again(Fleet *fleet, const Census *census, List *passing) {
    size_t looks = 0;
    for (size_t i = 0; i < census->view.count && looks < SECOND_LOOKS; i++) {
        const Instance *each = &census->view.instances[i];
        Instance now;
        if (each->provisioning != PROVISIONING_BUSY || each->leaving)
            continue;
        looks++;
        if (!fleet->instance(fleet, each->id, &now, &(Error){0})) /* it may be throttling */
            return;
        if (now.provisioning == PROVISIONING_DONE && now.running)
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

/* The first listing after a request begins before every supervisor has seen that request. */
static bool await_answers(FleetServices *services, const Record *record, Census *census, Error *error) {
    Millis patience = MIN(services->config->fleet.poll_interval / 2, LONGEST_ANSWER);
    for (;;) {
        bool silent = false;
        for (size_t i = 0; i < census->view.count; i++) {
            Presence *presence = &census->presences[i];
            if (!presence_is_silent(presence, record->request.at))
                continue;
            *presence = (Presence){0};
            if (!presence_load(services, &census->view.instances[i], presence, error))
                return false;
            silent |= presence_is_silent(presence, record->request.at);
        }
        if (!silent || llabs(services_now(services) - record->request.at) >= patience)
            return true;
        services->clock->sleep(services->clock, patience / ANSWER_LOOKS);
    }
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
    if (!listing_from_json(stored->document, &before, listing))
        census_clear(&before);
    AUTO_LIST List had_turn = {0};
    list_extend(&had_turn, listing->in_turn.items);
    listing_clear(listing);
    *listing = (Listing){services_now(services), .own = true};
    if (!census_take(services, census, error) || !await_answers(services, record, census, error) ||
        !record_load(services, &after, error))
        return false;
    listing_add_turns(record, &listing->in_turn);
    listing_add_turns(&after, &listing->in_turn);
    if (before.view.count)
        note_passing(&before, &had_turn, census, &listing->passing);
    else
        look_again(services->fleet, census, &listing->passing);
    AUTO_JSON json_t *document = listing_to_json(record, census, listing, services_now(services));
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
    /* A holder is out of service while it lists, so it leaves a long listing to those who wait. */
    Millis lasts = poll + (record_find_turn(record, services->identity.instance) ? MIN(took, poll) : 0);
    bool due = age >= (own || !fits ? poll / 2 : lasts) && (left <= 0 || left > 2 * lease);
    if (due && renew(services, record, &stored, lease, census, listing, error))
        return true;
    if (due && error->kind != ERROR_CONFLICT)
        return false;
    if (own || !fits || age > 3 * poll + took || !listing_from_json(stored.document, census, listing))
        return FAIL(error, ERROR_UNAVAILABLE, "waiting for a new listing of the fleet");
    return update_returned(services, record, census, listing, error);
}

void listing_clear(Listing *listing) {
    list_clear(&listing->in_turn);
    list_clear(&listing->passing);
    *listing = (Listing){0};
}
