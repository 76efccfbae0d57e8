/* The record as JSON. */
#include "rollout/record.h"

#define SIZE_LIMIT (4 * MIB)
#define TURN_LIMIT 1000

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

static bool read_turn(json_t *object, Turn *turn) {
    *turn = (Turn){.stored = object};
    for (Phase phase = PHASE_DRAINING; phase < PHASE_COUNT; phase++)
        if (text_equal(json_text(object, "phase"), phase_names[phase]))
            turn->phase = phase;
    READ_TEXT(turn->instance, object, "instance");
    READ_TEXT(turn->install_id, object, "install_id");
    READ_TEXT(turn->model, object, "model");
    READ_TEXT(turn->registration, object, "registration");
    READ_TEXT(turn->zone, object, "zone");
    READ_TEXT(turn->fault_domain, object, "fault_domain");
    READ_TEXT(turn->predecessor, object, "predecessor");
    turn->drained_at = json_time(object, "drained_at");
    turn->called_at = json_time(object, "called_at");
    turn->failed_at = json_time(object, "failed_at");
    turn->only_late = json_flag(object, "only_late");
    turn->shared = json_flag(object, "shared");
    turn->since = json_time(object, "since");
    turn->deadline = json_time(object, "deadline");
    turn->attempts = MIN(MAX(json_int(object, "attempts"), 0), 100000);
    turn->runners = MIN(MAX(json_int(object, "runners"), 0), 100000);
    turn->fleet_size = MIN(MAX(json_int(object, "fleet_size"), 0), 100000);
    turn->insist = json_flag(object, "insist");
    turn->forced = json_flag(object, "forced");
    turn->retry = json_flag(object, "retry");
    turn->mends = json_flag(object, "mends");
    turn->retire = json_flag(object, "retire");
    bool has_disk = turn->phase != PHASE_REIMAGING || *turn->install_id;
    return turn->phase && text_is_word(turn->instance, "-_") && turn->since && turn->deadline && has_disk;
}

/* The first stands where release 0.1 looks for the only one. */
static bool read_turns(Record *record) {
    json_t *first = json_at(record->document, "turn"), *more = json_at(record->document, "more_turns");
    if ((more && !json_is_array(more)) || json_array_size(more) > TURN_LIMIT)
        return false;
    json_to_list(json_at(first, "elders"), &record->earlier_instances);
    if (first && !read_turn(first, APPEND(record->turns, record->turn_count)))
        return false;
    if (first)
        record->turns->awaits_successor = record->earlier_instances.count > 0;
    if (!record->earlier_instances.count)
        json_to_list(json_at(record->document, "elders"), &record->earlier_instances);
    JSON_EACH (object, more) {
        /* That release may have given the instance a turn again. */
        if (record->turn_count && text_equal(json_text(object, "instance"), record->turns->instance))
            continue;
        Turn *turn = APPEND(record->turns, record->turn_count);
        if (!read_turn((json_t *)object, turn))
            return false;
        turn->awaits_successor = json_flag(object, "awaits_successor") && record->earlier_instances.count;
        turn->shared = record->turns->shared = true;
    }
    return true;
}

static void read_batch(const json_t *object, Batch *batch) {
    batch->limit = MIN(MAX(json_int(object, "limit"), 0), TURN_LIMIT);
    batch->proved = MIN(MAX(json_int(object, "proved"), 0), 100000);
    batch->request = json_time(object, "request");
    batch->paid_at = json_time(object, "paid_at");
    batch->upgrade_length = MIN(MAX(json_int(object, "upgrade_ms"), 0), DAY);
    batch->reimage_length = MIN(MAX(json_int(object, "reimage_ms"), 0), DAY);
    READ_TEXT(batch->model, object, "model");
}

