#include "recovery/losses.h"

#include "terraform/state_file.h"

#define NAMED_LIMIT 20

static void word(json_t *finding, const char *kind, const char *format, va_list args) PRINTF(3, 0);
static void word(json_t *finding, const char *kind, const char *format, va_list args) {
    char reason[2048];
    text_vset(reason, sizeof(reason), format, args);
    json_put_text(finding, "kind", kind);
    json_put_text(finding, "reason", text_defuse(reason));
}

json_t *finding_new(const char *run, const char *address, const char *kind, const char *format, ...) {
    json_t *finding = json_object();
    json_put_text(finding, "run", run);
    json_put_text(finding, "address", address);
    va_list args;
    va_start(args, format);
    word(finding, kind, format, args);
    va_end(args);
    return finding;
}

void finding_set(json_t *finding, const char *kind, const char *format, ...) {
    va_list args;
    va_start(args, format);
    word(finding, kind, format, args);
    va_end(args);
}

bool finding_is(const json_t *finding, const char *kind) {
    return text_equal(json_text(finding, "kind"), kind);
}

typedef struct {
    const char *run, *name;
    const json_t *claim, *resource, *index, *object;
    Address address;
} Subject;

/* Whether the address holds something that is not the object that the run set out to replace. */
static bool holds_newcomer(const Subject *subject) {
    const char *current = json_text(subject->object, "current"), *was = json_text(subject->resource, "was");
    bool replaces = json_flag(subject->resource, "replaces") || was;
    return current && (!replaces || (was && !text_equal(current, was)));
}

/* An import brings back none of these secrets, whatever a plan says. */
static bool makes_secret(const char *type) {
    return text_ends(type, "_password") || text_ends(type, "_access_key") ||
           text_ends(type, "_private_key") || text_equal(type, "random_string") ||
           text_equal(type, "random_bytes");
}

static json_t *judge_finished(const Subject *subject) {
    const char *id = json_text(subject->resource, "id"), *current = json_text(subject->object, "current");
    if (id ? text_equal_nocase(current, id)
           : holds_newcomer(subject) || (current && json_flag(subject->claim, "orderly")))
        return NULL;
    if (id && current && !text_equal(current, json_text(subject->resource, "was")))
        return finding_new(subject->run, subject->name, "duplicate",
                           "the run created it as %s, but the state holds another object at this address. "
                           "Delete the one that is not wanted",
                           id);
    if (makes_secret(subject->address.type))
        return finding_new(subject->run, subject->name, "secret",
                           "the run created it, but it holds a secret that an import would not bring back. "
                           "Revoke it and let the next apply make a new one");
    if (!id)
        return finding_new(
            subject->run, subject->name, "not-importable", "the run created it, but %s. Look it up",
            json_flag(subject->resource, "withheld") ? "its id holds a sensitive value and was not recorded"
                                                     : "Terraform printed no id");
    if (state_index_has_id(subject->index, subject->address.type, id))
        return finding_new(subject->run, subject->name, "not-importable",
                           "the run created it, and the state has that id at another address. Dismiss it if "
                           "it was moved there");
    json_t *finding = finding_new(subject->run, subject->name, "lost",
                                  "the run created it, and the state does not have it");
    json_object_set(finding, "secrets", json_at(subject->resource, "secrets"));
    if (subject->object)
        json_put_text(finding, "room",
                      json_flag(subject->resource, "destroyed") && !json_flag(subject->object, "deposed")
                          ? "forget"
                          : "park");
    const json_t *rejection = json_object_get(json_at(subject->claim, "rejected"), subject->name);
    if (json_text(rejection, "kind") && json_text(rejection, "reason"))
        finding_set(finding, json_text(rejection, "kind"), "%s", json_text(rejection, "reason"));
    return finding;
}

static json_t *judge_unfinished(const Subject *subject) {
    bool provisioning = json_flag(subject->resource, "provisioning");
    if (holds_newcomer(subject))
        return NULL;
    if (json_flag(subject->resource, "exists") && !provisioning)
        return finding_new(subject->run, subject->name, "exists",
                           "it was there before the run tried to create it. Import it only if this "
                           "configuration is meant to own it");
    /* After an ordinary error, Terraform has saved all that it knew. */
    if (json_flag(subject->claim, "orderly") &&
        (!json_flag(subject->claim, "interrupted") || json_text(subject->object, "current")))
        return NULL;
    return finding_new(subject->run, subject->name, "in-flight", "%s",
                       provisioning ? "it was created, and the run ended in its provisioner, before its id "
                                      "was printed. Import it with -replace to run that again"
                                    : "the run ended while creating it, so it may exist. Look for it");
}

static bool is_open(const json_t *claim, const json_t *open, const char *name) {
    return !json_object_get(json_at(claim, "dismissed"), name) &&
           (!json_at(claim, "open") || json_object_get(open, name));
}

/* A journal whose machine died lacks whatever was still on its way to storage. */
static void judge_tail(const char *run, const json_t *claim, const Journal *journal, const List *unstarted,
                       json_t *findings, List *notes) {
    size_t count = journal->segments ? unstarted->count : (size_t)MAX(json_int(claim, "creates"), 0);
    if (journal->sealed || !count || (!journal->events && !json_at(claim, "lock_id")))
        return;
    AUTO_BUF Buf names = {0};
    for (size_t i = 0; i < MIN(unstarted->count, NAMED_LIMIT + 1); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", i < NAMED_LIMIT ? unstarted->items[i] : "...");
    if (journal->quiet) {
        list_addf(
            notes,
            "the journal of run %s ends with its machine. By then %zu planned create%s had not begun: %s",
            run, count, plural(count), buf_text(&names));
        return;
    }
    json_t *finding = finding_new(
        run, run, "journal-cut",
        "its machine died while resources were starting, so the journal may lack its last moment. "
        "Check whether any of these %zu exist: %s",
        count, text_or(names.data, "the creates of the next plan"));
    json_object_set_new(finding, "unstarted", json_from_list(unstarted));
    json_array_append_new(findings, finding);
}

void losses_find(const char *run, const json_t *claim, const Journal *journal, const json_t *index,
                 json_t *findings, List *notes) {
    AUTO_JSON json_t *open = json_object();
    for (size_t i = 0; i < json_array_size(json_at(claim, "open")); i++)
        json_put_flag(open, text_or(json_string_value(json_array_get(json_at(claim, "open"), i)), ""), true);
    AUTO_LIST List unstarted = {0};
    const char *name = NULL;
    json_t *resource = NULL;
    json_object_foreach (journal->resources, name, resource) {
        Subject subject = {run, name, claim, resource, index};
        address_parse(name, &subject.address);
        subject.object = state_index_object(index, &subject.address);
        json_t *finding = NULL;
        if (json_flag(resource, "started") && is_open(claim, open, name))
            finding = json_flag(resource, "done") ? judge_finished(&subject) : judge_unfinished(&subject);
        else if (!json_flag(resource, "started") && json_flag(resource, "planned") &&
                 !holds_newcomer(&subject))
            list_add(&unstarted, name);
        address_clear(&subject.address);
        if (!finding)
            continue;
        AUTO_FREE char *block = import_block(name, text_or(json_text(resource, "id"), UNKNOWN_ID));
        json_put_text(finding, "id", json_text(resource, "id"));
        if (!finding_is(finding, "duplicate") && !finding_is(finding, "secret"))
            json_put_text(finding, "import_block", block);
        json_array_append_new(findings, finding);
    }
    if (is_open(claim, open, run))
        judge_tail(run, claim, journal, &unstarted, findings, notes);
}
