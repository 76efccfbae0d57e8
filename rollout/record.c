#include "rollout/record.h"

#define HISTORY_LIMIT 200
#define ALERT_LIMIT 100
#define COMMIT_LIMIT 10
#define SIZE_LIMIT (4 * MIB)
#define CONFLICT_TRIES 20
/* The Date header has whole seconds and arrives late, so a smaller difference is noise. */
#define SKEW_NOISE (5 * SECOND)

static const char *const phase_names[PHASE_COUNT] = {
    "none", "draining", "upgrading", "upgraded", "reimaging", "verifying", "forced", "removing",
};
static const char *const spare_phase_names[SPARE_PHASE_COUNT] = {
    "none", "adding", "proving", "serving", "leaving", "removing",
};

const char *phase_name(Phase phase) {
    return phase_names[phase];
}

const char *spare_phase_name(SparePhase phase) {
    return spare_phase_names[phase];
}

Note note_make(Millis at, const char *by, const char *reason) {
    Note note = {.at = at};
    SET_TEXT(note.by, "%s", text_or(by, ""));
    SET_TEXT(note.reason, "%s", text_or(reason, ""));
    text_defuse(note.by);
    text_defuse(note.reason);
    return note;
}

static bool read_note(const json_t *document, const char *key, Note *note) {
    const json_t *object = json_at(document, key);
    if (object)
        *note = note_make(json_time(object, "at"), json_text(object, "by"), json_text(object, "reason"));
    return !object || note->at > 0;
}

static bool read_turn(const json_t *object, Turn *turn) {
    for (Phase phase = PHASE_DRAINING; phase < PHASE_COUNT; phase++)
        if (text_equal(json_text(object, "phase"), phase_names[phase]))
            turn->phase = phase;
    READ_TEXT(turn->instance, object, "instance");
    READ_TEXT(turn->install_id, object, "install_id");
    READ_TEXT(turn->model, object, "model");
    turn->since = json_time(object, "since");
    turn->deadline = json_time(object, "deadline");
    turn->attempts = MIN(MAX(json_int(object, "attempts"), 0), 100000);
    turn->runners = MIN(MAX(json_int(object, "runners"), 0), 100000);
    turn->fleet_size = MIN(MAX(json_int(object, "fleet_size"), 0), 100000);
    turn->insist = json_flag(object, "insist");
    turn->forced = json_flag(object, "forced");
    turn->retry = json_flag(object, "retry");
    turn->retire = json_flag(object, "retire");
    bool has_disk = turn->phase != PHASE_REIMAGING || *turn->install_id;
    return !object ||
           (turn->phase && text_is_word(turn->instance, "-_") && turn->since && turn->deadline && has_disk);
}

static bool read_spare(const json_t *object, Spare *spare) {
    for (SparePhase phase = SPARE_ADDING; phase < SPARE_PHASE_COUNT; phase++)
        if (text_equal(json_text(object, "phase"), spare_phase_names[phase]))
            spare->phase = phase;
    READ_TEXT(spare->instance, object, "instance");
    READ_TEXT(spare->version, object, "version");
    spare->capacity = MIN(json_int(object, "capacity"), 100000);
    spare->runners = MIN(MAX(json_int(object, "runners"), 0), 100000);
    spare->since = json_time(object, "since");
    spare->deadline = json_time(object, "deadline");
    json_to_list(json_at(object, "others"), &spare->others);
    return !object || (spare->phase && spare->capacity > 0 && spare->since && spare->deadline &&
                       spare->others.count && !list_has(&spare->others, spare->instance));
}

/* It only spaces requests out, so one that makes no sense is dropped. */
static void read_queue(const json_t *object, Queue *queue) {
    queue->size = MIN(MAX(json_int(object, "size"), 0), 100000);
    queue->left = MIN(MAX(json_int(object, "left"), 0), queue->size);
    queue->at = json_time(object, "at");
    READ_TEXT(queue->next, object, "next");
    if (!queue->size)
        *queue = (Queue){0};
}