static bool read_spare(const json_t *object, Spare *spare) {
    for (SparePhase phase = SPARE_ADDING; phase < SPARE_PHASE_COUNT; phase++)
        if (text_equal(json_text(object, "phase"), spare_phase_names[phase]))
            spare->phase = phase;
    READ_TEXT(spare->instance, object, "instance");
    READ_TEXT(spare->version, object, "version");
    READ_TEXT(spare->registration, object, "registration");
    spare->capacity = MIN(json_int(object, "capacity"), 100000);
    spare->more = MIN(MAX(json_int(object, "more"), 0), TURN_LIMIT);
    spare->growing = json_flag(object, "growing") && spare->phase == SPARE_SERVING;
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
    READ_TEXT(record->halt.registration, document, "halt.registration");
    READ_TEXT(record->accepted_registration, document, "accepted_registration");
    SET_TEXT(record->fleet_state, "%s", text_or(json_text(document, "fleet_state"), ""));
    record->halt.overdue = json_flag(document, "halt.overdue");
    record->halt.spare = json_flag(document, "halt.spare");
    record->wants_spare = json_flag(document, "request.spare");
    record->waives_spare = json_flag(document, "request.no_spare");
    record->urgent = json_flag(document, "request.urgent");
    record->last_request = json_time(document, "last_request");
    record->free_since = json_time(document, "free_since");
    read_queue(json_at(document, "queue"), &record->queue);
    record->earlier_size = MIN(MAX(json_int(document, "earlier_size"), 0), 100000);
    record->unlisted_heir = json_time(document, "unlisted_heir");
    read_batch(json_at(document, "batch"), &record->batch);
    record->surge_cut = json_flag(document, "request.surge_cut");
    record->turn_length = MIN(MAX(json_int(document, "turn_seconds"), 0), DAY / SECOND) * SECOND;
    /* A part that cannot be read must not pass for one that is absent. */
    if (note_read(document, "request", &record->request) && note_read(document, "pause", &record->pause) &&
        note_read(document, "applying", &record->applying) && note_read(document, "hold", &record->hold) &&
        note_read(document, "halt", &record->halt.note) && read_turns(record) &&
        read_spare(json_at(document, "spare"), &record->spare))
        return true;
    return FAIL(error, ERROR_FAILED, "the fleet record is damaged");
}

/* Written only when set, so that a record from before the flag comes back unchanged. */
static void write_rare_flag(json_t *object, const char *key, bool flag) {
    if (flag)
        json_put_flag(object, key, true);
    else
        json_object_del(object, key);
}

static void write_rare_text(json_t *object, const char *key, const char *text) {
    if (*text)
        json_put_text(object, key, text);
    else
        json_object_del(object, key);
}

static void write_rare_time(json_t *object, const char *key, Millis instant) {
    write_rare_text(object, key, instant ? time_text(instant).text : "");
}

/* Takes `value`, which is NULL to remove the key. */
static void write_rare(json_t *object, const char *key, json_t *value) {
    if (value)
        json_object_set_new(object, key, value);
    else
        json_object_del(object, key);
}

static void write_spare(json_t *object, const Spare *spare) {
    json_put_text(object, "phase", spare_phase_name(spare->phase));
    json_put_text(object, "instance", text_or(spare->instance, NULL));
    json_put_text(object, "version", spare->version);
    json_put_int(object, "capacity", spare->capacity);
    write_rare(object, "more", spare->more ? json_integer(spare->more) : NULL);
    write_rare_flag(object, "growing", spare->growing);
    json_put_int(object, "runners", spare->runners);
    write_rare_text(object, "registration", spare->registration);
    json_put_time(object, "since", spare->since);
    json_put_time(object, "deadline", spare->deadline);
    json_object_set_new(object, "others", json_from_list(&spare->others));
}

static json_t *write_turn(Turn *turn) {
    json_t *object = turn->stored = turn->stored ? json_copy(turn->stored) : json_object();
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
    write_rare_text(object, "registration", turn->registration);
    write_rare_flag(object, "mends", turn->mends);
    write_rare_flag(object, "retire", turn->retire);
    write_rare_text(object, "zone", turn->zone);
    write_rare_text(object, "fault_domain", turn->fault_domain);
    write_rare_text(object, "predecessor", turn->predecessor);
    write_rare_time(object, "drained_at", turn->drained_at);
    write_rare_time(object, "called_at", turn->called_at);
    write_rare_time(object, "failed_at", turn->failed_at);
    write_rare_flag(object, "only_late", turn->failed_at && turn->only_late);
    write_rare_flag(object, "shared", turn->shared);
    return object;
}

