/* The one reader and the one writer of a claim's stored form. */
#include "recovery/claim.h"

typedef enum {
    TEXT,
    WHO,
    TIME,
    NUMBER,
    FLAG,
    ANSWER,
    PROCESS,
    JSON
} Type;

#define FIELD(name, type)                                                                                    \
    { #name, type, offsetof(Claim, name) }

// clang-format off
static const struct {
    const char *key;
    Type type;
    size_t offset;
} fields[] = {
    FIELD(kind, TEXT), FIELD(who, WHO), FIELD(at, TIME), FIELD(ended_at, TIME), FIELD(machine, JSON),
    FIELD(process, PROCESS), {"scribe", PROCESS, offsetof(Claim, recorder)}, FIELD(group, NUMBER),
    FIELD(member_of, NUMBER), FIELD(lock_id, TEXT), FIELD(account, TEXT), FIELD(lineage, TEXT),
    FIELD(plan, TEXT), FIELD(job_url, TEXT), FIELD(commit, TEXT), FIELD(creates, NUMBER),
    {"clock_behind_ms", NUMBER, offsetof(Claim, clock_behind)}, FIELD(changes, FLAG), FIELD(keeps_lock, FLAG),
    FIELD(journal, FLAG), FIELD(saves_each, FLAG), FIELD(unplanned, FLAG), FIELD(lockless, FLAG),
    FIELD(state_assumed, FLAG), FIELD(waits, ANSWER), FIELD(clean, ANSWER), FIELD(orderly, FLAG),
    FIELD(saved, FLAG), FIELD(lock_failed, FLAG), FIELD(interrupted, FLAG), FIELD(declared_dead, TEXT),
    FIELD(seen_by, TEXT), FIELD(unlocked, ANSWER), FIELD(lock_gone, FLAG), FIELD(dismissed_whole, FLAG),
    FIELD(kept, ANSWER), FIELD(harmless, ANSWER), FIELD(lent_to, JSON), FIELD(open, JSON),
    FIELD(weighed_events, JSON), FIELD(dismissed, JSON), FIELD(rejected, JSON), FIELD(found, JSON),
    FIELD(stored_early, JSON),
};
// clang-format on

Claim claim_read(const char *id, const json_t *stored) {
    Claim claim = {stored ? id : NULL};
    for (size_t i = 0; i < COUNT(fields); i++) {
        const char *key = fields[i].key;
        void *field = (char *)&claim + fields[i].offset;
        json_t *value = json_at(stored, key);
        // clang-format off
        switch (value ? fields[i].type : JSON) {
        case TEXT: *(const char **)field = json_string_value(value); break;
        case WHO: SET_TEXT(claim.who, "%s", text_or(json_string_value(value), "")); break;
        case TIME: *(Millis *)field = json_time(stored, key); break;
        case NUMBER: *(int64_t *)field = json_int(stored, key); break;
        case FLAG: *(bool *)field = json_is_true(value); break;
        case ANSWER: *(Answer *)field = answer_of(json_is_true(value)); break;
        case PROCESS: *(ProcessId *)field = json_process(stored, key); break;
        case JSON: if (value) *(json_t **)field = value; break;
        }
        // clang-format on
    }
    return claim;
}

Claim claim_find(const json_t *ledger, const char *id) {
    return claim_read(id, json_object_get(json_at(ledger, "claims"), text_or(id, "")));
}

bool claim_next(const json_t *ledger, Claim *claim) {
    json_t *claims = json_at(ledger, "claims");
    void *next = claim->id ? json_object_iter_next(claims, json_object_key_to_iter(claim->id))
                           : json_object_iter(claims);
    if (next)
        *claim = claim_read(json_object_iter_key(next), json_object_iter_value(next));
    return next != NULL;
}

json_t *claim_to_json(const Claim *claim) {
    json_t *stored = json_object();
    for (size_t i = 0; i < COUNT(fields); i++) {
        const char *key = fields[i].key;
        const void *field = (const char *)claim + fields[i].offset;
        Type type = fields[i].type;
        const char *text = type == TEXT ? *(const char *const *)field : type == WHO ? field : NULL;
        if (!text_empty(text))
            json_put_text(stored, key, text);
        else if (type == TIME && *(const Millis *)field)
            json_put_time(stored, key, *(const Millis *)field);
        else if (type == NUMBER && *(const int64_t *)field)
            json_put_int(stored, key, *(const int64_t *)field);
        else if ((type == FLAG && *(const bool *)field) || (type == ANSWER && *(const Answer *)field))
            json_put_flag(stored, key, type == FLAG || *(const Answer *)field == ANSWER_YES);
        else if (type == PROCESS && ((const ProcessId *)field)->pid)
            json_put_process(stored, key, *(const ProcessId *)field);
        else if (type == JSON)
            json_object_set_new(stored, key, json_deep_copy(*(json_t *const *)field));
    }
    return stored;
}

void claim_patch(json_t *patch, const Claim *change) {
    AUTO_JSON json_t *stored = claim_to_json(change);
    json_object_update_recursive(json_child(json_child(patch, "claims"), change->id), stored);
}
