#include "recovery/journal.h"

#include "terraform/address.h"
#include "terraform/plan.h"

/* Also keeps a blob's versions under the thousand that Azure advises. */
#define SEGMENT_SIZE (48 * KIB)
#define SHORTEST_SECRET 4

/* Takes `line`. */
static void add_line(JournalWriter *writer, json_t *line) {
    if (!writer->text.length)
        buf_printf(&writer->text, "{\"format\":%d,\"run\":\"%s\"}\n", JOURNAL_FORMAT, writer->run);
    AUTO_FREE char *text = json_line(line);
    buf_add(&writer->text, text, strlen(text));
    json_decref(line);
    writer->unsent = true;
}

/* Adds the strings in `value` that `marks` sets to true. */
static void collect_secrets(json_t *value, json_t *marks, List *secrets) {
    const char *key = NULL;
    json_t *inner = NULL;
    if (json_is_true(marks) && json_string_length(value) >= SHORTEST_SECRET)
        list_add(secrets, json_string_value(value));
    json_object_foreach (value, key, inner)
        collect_secrets(inner, json_is_true(marks) ? marks : json_object_get(marks, key), secrets);
    for (size_t i = 0; i < json_array_size(value); i++)
        collect_secrets(json_array_get(value, i), json_is_true(marks) ? marks : json_array_get(marks, i),
                        secrets);
}

static bool holds_any(const char *id, const json_t *secrets) {
    JSON_EACH (secret, secrets)
        if (strstr(id, json_string_value(secret)))
            return true;
    return false;
}

/* The path of an Azure resource, an id that AWS chose, or one of Terraform's own. */
static bool is_plainly_no_secret(const char *type, const char *id) {
    const char *suffix = text_or(strrchr(id, '-'), "-") + 1;
    size_t digits = strspn(suffix, "0123456789abcdef");
    if (text_after(type, "aws_"))
        return text_after(id, "arn:") ||
               (!suffix[digits] && (digits == 8 || digits == 17) && strlen(id) < 36);
    return text_after(id, "/subscriptions/") || text_equal(type, "terraform_data") ||
           text_equal(type, "null_resource");
}

static bool is_secret(const JournalWriter *writer, const char *address, const char *id) {
    static const char *const own_value[] = {"random_password", "random_string", "random_bytes", NULL};
    AUTO(address_clear) Address parsed = {0};
    if (!address_parse(address, &parsed) || text_in(parsed.type, own_value) ||
        (writer->ids_are_private && !is_plainly_no_secret(parsed.type, id)))
        return true;
    for (size_t i = 0; i < writer->secrets.count; i++)
        if (strstr(id, writer->secrets.items[i]))
            return true;
    return holds_any(id, json_object_get(writer->planned, address));
}

static void put_id(const JournalWriter *writer, json_t *line, const char *key, const char *address,
                   const char *id) {
    if (id && is_secret(writer, address, id))
        json_put_flag(line, "withheld", true);
    else if (id)
        json_put_text(line, key, id);
}

/* What the plan as a whole tells of its changes. */
typedef struct {
    const json_t *plan;
    json_t *creates; /* each resource that it creates an instance of */
    json_t *deposed; /* each address that has a deposed object */
    json_t *gone; /* by address: what was deleted behind Terraform's back, and is still in the stored state */
} PlanIndex;

static void plan_index_clear(PlanIndex *index) {
    json_decref(index->creates);
    json_decref(index->deposed);
    json_decref(index->gone);
}

static PlanIndex plan_index_new(const json_t *plan) {
    PlanIndex index = {plan, json_object(), json_object(), json_object()};
    JSON_EACH (change, json_at(plan, "resource_changes")) {
        AUTO_FREE char *resource = address_resource(json_text(change, "module_address"),
                                                    json_text(change, "type"), json_text(change, "name"));
        if (change_has_action(change, "create"))
            json_put_flag(index.creates, resource, true);
        if (json_at(change, "deposed"))
            json_put_flag(index.deposed, text_or(json_text(change, "address"), ""), true);
    }
    JSON_EACH (drift, json_at(plan, "resource_drift"))
        if (change_has_action(drift, "delete"))
            json_object_set(index.gone, text_or(json_text(drift, "address"), ""), drift);
    return index;
}