bool record_parse(const Buf *text, Record *record, Error *error) {
    if (text->length > SIZE_LIMIT)
        return FAIL(error, ERROR_FAILED, "the fleet record is larger than the limit of 4 MiB");
    const json_t *document = record->document = json_parse(text, "the fleet record", error);
    if (!document || !json_check_format(document, RECORD_FORMAT, "the fleet record", error))
        return false;
    READ_TEXT(record->halt.instance, document, "halt.instance");
    READ_TEXT(record->halt.model, document, "halt.model");
    SET_TEXT(record->fleet_state, "%s", text_or(json_text(document, "fleet_state"), ""));
    record->halt.overdue = json_flag(document, "halt.overdue");
    record->halt.spare = json_flag(document, "halt.spare");
    record->wants_spare = json_flag(document, "request.spare");
    record->waives_spare = json_flag(document, "request.no_spare");
    record->urgent = json_flag(document, "request.urgent");
    record->last_request = json_time(document, "last_request");
    record->free_since = json_time(document, "free_since");
    read_queue(json_at(document, "queue"), &record->queue);
    json_to_list(json_at(document, "turn.elders"), &record->elders);
    /* A part that cannot be read must not pass for one that is absent. */
    if (read_note(document, "request", &record->request) && read_note(document, "pause", &record->pause) &&
        read_note(document, "applying", &record->applying) && read_note(document, "hold", &record->hold) &&
        read_note(document, "halt", &record->halt.note) &&
        read_turn(json_at(document, "turn"), &record->turn) &&
        read_spare(json_at(document, "spare"), &record->spare))
        return true;
    return FAIL(error, ERROR_FAILED, "the fleet record is damaged");
}

bool record_load(Site *site, Record *record, Error *error) {
    record_clear(record);
    Stored stored = {0};
    bool ok = site->store->get(site->store, RECORD_KEY, &stored, error);
    AUTO_BUF Buf body = stored.body;
    if (!ok)
        return false;
    Millis skew = stored.server_time ? stored.server_time - site->clock->now(site->clock) : site->skew;
    if (llabs(skew - site->skew) > SKEW_NOISE)
        site->skew = llabs(skew) > SKEW_NOISE ? skew : 0;
    SET_TEXT(record->version, "%s", stored.version);
    if (!*stored.version)
        record->document = json_pack("{si ss}", "format", RECORD_FORMAT, "fleet", site->identity.fleet);
    if (!*stored.version || record_parse(&body, record, error))
        return true;
    if (error->kind == ERROR_FAILED)
        error_set(error, ERROR_REFUSED,
                  "%s. Restore an earlier version of " RECORD_KEY
                  " in %s, or delete it once every instance is up",
                  error->text, site->config->fleet.store);
    return false;
}

static json_t *child(json_t *parent, const char *key, bool array) {
    const json_t *found = json_object_get(parent, key);
    if (array ? !json_is_array(found) : !json_is_object(found))
        json_object_set_new(parent, key, array ? json_array() : json_object());
    return json_object_get(parent, key);
}

static json_t *write_note(json_t *document, const char *key, const Note *note) {
    if (!note->at) {
        json_object_del(document, key);
        return NULL;
    }
    json_t *object = child(document, key, false);
    json_put_time(object, "at", note->at);
    json_put_text(object, "by", note->by);
    json_put_text(object, "reason", note->reason);
    return object;
}

/* Written only when set, so that a record from before the flag comes back unchanged. */
static void write_rare_flag(json_t *object, const char *key, bool flag) {
    if (flag)
        json_put_flag(object, key, true);
    else
        json_object_del(object, key);
}

static void write_spare(json_t *object, const Spare *spare) {
    json_put_text(object, "phase", spare_phase_name(spare->phase));
    json_put_text(object, "instance", text_or(spare->instance, NULL));
    json_put_text(object, "version", spare->version);
    json_put_int(object, "capacity", spare->capacity);
    json_put_int(object, "runners", spare->runners);
    json_put_time(object, "since", spare->since);
    json_put_time(object, "deadline", spare->deadline);
    json_object_set_new(object, "others", json_from_list(&spare->others));
}

