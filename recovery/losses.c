#include "recovery/losses.h"

#include "base/hash.h"
#include "terraform/state_file.h"

#define NAMED_LIMIT 20
#define REASON_SIZE 2048
/* A create reaches the cloud within this of the line that announces it. */
#define REQUEST_DELAY (5 * MINUTE)

void finding_set(json_t *finding, const char *kind, const char *format, ...) {
    char reason[REASON_SIZE];
    SET_FORMATTED(reason, format);
    json_put_text(finding, "kind", kind);
    json_put_text(finding, "reason", text_defuse(reason));
}

json_t *finding_new(const char *run, const char *address, const char *kind, const char *format, ...) {
    json_t *finding = json_object();
    json_put_text(finding, "run", run);
    json_put_text(finding, "address", address);
    char reason[REASON_SIZE];
    SET_FORMATTED(reason, format);
    finding_set(finding, kind, "%s", reason);
    return finding;
}

bool finding_is(const json_t *finding, const char *kind) {
    return text_equal(json_text(finding, "kind"), kind);
}

bool finding_is_automatic(const json_t *finding) {
    return finding_is(finding, "lost") || finding_is(finding, "unprovisioned") ||
           finding_is(finding, "moved");
}

bool run_lost_nothing(const Claim *claim) {
    return claim->saved && !claim->interrupted;
}

bool journal_is_cut(const Journal *journal, const Claim *claim) {
    return (!journal->sealed || journal->hole) && !run_lost_nothing(claim);
}

/* One create of the run. */
typedef struct {
    const char *run, *name;
    const Claim *claim;
    const json_t *resource, *index, *object;
    char *target;
    Address address;
} Subject;

static void subject_clear(Subject *subject) {
    free(subject->target);
    address_clear(&subject->address);
}

static Subject subject_new(const DeadRun *dead, const char *name, const json_t *resource) {
    Subject subject = {dead->claim->id, name, dead->claim, resource, dead->index};
    address_parse(name, &subject.address);
    subject.object = state_index_object(dead->index, &subject.address);
    /* The engine moves by itself what the state holds. */
    subject.target = subject.object ? xstrdup(name) : moves_follow(dead->moves, name);
    address_parse(subject.target, &subject.address);
    subject.object = state_index_object(dead->index, &subject.address);
    return subject;
}

/* Then nothing has begun before all that it depends on was in the state. */
static bool saves_each(const Subject *subject) {
    return subject->claim->saves_each;
}

/* Whether the address holds something that is not the object that the run set out to replace. */
static bool holds_newcomer(const Subject *subject) {
    const json_t *resource = subject->resource;
    const char *current = json_text(subject->object, "current"), *was = json_text(resource, "was");
    if (!current || !(json_flag(resource, "replaces") || json_flag(resource, "gone") || was) ||
        (was && !text_equal_nocase(current, was)))
        return current != NULL;
    /* The ids are alike or withheld, so only the order of the saves can tell. */
    if (json_flag(resource, "creates_first"))
        return (json_flag(subject->object, "deposed") ||
                (saves_each(subject) && json_flag(resource, "deposing"))) &&
               !json_flag(resource, "had_deposed");
    return saves_each(subject) && json_flag(resource, "started") && json_flag(resource, "destroyed");
}

static bool has_provisioners(const Subject *subject) {
    return json_flag(subject->resource, "provisioners") || json_flag(subject->resource, "provisioning");
}

/* There is nothing of it outside the state. */
static bool is_only_state(const Subject *subject) {
    const char *type = subject->address.type;
    return !has_provisioners(subject) &&
           (text_after(type, "random_") || text_after(type, "tls_") || text_after(type, "time_") ||
            text_equal(type, "terraform_data") || text_equal(type, "null_resource"));
}

static bool is_repeatable(const Subject *subject) {
    return json_flag(subject->resource, "by_name") && !has_provisioners(subject) &&
           (json_at(subject->resource, "name") || saves_each(subject));
}

/* An import brings back none of these secrets, whatever a plan says. */
static bool makes_secret(const char *type) {
    return text_ends(type, "_password") || text_ends(type, "_access_key") ||
           text_ends(type, "_private_key") || text_equal(type, "random_string") ||
           text_equal(type, "random_bytes");
}