static void write_turns(Record *record) {
    json_t *first = NULL, *more = record->turn_count > 1 ? json_array() : NULL;
    bool more_await = false;
    EACH_TURN (turn, record) {
        json_t *object = write_turn(turn);
        write_rare_flag(object, "awaits_successor", first && turn->awaits_successor);
        write_rare(object, "elders",
                   !first && turn->awaits_successor ? json_from_list(&record->earlier_instances) : NULL);
        more_await |= first && turn->awaits_successor;
        if (first)
            json_array_append_new(more, object);
        else
            first = object;
    }
    write_rare(record->document, "turn", first);
    write_rare(record->document, "more_turns", more);
    bool awaits = more_await || record_first_turn(record)->awaits_successor;
    write_rare(record->document, "earlier_size",
               awaits && record->earlier_size ? json_integer(record->earlier_size) : NULL);
    write_rare(record->document, "elders", more_await ? json_from_list(&record->earlier_instances) : NULL);
}

static void write_batch(json_t *object, const Batch *batch) {
    json_put_int(object, "limit", batch->limit);
    json_put_int(object, "proved", batch->proved);
    json_put_text(object, "model", batch->model);
    json_put_time(object, "request", batch->request);
    write_rare_time(object, "paid_at", batch->paid_at);
    write_rare(object, "upgrade_ms", batch->upgrade_length ? json_integer(batch->upgrade_length) : NULL);
    write_rare(object, "reimage_ms", batch->reimage_length ? json_integer(batch->reimage_length) : NULL);
}

static void write_queue(json_t *object, const Queue *queue) {
    json_put_int(object, "size", queue->size);
    json_put_int(object, "left", queue->left);
    json_put_text(object, "next", text_or(queue->next, NULL));
    json_put_time(object, "at", queue->at);
}

void record_encode(Record *record) {
    json_t *document = record->document;
    json_t *request = note_write(document, "request", &record->request);
    write_rare_flag(request, "spare", record->wants_spare);
    write_rare_flag(request, "no_spare", record->waives_spare);
    write_rare_flag(request, "urgent", record->urgent);
    write_rare_flag(request, "surge_cut", record->surge_cut);
    note_write(document, "pause", &record->pause);
    note_write(document, "applying", &record->applying);
    note_write(document, "hold", &record->hold);
    json_t *halt = note_write(document, "halt", &record->halt.note);
    if (halt) {
        json_put_text(halt, "instance", record->halt.instance);
        json_put_text(halt, "model", record->halt.model);
        json_put_flag(halt, "overdue", record->halt.overdue);
        write_rare_flag(halt, "spare", record->halt.spare);
        write_rare_text(halt, "registration", record->halt.registration);
    }
    write_rare_text(document, "accepted_registration", record->accepted_registration);
    if (record->spare.phase)
        write_spare(json_child(document, "spare"), &record->spare);
    else
        json_object_del(document, "spare");
    write_turns(record);
    write_rare_time(document, "unlisted_heir", record->unlisted_heir);
    if (record->batch.limit > 1)
        write_batch(json_child(document, "batch"), &record->batch);
    else
        json_object_del(document, "batch");
    write_rare(document, "turn_seconds",
               record->turn_length ? json_integer((record->turn_length + SECOND - 1) / SECOND) : NULL);
    if (record->queue.size)
        write_queue(json_child(document, "queue"), &record->queue);
    else
        json_object_del(document, "queue");
    json_put_time(document, "last_request", record->last_request);
    json_put_time(document, "free_since", record->free_since);
    json_put_text(document, "fleet_state", text_or(record->fleet_state, NULL));
}
