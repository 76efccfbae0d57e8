#include "terraform/plan.h"

#include "base/file.h"
#include "terraform/state_file.h"

#include <unistd.h>

json_t *plan_read(int fd, const char *name, Numbers numbers, Error *error) {
    AUTO_BUF Buf text = {0};
    lseek(fd, 0, SEEK_SET);
    if (!file_read_fd(fd, name, PLAN_LIMIT, &text, error) || !file_check_text(&text, name, error))
        return NULL;
    return plan_parse(&text, name, numbers, error);
}

json_t *plan_parse(const Buf *text, const char *name, Numbers numbers, Error *error) {
    /* Terraform's own warnings about its configuration, and wrappers' chatter, come before the JSON. */
    const char *start = strstr(text->data, "\n{\"format_version\"");
    size_t skipped = start ? (size_t)(start - text->data) : 0;
    size_t length = start ? 1 + strcspn(start + 1, "\n") : text->length;
    Buf json = {text->data + skipped, length, 0};
    return numbers == NUMBERS_EXACT ? numbers_parse_exactly(&json, name, error)
                                    : json_parse_with(&json, JSON_DECODE_INT_AS_REAL, name, error);
}

/* A word that we do not know must not pass for a harmless one. */
static bool is_understood(const json_t *change) {
    static const char *const known[] = {"no-op", "create", "read", "update", "delete", "forget", NULL};
    AUTO_LIST List actions = {0};
    json_to_list(json_at(change, "change.actions"), &actions);
    if (!text_equal(json_text(change, "mode"), "managed"))
        return TEXT_IS_ONE_OF(json_text(change, "mode"), "data", "ephemeral");
    for (size_t i = 0; i < actions.count; i++)
        if (!text_in(actions.items[i], known))
            return false;
    return actions.count > 0;
}

bool plan_check(const json_t *plan, Error *error) {
    const char *version = json_text(plan, "format_version");
    const json_t *changes = json_at(plan, "resource_changes");
    if (!version || !json_at(plan, "planned_values") || (changes && !json_is_array(changes)))
        return FAIL(error, ERROR_USAGE,
                    "this JSON is not a plan. Make one with: terraform show -json PLANFILE");
    if (!text_after(version, "1.") && !text_after(version, "0."))
        return FAIL(error, ERROR_REFUSED,
                    "the plan has format %s, which the guard cannot read. Upgrade Launchpad", version);
    if (json_flag(plan, "errored"))
        return FAIL(error, ERROR_FAILED,
                    "this plan ended with an error, so it is incomplete. Correct that, and plan again");
    JSON_EACH (change, changes)
        if (!is_understood(change))
            return FAIL(error, ERROR_REFUSED,
                        "the guard does not understand what the plan does to %s. If the JSON is as the "
                        "engine wrote it, upgrade Launchpad",
                        text_or(json_text(change, "address"), "a resource"));
    return true;
}

bool change_has_action(const json_t *change, const char *action) {
    return json_lists(json_at(change, "change.actions"), action);
}

bool json_is_blank(const json_t *value) {
    return !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static bool same_value(json_t *a, json_t *b) {
    if (json_is_blank(a) || json_is_blank(b))
        return json_is_blank(a) && json_is_blank(b);
    if (json_is_array(a) && json_array_size(a) == json_array_size(b)) {
        for (size_t i = 0; i < json_array_size(a); i++)
            if (!same_value(json_array_get(a, i), json_array_get(b, i)))
                return false;
        return true;
    }
    if (!json_is_object(a) || !json_is_object(b))
        return json_equal(a, b);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (a, key, value)
        if (!same_value(value, json_object_get(b, key)))
            return false;
    json_object_foreach (b, key, value)
        if (!json_object_get(a, key) && !json_is_blank(value))
            return false;
    return true;
}

bool json_holds_true(json_t *value) {
    const char *key = NULL;
    json_t *inner = NULL;
    json_object_foreach (value, key, inner)
        if (json_holds_true(inner))
            return true;
    JSON_EACH (each, value)
        if (json_holds_true(each))
            return true;
    return json_is_true(value);
}

bool change_is_unknown(const json_t *change, const char *attribute) {
    return json_holds_true(json_at(json_at(change, "change.after_unknown"), attribute));
}

bool change_touches(const json_t *change, const char *attribute) {
    return change_is_unknown(change, attribute) ||
           !same_value(json_at(json_at(change, "change.before"), attribute),
                       json_at(json_at(change, "change.after"), attribute));
}

/* Skips [0] or ["any.text]"]. */
static const char *skip_index(const char *text) {
    if (*text != '[')
        return text;
    for (bool quoted = false; *text && (quoted || *text != ']'); text++) {
        if (*text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
    }
    return text + (*text == ']');
}

static const json_t *module_of(const json_t *plan, const char *address) {
    const json_t *module = json_at(plan, "configuration.root_module");
    for (const char *rest; (rest = text_after(address, "module."));) {
        AUTO_FREE char *name = xstrndup(rest, strcspn(rest, ".["));
        module = json_at(json_object_get(json_at(module, "module_calls"), name), "module");
        address = text_after(skip_index(rest + strlen(name)), ".");
    }
    return module;
}

const json_t *plan_block_of(const json_t *plan, const json_t *change) {
    JSON_EACH (resource, json_at(module_of(plan, json_text(change, "module_address")), "resources"))
        if (text_equal(json_text(resource, "mode"), "managed") &&
            text_equal(json_text(resource, "type"), json_text(change, "type")) &&
            text_equal(json_text(resource, "name"), json_text(change, "name")))
            return resource;
    return NULL;
}

const json_t *plan_provider_of(const json_t *plan, const json_t *change) {
    return json_object_get(json_at(plan, "configuration.provider_config"),
                           text_or(json_text(plan_block_of(plan, change), "provider_config_key"), ""));
}
