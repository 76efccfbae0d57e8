/* A document for each channel holds the last entry told, and a lease on the next. So one instance sends each
 * entry, and another does if that one dies: at least once. */
#include "supervisor/notify/notice.h"

#include "base/log.h"
#include "rollout/record.h"

#define OUTBOX_FORMAT 1
/* Longer than a send can take. */
#define LEASE (2 * MINUTE)
#define OLDEST DAY
/* A channel that is new does not replay the history. */
#define OLDEST_AT_FIRST (10 * MINUTE)

typedef struct {
    FleetServices *services;
    char key[64], version[STORE_VERSION_SIZE];
    json_t *document;
} Outbox;

static void outbox_clear(Outbox *outbox) {
    json_decref(TAKE(outbox->document));
}

static bool load(Outbox *outbox, Error *error) {
    AUTO(stored_clear) Stored stored = {0};
    outbox_clear(outbox);
    if (!outbox->services->store->get(outbox->services->store, outbox->key, &stored, error))
        return false;
    SET_TEXT(outbox->version, "%s", stored.version);
    outbox->document = *stored.version ? json_parse(&stored.body, outbox->key, error) : NULL;
    if (outbox->document)
        return json_check_format(outbox->document, OUTBOX_FORMAT, outbox->key, error);
    outbox->document = json_pack("{si}", "format", OUTBOX_FORMAT);
    json_put_time(outbox->document, "at", services_now(outbox->services) - OLDEST_AT_FIRST);
    return true;
}

static bool save(Outbox *outbox, Error *error) {
    AUTO_FREE char *text = json_line(outbox->document);
    return outbox->services->store->put(outbox->services->store, outbox->key, text, outbox->version, error) &&
           load(outbox, error);
}

/* By its place if the last one told is still there, since the instances' clocks differ. */
static size_t first_untold(const json_t *history, const json_t *told) {
    size_t count = json_array_size(history), later = count;
    for (size_t i = count; i-- > 0;) {
        const json_t *entry = json_array_get(history, i);
        if (json_time(entry, "at") == json_time(told, "at") &&
            json_int(entry, "number") == json_int(told, "number"))
            return i + 1;
        later = json_time(entry, "at") > json_time(told, "at") ? i : later;
    }
    return later;
}

static bool deliver(Outbox *outbox, const Channel *channel, const Notice *notice, Error *error) {
    FleetServices *services = outbox->services;
    const char *self = services->identity.instance;
    Millis left = json_time(outbox->document, "lease.until") - services_now(services);
    if (left > 0 && left <= 2 * LEASE && !text_equal(json_text(outbox->document, "lease.instance"), self))
        return FAIL(error, ERROR_CONFLICT, "a peer is sending");
    int64_t tries = MIN(json_int(outbox->document, "lease.tries"), INT32_MAX) + 1;
    json_put_int(json_child(outbox->document, "lease"), "tries", tries);
    json_put_text(json_child(outbox->document, "lease"), "instance", self);
    json_put_time(json_child(outbox->document, "lease"), "until", services_now(services) + LEASE);
    if (!save(outbox, error))
        return false;
    if (channel->send(services, notice, error))
        log_event(LOG_INFO, "notified", NULL, "%s: sent '%s'", channel->name, notice->event);
    else if (error->kind == ERROR_REFUSED || (channel->tries && tries >= channel->tries))
        log_event(LOG_ERR, "notify-failed", NULL, "%s: dropped '%s': %s", channel->name, notice->event,
                  error->text);
    else
        return FAIL_WITHIN(error, "%s", channel->name);
    json_object_del(outbox->document, "lease");
    json_put_time(outbox->document, "at", json_time(notice->entry, "at"));
    json_put_int(outbox->document, "number", json_int(notice->entry, "number"));
    return save(outbox, error);
}

bool outbox_deliver(FleetServices *services, const Channel *channel, Error *error) {
    AUTO(record_clear) Record record = {0};
    AUTO(outbox_clear) Outbox outbox = {services};
    SET_TEXT(outbox.key, "told/%s.json", channel->name);
    if (!load(&outbox, error) || !record_load(services, &record, error))
        return false;
    const json_t *history = json_at(record.document, "history");
    for (size_t i = first_untold(history, outbox.document); i < json_array_size(history); i++) {
        Notice notice = notice_from(services->identity.fleet, json_array_get(history, i));
        if (!channel->wants(&notice) || json_time(notice.entry, "at") < services_now(services) - OLDEST)
            continue;
        if (!deliver(&outbox, channel, &notice, error))
            return false;
        /* A peer has gone on between our write and our read. */
        if (json_int(outbox.document, "number") != json_int(notice.entry, "number"))
            return FAIL(error, ERROR_CONFLICT, "a peer is sending");
    }
    return true;
}