static void plan_change(JournalWriter *writer, const PlanIndex *index, const json_t *change) {
    const char *address = json_text(change, "address"), *name = NULL;
    AUTO_LIST List values = {0};
    collect_secrets(json_at(change, "change.before"), json_at(change, "change.before_sensitive"), &values);
    collect_secrets(json_at(change, "change.after"), json_at(change, "change.after_sensitive"), &values);
    json_object_set_new(writer->planned, address, json_from_list(&values));
    if (json_text(change, "previous_address"))
        add_line(writer, json_pack("{ss ss sO}", "event", "moves", "address", address, "from",
                                   json_at(change, "previous_address")));
    if (!change_has_action(change, "create"))
        return;
    json_t *made = json_array(), *mark = NULL, *marks = json_at(change, "change.after_sensitive");
    json_object_foreach (marks, name, mark)
        if (json_holds_true(mark) && change_is_unknown(change, name))
            json_array_append_new(made, json_string(name));
    json_t *line = json_pack("{ss ss sb so}", "event", "planned", "address", address, "replaces",
                             change_has_action(change, "delete"), "secrets", made);
    const json_t *gone = json_object_get(index->gone, address),
                 *before = json_at(gone ? gone : change, "change.before");
    put_id(writer, line, "was", address, text_or(json_text(before, "id"), json_text(before, "name")));
    if (gone)
        json_put_flag(line, "gone", true);
    if (json_object_get(index->deposed, address))
        json_put_flag(line, "had_deposed", true);
    journal_describe_create(index->plan, change, index->creates, line);
    add_line(writer, line);
    writer->creates++;
}

void journal_plan(JournalWriter *writer, const json_t *plan) {
    const char *name = NULL;
    json_t *variable = NULL, *variables = json_at(plan, "configuration.root_module.variables");
    json_object_foreach (variables, name, variable)
        collect_secrets(json_at(json_object_get(json_at(plan, "variables"), name), "value"),
                        json_at(variable, "sensitive"), &writer->secrets);
    writer->planned = json_object();
    AUTO(plan_index_clear) PlanIndex index = plan_index_new(plan);
    JSON_EACH (change, json_at(plan, "resource_changes")) {
        const char *address = json_text(change, "address");
        if (address && text_equal(json_text(change, "mode"), "managed") &&
            !change_has_action(change, "no-op") &&
            !(json_at(change, "deposed") && json_object_get(writer->planned, address)))
            plan_change(writer, &index, change);
    }
}

void journal_event(void *context, const OutputEvent *event) {
    static const char *const names[] = {"started", "done", "provisioning", "exists"};
    JournalWriter *writer = context;
    writer->started = writer->started ? writer->started : json_object();
    const json_t *known = event->kind == OUTPUT_STARTED ? writer->planned : writer->started;
    if (known && !json_object_get(known, event->address))
        return;
    json_put_flag(writer->started, event->address, true);
    json_t *line = json_pack("{ss ss}", "event", names[event->kind], "action", event->action);
    json_put_text(line, "address", event->address);
    json_put_time(line, "at", wall_now());
    if (event->deposed)
        json_put_flag(line, "deposed", true);
    if (!text_equal(event->action, "update"))
        put_id(writer, line, "id", event->address, event->id);
    add_line(writer, line);
}

void journal_mark(JournalWriter *writer, const char *mark) {
    add_line(writer, json_pack("{ss}", "event", mark));
}

bool journal_flush(JournalWriter *writer, Error *error) {
    Store *ledger_store = writer->state->ledger_store;
    AUTO_FREE char *key = xasprintf("journals/%s/%zu.jsonl", writer->run, writer->segment);
    if (writer->unsent && !ledger_store->put(ledger_store, key, writer->text.data, NULL, error))
        return false;
    writer->written = writer->unsent ? writer->segment + 1 : writer->written;
    writer->unsent = false;
    if (writer->text.length > SEGMENT_SIZE) {
        buf_clear(&writer->text);
        writer->segment++;
    }
    return true;
}

void journal_writer_clear(JournalWriter *writer) {
    json_decref(writer->planned);
    json_decref(writer->started);
    list_clear(&writer->secrets);
    buf_clear(&writer->text);
}