static json_t *lost(const Subject *subject, const char *id, bool unused) {
    json_t *finding = finding_new(subject->run, subject->name, "lost",
                                  "the run created it, and the state does not have it");
    json_put_text(finding, "id", id);
    json_put_flag(finding, "unused", unused);
    json_object_set(finding, "secrets", json_at(subject->resource, "secrets"));
    if (json_at(subject->object, "current"))
        json_put_text(finding, "room",
                      (json_flag(subject->resource, "destroyed") || json_flag(subject->resource, "gone")) &&
                              !json_flag(subject->object, "deposed")
                          ? "forget"
                          : "park");
    const json_t *rejection = json_object_get(subject->claim->rejected, subject->name);
    if (json_text(rejection, "kind") && json_text(rejection, "reason"))
        finding_set(finding, json_text(rejection, "kind"), "%s", json_text(rejection, "reason"));
    return finding;
}

static json_t *judge_finished(const Subject *subject, List *notes) {
    const char *id = json_text(subject->resource, "id"), *current = json_text(subject->object, "current");
    if (subject->claim->saved)
        return NULL;
    if (id && text_equal_nocase(current, id)) {
        if (!holds_newcomer(subject) && !subject->claim->orderly)
            list_addf(notes,
                      "run %s replaced %s, and the state may hold its old values. The next plan reads it "
                      "again, and may replace it again",
                      subject->run, subject->name);
        return NULL;
    }
    if (!id && (holds_newcomer(subject) || (current && subject->claim->orderly)))
        return NULL;
    if (saves_each(subject) && is_only_state(subject)) {
        if (!holds_newcomer(subject))
            list_addf(notes,
                      "run %s finished %s in its last moment and did not save it. Nothing has used it, so "
                      "the next apply makes it again",
                      subject->run, subject->name);
        return NULL;
    }
    if (id && current && !text_equal_nocase(current, json_text(subject->resource, "was")))
        return finding_new(subject->run, subject->name, "duplicate",
                           "the run created it as %s, but the state holds another object at this address. "
                           "Delete the one that is not wanted",
                           id);
    if (makes_secret(subject->address.type))
        return finding_new(subject->run, subject->name, "secret",
                           "the run created it, but it holds a secret that an import would not bring back. "
                           "Revoke it wherever it was used, and let the next apply make a new one");
    if (!id)
        return finding_new(subject->run, subject->name, "not-importable",
                           "the run created it, but %s. Find its id in the cloud, and import it",
                           json_flag(subject->resource, "withheld")
                               ? "its id may be sensitive and was not recorded"
                               : "Terraform printed no id");
    if (state_index_count(subject->index, subject->address.type, id))
        return finding_new(subject->run, subject->name, "not-importable",
                           "the run created it, and the state has that id at another address. Dismiss it if "
                           "it was moved there");
    return lost(subject, id, saves_each(subject) && !has_provisioners(subject));
}

typedef enum {
    PROVISIONED,
    UNPROVISIONED,
    UNSURE,
} ProvisionerFate;

static ProvisionerFate judge_provisioning(const DeadRun *dead, const Subject *subject, bool behind) {
    const Journal *journal = dead->journal;
    /* Some finish caused that save. If the journal lacks it and nothing else was running, it was its own. */
    bool unexplained =
        !journal->sealed && (int64_t)journal->last_done < json_int(subject->resource, "position");
    if (unexplained && !behind && journal->unfinished == 1)
        return PROVISIONED;
    return behind || unexplained || !dead->untouched ? UNSURE : UNPROVISIONED;
}

/* Terraform puts an object in its state before it provisions it, and another resource's save stores that. The
 * first verdict stands, and for that object alone: one that a later apply has made is whole. */
static json_t *judge_stored_early(const DeadRun *dead, const Subject *subject, bool behind) {
    if (!has_provisioners(subject) || json_flag(subject->object, "tainted") || subject->claim->orderly)
        return NULL;
    const json_t *first = json_object_get(dead->claim->stored_early, subject->name);
    AUTO_FREE char *object = xstrndup(sha256_text(json_text(subject->object, "current")).hex, 4);
    ProvisionerFate verdict = judge_provisioning(dead, subject, behind);
    if (dead->claim->open && !text_equal(json_text(first, "object"), object))
        return NULL;
    if (dead->claim->open && !dead->untouched)
        verdict = json_flag(first, "sure") ? UNPROVISIONED : UNSURE;
    if (verdict == PROVISIONED)
        return NULL;
    json_t *finding =
        verdict == UNPROVISIONED
            ? finding_new(subject->run, subject->name, "unprovisioned",
                          "the run ended in its provisioner, and the state has it as complete")
            : finding_new(subject->run, subject->name, "in-flight",
                          "the state has it, but the journal does not show that its provisioner finished. If "
                          "no job's log does either, dismiss this and then mark it with 'terraform taint'");
    json_object_set_new(finding, "stored_early",
                        json_pack("{ss sb}", "object", object, "sure", verdict == UNPROVISIONED));
    return finding;
}

