#include "recovery/journal.h"

#include "terraform/address.h"

#define SEGMENT_LIMIT 100000

static void copy(json_t *resource, const char *to, const json_t *line, const char *from) {
    if (json_at(line, from))
        json_object_set(resource, to, json_at(line, from));
}

static void read_delete(json_t *resource, const json_t *line, bool done) {
    /* Terraform does not always say that a finished delete was of a deposed object. */
    if (!done && !json_flag(line, "deposed") && !json_at(resource, "started")) {
        json_put_flag(resource, "deleting", true);
        json_put_flag(resource, "replaces", true);
        copy(resource, "was", line, "id");
    } else if (!done) {
        json_put_flag(resource, "deposing", true);
        if (json_at(resource, "started") && !json_at(resource, "was"))
            copy(resource, "was", line, "id");
    } else if (json_flag(resource, "deleting") && !json_flag(resource, "deposing")) {
        json_put_flag(resource, "destroyed", true);
    }
}

static bool read_line(Journal *journal, const json_t *line) {
    static const char *const planned[] = {"replaces",    "was",   "secrets",      "creates_first",
                                          "had_deposed", "after", "provisioners", "by_name",
                                          "name",        "group", "contains",     "gone"};
    const char *event = json_text(line, "event"), *address = json_text(line, "address");
    AUTO(address_clear) Address parsed = {0};
    journal->hole |= text_equal(event, "hole");
    journal->last_at = MAX(journal->last_at, json_time(line, "at"));
    journal->sealed |= text_equal(event, "end");
    if (!event || !address)
        return event != NULL;
    if (!address_parse(address, &parsed))
        return false;
    json_t *resource = json_child(journal->resources, address);
    if (text_equal(event, "moves")) {
        copy(resource, "moved_from", line, "from");
        return true;
    }
    journal->events += !text_equal(event, "planned");
    journal->unfinished += text_equal(event, "started") - text_equal(event, "done");
    journal->last_done = text_equal(event, "done") ? journal->events : journal->last_done;
    if (text_equal(event, "started"))
        json_put_int(resource, "position", (int64_t)journal->events);
    if (text_equal(event, "planned")) {
        json_put_flag(resource, "planned", true);
        for (size_t i = 0; i < COUNT(planned); i++)
            copy(resource, planned[i], line, planned[i]);
    } else if (text_equal(json_text(line, "action"), "delete")) {
        read_delete(resource, line, text_equal(event, "done"));
    } else if (text_equal(json_text(line, "action"), "create") &&
               TEXT_IS_ONE_OF(event, "started", "provisioning", "done", "exists")) {
        json_put_flag(resource, event, true);
        copy(resource, "id", line, "id");
        copy(resource, "withheld", line, "withheld");
    }
    return true;
}

bool journal_add_segment(Journal *journal, const char *run, const Buf *text, const char *name, Error *error) {
    journal->resources = journal->resources ? journal->resources : json_object();
    journal->segments++;
    bool whole = text_ends(text->data, "\n") && strlen(text->data) == text->length;
    for (const char *at = buf_text(text), *end; whole && (end = strchr(at, '\n')); at = end + 1) {
        AUTO_JSON json_t *line = json_loadb(at, (size_t)(end - at), 0, NULL);
        if (at == text->data && json_int(line, "format") > JOURNAL_FORMAT)
            return json_check_format(line, JOURNAL_FORMAT, name, error);
        whole = at == text->data ? json_int(line, "format") > 0 && text_equal(json_text(line, "run"), run)
                                 : read_line(journal, line);
    }
    return whole || FAIL(error, ERROR_REFUSED,
                         "%s is cut short, or is not this run's journal. Restore it, or review the next plan "
                         "and run: launchpadctl recover --dismiss %s --reason TEXT",
                         name, run);
}

bool journal_load(State *state, const char *run, Journal *journal, Error *error) {
    while (!journal->sealed) {
        AUTO_FREE char *key = xasprintf("journals/%s/%zu.jsonl", run, journal->segments);
        AUTO_FREE char *name = xasprintf("%s%s", state->ledger_store->where, key);
        AUTO(stored_clear) Stored stored = {0};
        if (!state->ledger_store->get(state->ledger_store, key, &stored, error))
            return false;
        if (!*stored.version)
            break;
        if (journal->segments == SEGMENT_LIMIT)
            return FAIL(error, ERROR_REFUSED,
                        "the journal of run %s is over the limit of %d segments. Review the next plan and "
                        "run: launchpadctl recover --dismiss %s --reason TEXT",
                        run, SEGMENT_LIMIT, run);
        if (!journal_add_segment(journal, run, &stored.body, name, error))
            return false;
    }
    return true;
}

void journal_remove(State *state, const char *run, size_t segments) {
    Error ignored;
    for (bool ok = true; ok && segments-- > 0;) {
        AUTO_FREE char *key = xasprintf("journals/%s/%zu.jsonl", run, segments);
        ok = state->ledger_store->remove(state->ledger_store, key, &ignored);
    }
}

void journal_clear(Journal *journal) {
    json_decref(journal->resources);
    *journal = (Journal){0};
}
