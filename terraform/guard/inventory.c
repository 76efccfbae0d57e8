#include "terraform/guard/inventory.h"

#include "terraform/plan.h"

json_t *inventory_keep(Inventory *inventory, json_t *value) {
    json_array_append_new(inventory->kept, value);
    return value;
}

const char *inventory_text(Inventory *inventory, const char *format, ...) {
    char text[4 * KIB];
    SET_FORMATTED(text, format);
    return json_string_value(inventory_keep(inventory, json_string_nocheck(text)));
}

const json_t *values_before(const json_t *change) {
    return json_at(change, "change.before");
}

const json_t *values_later(const json_t *change) {
    if (text_equal(json_text(change, "change.actions.0"), "delete"))
        return NULL;
    bool stays = !change_has_action(change, "update") && !change_has_action(change, "delete");
    return stays ? values_before(change) : json_at(change, "change.after");
}

bool is_data_source(const json_t *change) {
    return !text_equal(json_text(change, "mode"), "managed");
}

json_t *decoded_object(const json_t *value) {
    if (!json_is_string(value))
        return json_incref((json_t *)value);
    return json_loads(json_string_value(value), JSON_DECODE_INT_AS_REAL, NULL);
}

static void file_under(json_t *index, const char *name, const json_t *change) {
    AUTO_FREE char *key = text_lower(xstrdup(name));
    json_t *list = json_object_get(index, key);
    if (!list)
        json_object_set_new_nocheck(index, key, list = json_array());
    if (json_array_get(list, json_array_size(list) - 1) != change)
        json_array_append(list, (json_t *)change);
}

static void add_object(Inventory *inventory, const json_t *change) {
    const char *type = json_text(change, "type");
    if (!text_equal(type, "azapi_resource")) {
        file_under(inventory->by_type, text_or(type, "?"), change);
        return;
    }
    const char *versioned = text_or(json_text(change, "change.before.type"), "?");
    AUTO_FREE char *arm_type = xstrndup(versioned, strcspn(versioned, "@"));
    if (json_text(change, "change.before.body")) {
        change = inventory_keep(inventory, json_deep_copy(change));
        for (const char *const *side = (const char *[]){"change.before", "change.after", NULL}; *side; side++)
            json_object_set_new(json_at(change, *side), "body",
                                decoded_object(json_at(json_at(change, *side), "body")));
    }
    file_under(inventory->by_type, arm_type, change);
}

static void add_module(Inventory *inventory, const json_t *module, const json_t *planned) {
    EACH (resource, json_at(module, "resources")) {
        const char *address = json_text(resource, "address");
        json_t *change = NULL;
        if (address && !json_object_get(planned, address))
            change = json_pack("{ss sO? sO? s{s[s] sO?}}", "address", address, "mode",
                               json_at(resource, "mode"), "type", json_at(resource, "type"), "change",
                               "actions", "no-op", "before", json_at(resource, "values"));
        if (change)
            add_object(inventory, inventory_keep(inventory, change));
    }
    EACH (child, json_at(module, "child_modules"))
        add_module(inventory, child, planned);
}

Inventory inventory_of(const json_t *plan) {
    Inventory inventory = {json_object(), json_object(), json_array()};
    AUTO_JSON json_t *planned = json_object();
    EACH (change, json_at(plan, "resource_changes")) {
        if (is_data_source(change) || !values_before(change))
            continue;
        json_object_set_new(planned, text_or(json_text(change, "address"), "?"), json_true());
        if (json_text(change, "previous_address"))
            json_object_set_new(planned, json_text(change, "previous_address"), json_true());
        add_object(&inventory, change);
    }
    add_module(&inventory, json_at(plan, "prior_state.values.root_module"), planned);
    return inventory;
}

void inventory_clear(Inventory *inventory) {
    json_decref(inventory->by_type);
    json_decref(inventory->indexes);
    json_decref(inventory->kept);
}

static const char *next_alternative(const char *text) {
    const char *bar = strchr(text, '|');
    return bar ? bar + 1 : NULL;
}

static void gather(const json_t *value, const char *path, json_t *found) {
    if (json_is_array(value)) {
        EACH (item, value)
            gather(item, path, found);
        return;
    }
    if (json_is_blank(value))
        return;
    size_t length = strcspn(path, ".|");
    if (!length) {
        json_array_append(found, (json_t *)value);
        return;
    }
    AUTO_FREE char *key = xstrndup(path, length);
    gather(json_object_get(value, key), path + length + (path[length] == '.'), found);
}

static json_t *gather_all(const json_t *values, const char *paths) {
    json_t *found = json_array();
    for (; paths; paths = next_alternative(paths))
        gather(values, paths, found);
    return found;
}

const json_t *values_at(Inventory *inventory, const json_t *values, const char *paths) {
    return inventory_keep(inventory, gather_all(values, paths));
}

const char *text_at(Inventory *inventory, const json_t *values, const char *paths) {
    AUTO_JSON json_t *found = gather_all(values, paths);
    return json_string_value(json_array_get(found, 0));
}

bool has_text_at(Inventory *inventory, const json_t *values, const char *paths, const char *text) {
    AUTO_JSON json_t *found = gather_all(values, paths);
    EACH (each, found)
        if (text_equal_nocase(json_string_value(each), text))
            return true;
    return false;
}

const char *parent_id(Inventory *inventory, const char *id) {
    const char *end = id ? strrchr(id, '/') : NULL;
    end = end ? memrchr(id, '/', (size_t)(end - id)) : NULL;
    return end ? inventory_text(inventory, "%.*s", (int)(end - id), id) : NULL;
}

const json_t *objects_of(Inventory *inventory, const char *types) {
    json_t *found = json_object_get(inventory->indexes, types);
    if (found)
        return found;
    found = json_list_child(inventory->indexes, types);
    for (int data = 0; data < 2; data++)
        for (const char *rest = types; rest; rest = next_alternative(rest)) {
            AUTO_FREE char *type = text_lower(xstrndup(rest, strcspn(rest, "|")));
            EACH (change, json_object_get(inventory->by_type, type))
                if (is_data_source(change) == data)
                    json_array_append(found, (json_t *)change);
        }
    return found;
}

static void add_to_index(Inventory *inventory, json_t *index, const json_t *change, const char *paths) {
    if (text_equal(paths, PARENT)) {
        const char *parent = parent_id(inventory, json_text(change, "change.before.id"));
        if (parent)
            file_under(index, parent, change);
        return;
    }
    AUTO_JSON json_t *keys = gather_all(values_before(change), paths);
    EACH (key, keys)
        if (json_is_string(key)) {
            file_under(index, json_string_value(key), change);
            file_under(index, path_name(json_string_value(key)), change);
        }
}

const json_t *objects_with(Inventory *inventory, const char *types, const char *paths, const char *value) {
    if (text_empty(value))
        return NULL;
    AUTO_FREE char *name = xasprintf("%s %s", types, paths), *key = text_lower(xstrdup(value));
    json_t *index = json_object_get(inventory->indexes, name);
    if (!index) {
        index = json_child(inventory->indexes, name);
        EACH (change, objects_of(inventory, types))
            add_to_index(inventory, index, change, paths);
    }
    return json_object_get(index, key);
}