/* OpenTofu saves an object that it has changed under its new address, and drops the old one only at the end.
 * The next plan would destroy the object for that. */
static json_t *judge_move(const DeadRun *dead, const Subject *subject) {
    const char *old = json_text(subject->resource, "moved_from"), *id = json_text(subject->object, "current");
    AUTO(address_clear) Address address = {0};
    if (!subject->object || dead->claim->saved)
        return NULL;
    if (address_parse(old, &address) && state_index_object(dead->index, &address)) {
        json_t *finding = finding_new(dead->claim->id, subject->name, "moved",
                                      "the run moved it, and the state has it as %s too", old);
        json_put_text(finding, "target", old);
        json_put_text(finding, "room", "forget");
        return finding;
    }
    if (!dead->claim->unplanned || is_only_state(subject) || text_empty(id) ||
        state_index_count(dead->index, subject->address.type, id) < 2)
        return NULL;
    return finding_new(
        dead->claim->id, subject->name, "duplicate",
        "the state has its id at another address too. If it was being moved from there, dismiss this and "
        "remove the old address with 'terraform state rm', or the next apply destroys the object");
}

/* NULL for what was begun, or may have been, and needs nobody. */
static json_t *judge_unfinished(const Subject *subject) {
    bool provisioning = json_flag(subject->resource, "provisioning");
    if (json_flag(subject->resource, "exists") && !provisioning)
        return finding_new(subject->run, subject->name, "exists",
                           "it was there before the run tried to create it. Import it only if this "
                           "configuration is meant to own it");
    /* After an ordinary error, Terraform has saved all that it knew. */
    if (is_only_state(subject) ||
        (subject->claim->orderly && (!subject->claim->interrupted || json_text(subject->object, "current"))))
        return NULL;
    return finding_new(subject->run, subject->name, "in-flight", "%s",
                       provisioning ? "the run ended in its provisioner, before it was saved. See what that "
                                      "provisioner has done. Then dismiss this, and the next apply creates "
                                      "it anew. An import would keep the object, and skip the provisioner"
                                    : "the run ended while creating it, so it may exist. Look for it in the "
                                      "cloud: import it if it is there, and dismiss this if not");
}

static bool is_open(const DeadRun *dead, const json_t *open, const char *name) {
    return !json_object_get(dead->claim->dismissed, name) && (!open || json_object_get(open, name));
}

/* What an earlier recovery left open, or NULL for all. A journal that has grown since starts afresh. */
static json_t *left_open(const DeadRun *dead) {
    const json_t *weighed = dead->claim->weighed_events;
    if (!dead->claim->open || (weighed && (size_t)json_integer_value(weighed) != dead->journal->events))
        return NULL;
    json_t *open = json_object();
    JSON_EACH (name, dead->claim->open)
        json_put_flag(open, text_or(json_string_value(name), ""), true);
    return open;
}

typedef struct {
    json_t *missing;    /* the resources of which the state lacks a planned instance */
    json_t *containers; /* the ids of what the run made, and that can hold further objects */
    bool cut;           /* the journal may lack events */
    bool behind;        /* it is known to */
} Overview;

static void overview_clear(Overview *overview) {
    json_decref(overview->missing);
    json_decref(overview->containers);
}

static Overview overview_new(const DeadRun *dead) {
    const Journal *journal = dead->journal;
    Overview overview = {json_object(), json_array(), journal_is_cut(journal, dead->claim), journal->hole};
    const char *name = NULL;
    json_t *resource = NULL;
    json_object_foreach (journal->resources, name, resource) {
        AUTO(subject_clear) Subject subject = subject_new(dead, name, resource);
        AUTO_FREE char *whole =
            address_resource(subject.address.module, subject.address.type, subject.address.name);
        if (json_flag(resource, "planned") && !json_at(subject.object, "current") &&
            !json_flag(resource, "done"))
            json_put_flag(overview.missing, whole, true);
        if (json_flag(resource, "contains") && json_flag(resource, "done"))
            json_array_append(overview.containers, json_at(resource, "id"));
        overview.behind |= overview.cut && json_flag(resource, "planned") &&
                           !json_flag(resource, "started") && holds_newcomer(&subject);
    }
    return overview;
}

/* For a create of which a journal that was cut short says nothing. */
static bool may_have_begun(const Subject *subject, const Overview *overview) {
    if (!overview->cut || !json_flag(subject->resource, "planned") || is_only_state(subject))
        return false;
    if (!saves_each(subject))
        return true;
    JSON_EACH (earlier, json_at(subject->resource, "after"))
        if (json_object_get(overview->missing, text_or(json_string_value(earlier), "")))
            return false;
    /* The old object's delete would have been saved first. */
    return !json_at(subject->object, "current") || json_flag(subject->resource, "creates_first") ||
           json_flag(subject->resource, "gone");
}