static void write_turn(json_t *object, const Turn *turn, const List *elders) {
    json_put_text(object, "instance", turn->instance);
    json_put_text(object, "phase", phase_name(turn->phase));
    json_put_time(object, "since", turn->since);
    json_put_time(object, "deadline", turn->deadline);
    json_put_text(object, "install_id", turn->install_id);
    json_put_text(object, "model", turn->model);
    json_put_int(object, "attempts", turn->attempts);
    json_put_int(object, "runners", turn->runners);
    json_put_int(object, "fleet_size", turn->fleet_size);
    json_put_flag(object, "insist", turn->insist);
    json_put_flag(object, "forced", turn->forced);
    write_rare_flag(object, "retry", turn->retry);
    write_rare_flag(object, "retire", turn->retire);
    if (elders->count)
        json_object_set_new(object, "elders", json_from_list(elders));
    else
        json_object_del(object, "elders");
}

static void write_queue(json_t *object, const Queue *queue) {
    json_put_int(object, "size", queue->size);
    json_put_int(object, "left", queue->left);
    json_put_text(object, "next", text_or(queue->next, NULL));
    json_put_time(object, "at", queue->at);
}

void record_encode(Record *record) {
    json_t *document = record->document;
    json_t *request = write_note(document, "request", &record->request);
    write_rare_flag(request, "spare", record->wants_spare);
    write_rare_flag(request, "no_spare", record->waives_spare);
    write_rare_flag(request, "urgent", record->urgent);
    write_note(document, "pause", &record->pause);
    write_note(document, "applying", &record->applying);
    write_note(document, "hold", &record->hold);
    json_t *halt = write_note(document, "halt", &record->halt.note);
    if (halt) {
        json_put_text(halt, "instance", record->halt.instance);
        json_put_text(halt, "model", record->halt.model);
        json_put_flag(halt, "overdue", record->halt.overdue);
        write_rare_flag(halt, "spare", record->halt.spare);
    }
    if (record->spare.phase)
        write_spare(child(document, "spare", false), &record->spare);
    else
        json_object_del(document, "spare");
    if (record->turn.phase)
        write_turn(child(document, "turn", false), &record->turn, &record->elders);
    else
        json_object_del(document, "turn");
    if (record->queue.size)
        write_queue(child(document, "queue", false), &record->queue);
    else
        json_object_del(document, "queue");
    json_put_time(document, "last_request", record->last_request);
    json_put_time(document, "free_since", record->free_since);
    json_put_text(document, "fleet_state", text_or(record->fleet_state, NULL));
}

bool record_save(Site *site, Record *record, Error *error) {
    record_encode(record);
    AUTO_FREE char *text = json_line(record->document);
    return site->store->put(site->store, RECORD_KEY, text, record->version, error);
}

bool record_update(Site *site, RecordEdit *edit, const void *context, Error *error) {
    for (int attempt = 1;; attempt++) {
        AUTO(record_clear) Record record = {0};
        if (!record_load(site, &record, error))
            return false;
        record_encode(&record);
        AUTO_JSON json_t *before = json_deep_copy(record.document);
        if (!edit(&record, site_now(site), context, error))
            return false;
        record_encode(&record);
        if (json_equal(before, record.document) || record_save(site, &record, error))
            return true;
        if (error->kind != ERROR_CONFLICT || attempt == CONFLICT_TRIES)
            return false;
    }
}

void record_clear(Record *record) {
    json_decref(record->document);
    list_clear(&record->spare.others);
    list_clear(&record->elders);
    *record = (Record){0};
}

void record_log(Record *record, Millis now, const char *event, const char *instance, const char *detail) {
    json_t *history = child(record->document, "history", true), *entry = json_object();
    int64_t last = json_int(json_array_get(history, json_array_size(history) - 1), "number");
    json_put_int(entry, "number", MIN(last, INT64_MAX - 1) + 1);
    json_put_time(entry, "at", now);
    json_put_text(entry, "event", event);
    json_put_text(entry, "instance", text_or(instance, NULL));
    json_put_text(entry, "detail", text_or(detail, NULL));
    if (text_in(event, (const char *const[]){"applied", "halted", "finished", NULL}) &&
        json_at(record->document, "commits"))
        json_object_set_new(entry, "commits", json_deep_copy(json_at(record->document, "commits")));
    json_array_append_new(history, entry);
    while (json_array_size(history) > HISTORY_LIMIT)
        json_array_remove(history, 0);
}