static json_t *repeat_new(const DeadRun *dead, const Subject *subject, const Overview *overview) {
    const json_t *found = json_object_get(dead->claim->found, subject->name);
    if (json_is_string(found))
        return lost(subject, json_string_value(found), true);
    json_t *repeat = finding_new(dead->claim->id, subject->name, "repeat", "the run ended while creating it");
    Millis began = dead->claim->at, behind = dead->claim->clock_behind;
    json_put_time(repeat, "not_before", began + behind);
    json_put_time(repeat, "not_after", MAX(began, dead->journal->last_at) + behind + REQUEST_DELAY);
    json_object_set(repeat, "containers", overview->containers);
    json_object_set(repeat, "name", json_at(subject->resource, "name"));
    json_object_set(repeat, "group", json_at(subject->resource, "group"));
    return repeat;
}

static json_t *judge(const DeadRun *dead, const Subject *subject, const Overview *overview, List *unstarted,
                     List *notes) {
    bool started = json_flag(subject->resource, "started");
    if (started && json_flag(subject->resource, "done"))
        return judge_finished(subject, notes);
    if (holds_newcomer(subject))
        return started || (overview->cut && json_flag(subject->resource, "planned"))
                   ? judge_stored_early(dead, subject, overview->behind)
                   : NULL;
    if (!started && !may_have_begun(subject, overview))
        return NULL;
    AUTO_JSON json_t *finding = started ? judge_unfinished(subject) : NULL;
    if (is_repeatable(subject) && (!started || finding_is(finding, "in-flight")))
        return repeat_new(dead, subject, overview);
    if (!started)
        list_add(unstarted, subject->name);
    return TAKE(finding);
}

static json_t *judge_cut(const DeadRun *dead, const List *unstarted) {
    bool unknown =
        dead->claim->unplanned || (!json_object_size(dead->journal->resources) && dead->claim->creates > 0);
    if (!unknown && !unstarted->count)
        return NULL;
    AUTO_BUF Buf names = {0};
    for (size_t i = 0; i < MIN(unstarted->count, NAMED_LIMIT + 1); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", i < NAMED_LIMIT ? unstarted->items[i] : "...");
    json_t *finding = finding_new(
        dead->claim->id, dead->claim->id, "journal-cut", "%s. Check whether any of these exist: %s",
        dead->journal->hole ? "some of this run's output was not kept, so the journal has a hole"
                            : "this run died with its machine, so the journal may lack its last moment",
        text_or(names.data, "whatever 'terraform plan' would now create"));
    json_object_set_new(finding, "unstarted", json_from_list(unstarted));
    return finding;
}

static void add_import_block(const Subject *subject, json_t *finding) {
    if (!json_at(finding, "id"))
        json_put_text(finding, "id", json_text(subject->resource, "id"));
    json_put_text(finding, "target", subject->target);
    AUTO_FREE char *block = import_block(subject->target, text_or(json_text(finding, "id"), UNKNOWN_ID));
    if (!finding_is(finding, "duplicate") && !finding_is(finding, "secret") && !holds_newcomer(subject))
        json_put_text(finding, "import_block", block);
}

void losses_find(const DeadRun *dead, json_t *findings, json_t *repeats, List *notes) {
    AUTO_JSON json_t *open = left_open(dead);
    AUTO(overview_clear) Overview overview = overview_new(dead);
    AUTO_LIST List unstarted = {0};
    bool cut_is_open = overview.cut && is_open(dead, open, dead->claim->id);
    const char *name = NULL;
    json_t *resource = NULL;
    json_object_foreach (dead->journal->resources, name, resource) {
        AUTO(subject_clear) Subject subject = subject_new(dead, name, resource);
        bool wanted = is_open(dead, open, name);
        if (!wanted && (!cut_is_open || json_flag(resource, "started") || !is_open(dead, NULL, name)))
            continue;
        if (wanted)
            json_array_append_new(findings, judge_move(dead, &subject));
        AUTO_JSON json_t *finding = judge(dead, &subject, &overview, &unstarted, notes);
        if (!finding || !wanted)
            continue;
        add_import_block(&subject, finding);
        json_array_append(finding_is(finding, "repeat") ? repeats : findings, finding);
    }
    if (cut_is_open)
        json_array_append_new(findings, judge_cut(dead, &unstarted));
}