static json_t *last_entry(const Record *record, const char *event) {
    const json_t *history = json_at(record->document, "history");
    for (size_t i = json_array_size(history); i-- > 0;)
        if (text_equal(json_text(json_array_get(history, i), "event"), event))
            return json_array_get(history, i);
    return NULL;
}

Millis record_last_event(const Record *record, const char *event) {
    return json_time(last_entry(record, event), "at");
}

bool record_alert(Record *record, Millis now, const char *state, const char *text) {
    json_t *alerts = json_at(record->document, "alerts");
    if (!text) {
        json_object_del(alerts, state);
        return false;
    }
    bool known = json_object_get(alerts, state) != NULL;
    if (text_equal(json_text(json_object_get(alerts, state), "text"), text) ||
        (!known && json_object_size(alerts) >= ALERT_LIMIT))
        return false;
    json_t *alert = json_child(json_child(record->document, "alerts"), state);
    AUTO_FREE char *detail = xasprintf("%s: %s", state, text);
    json_put_time(alert, "since", now);
    json_put_text(alert, "text", text);
    record_log(record, now, "state-alert", NULL, detail);
    return true;
}

void record_request(Record *record, Millis now, const char *by, const char *reason) {
    record->last_request = now;
    /* What was waived for the attempt that halted is not waived for the next. */
    if (record->halt.note.at)
        record->urgent = record->waives_spare = false;
    if (record->halt.spare) {
        record->halt = (Halt){0};
        record_log(record, now, "resumed", NULL, by);
    }
    if (record->request.at)
        return;
    record->request = note_make(now, by, reason);
    AUTO_FREE char *detail = xasprintf("%s (%s)", record->request.reason, record->request.by);
    record_log(record, now, "requested", NULL, detail);
}

void record_add_commit(Record *record, Millis now, const char *commit, const char *job_url) {
    /* Those that led to a halt keep their verdict. */
    const char *judged = NULL;
    json_t *failed = record->halt.note.at ? json_at(last_entry(record, "halted"), "commits") : NULL,
           *job = NULL;
    json_object_foreach (failed, judged, job)
        json_object_del(json_at(record->document, "commits"), judged);
    if (!commit || json_object_get(json_at(record->document, "commits"), commit) ||
        json_object_size(json_at(record->document, "commits")) >= COMMIT_LIMIT)
        return;
    json_put_text(child(record->document, "commits", false), commit, text_or(job_url, ""));
    record_log(record, now, "applied", NULL, commit);
}

void record_set_phase(Record *record, Phase phase, Millis now, const FleetConfig *config) {
    Millis allowed = config->operation_timeout + config->quiet_period;
    if (phase == PHASE_DRAINING || phase == PHASE_UPGRADED)
        allowed = config->drain_timeout + config->operation_timeout;
    if (phase == PHASE_VERIFYING)
        allowed = config->health_timeout;
    if (phase == PHASE_DRAINING || phase == PHASE_FORCED)
        list_clear(&record->elders);
    record->turn.phase = phase;
    record->turn.since = now;
    record->turn.deadline = now + allowed;
    if (record->halt.overdue)
        record->halt = (Halt){0};
}

bool record_is_rolling(const Record *record) {
    return record->request.at || record->turn.phase || record->spare.phase;
}

bool record_needs_spare(const Record *record, const FleetConfig *config) {
    return !record->waives_spare && (record->wants_spare || text_is_true(config->spare));
}

void record_free_turn(Record *record, Millis now) {
    record->turn = (Turn){0};
    record->free_since = now;
    list_clear(&record->elders);
}

void record_expect_successor(Record *record, const FleetView *view) {
    list_clear(&record->elders);
    for (size_t i = 0; i < view->count; i++)
        list_add(&record->elders, view->instances[i].id);
}

void record_owe_reimage(Record *record, const char *instance, bool owed) {
    write_rare_flag(child(record->document, "owed", false), instance, owed);
    if (!json_object_size(json_at(record->document, "owed")))
        json_object_del(record->document, "owed");
}

bool record_owes_reimage(const Record *record, const char *instance) {
    return json_is_true(json_object_get(json_at(record->document, "owed"), instance)) &&
           !text_equal(record->turn.instance, instance);
}
