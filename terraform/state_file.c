#include "terraform/state_file.h"

#include "base/encoding.h"

#define PARKED "__launchpad_parked"

bool state_file_parse(const Buf *text, const char *name, StateFile *file, Error *error) {
    state_file_clear(file);
    file->text = text;
    if ((file->empty = text->length == 0))
        return true;
    const json_t *document = file->document = json_parse_with(text, JSON_DECODE_INT_AS_REAL, name, error);
    if (!document)
        return FAIL(error, ERROR_REFUSED, "%s, so it may be cut short", error->text);
    file->encrypted = json_at(document, "encrypted_data") != NULL;
    file->serial = (int64_t)MIN(MAX(json_number_value(json_at(document, "serial")), 0), 1e15);
    READ_TEXT(file->lineage, document, "lineage");
    bool known = file->encrypted || json_number_value(json_at(document, "version")) == 4;
    if (known && text_equal(json_text(document, "lineage"), ""))
        return FAIL(error, ERROR_REFUSED, "%s has no lineage, as when a first apply never stored its state",
                    name);
    return (known && *file->lineage && json_is_number(json_at(document, "serial"))) ||
           FAIL(error, ERROR_REFUSED, "%s is not a Terraform state of version 4", name);
}

void state_file_clear(StateFile *file) {
    json_decref(file->document);
    *file = (StateFile){0};
}

static char *id_key(const char *type, const char *id) {
    return text_lower(xasprintf("%s %s", type, id)); /* Azure changes the case of ids */
}

static char *identity_of(const json_t *resource, const json_t *instance) {
    return address_identity(json_text(resource, "module"), json_text(resource, "type"),
                            json_text(resource, "name"), json_at(instance, "index_key"));
}

static json_t *managed_instances(const json_t *resource) {
    return text_equal(json_text(resource, "mode"), "managed") ? json_at(resource, "instances") : NULL;
}

json_t *state_file_index(const StateFile *file) {
    json_t *objects = json_object(), *ids = json_object(),
           *index = json_pack("{so so}", "objects", objects, "ids", ids);
    JSON_EACH (resource, json_at(file->document, "resources")) {
        const json_t *instances = managed_instances(resource);
        JSON_EACH (instance, instances) {
            const char *id = text_or(json_text(instance, "attributes.id"),
                                     text_or(json_text(instance, "attributes.name"), ""));
            AUTO_FREE char *identity = identity_of(resource, instance);
            AUTO_FREE char *key = id_key(text_or(json_text(resource, "type"), ""), id);
            json_t *object = json_child(objects, identity);
            if (json_at(instance, "deposed"))
                json_put_flag(object, "deposed", true);
            else
                json_put_text(object, "current", id);
            if (!json_at(instance, "deposed") && text_equal(json_text(instance, "status"), "tainted"))
                json_put_flag(object, "tainted", true);
            json_put_int(ids, key, json_integer_value(json_object_get(ids, key)) + 1);
            if (text_ends(json_text(resource, "name"), PARKED))
                json_put_flag(index, "parked", true);
        }
    }
    return index;
}

static json_t *objects_by_address(const json_t *document) {
    json_t *objects = json_object();
    JSON_EACH (resource, json_at(document, "resources")) {
        JSON_EACH (instance, managed_instances(resource)) {
            AUTO_FREE char *identity = identity_of(resource, instance);
            AUTO_FREE char *key = xasprintf("%s %s", identity, text_or(json_text(instance, "deposed"), ""));
            json_object_set_new(
                objects, key,
                json_pack("[O?O?]", json_at(instance, "attributes"), json_at(instance, "status")));
        }
    }
    return objects;
}

static bool has_all(const json_t *whole, json_t *part) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (part, key, value)
        if (!json_equal(json_object_get(whole, key), value))
            return false;
    return true;
}

static json_t *load_exactly(const Buf *plain) {
    AUTO_JSON json_t *document = numbers_parse_exactly(plain, "the state", &(Error){0});
    bool whole =
        json_is_array(json_at(document, "resources")) && json_is_integer(json_at(document, "serial"));
    return whole ? TAKE(document) : NULL;
}

bool state_file_same_resources(const StateFile *a, const StateFile *b) {
    AUTO_JSON json_t *first = load_exactly(a->text), *second = load_exactly(b->text);
    return json_equal(json_at(first, "resources"), json_at(second, "resources"));
}

bool state_file_covers(const StateFile *whole, const StateFile *part) {
    AUTO_JSON json_t *larger = load_exactly(whole->text), *smaller = load_exactly(part->text);
    AUTO_JSON json_t *all = objects_by_address(larger), *some = objects_by_address(smaller);
    return larger && smaller && has_all(all, some) &&
           has_all(json_at(larger, "outputs"), json_at(smaller, "outputs"));
}

const json_t *state_index_object(const json_t *index, const Address *address) {
    AUTO_FREE char *identity = address_identity(address->module, address->type, address->name, address->key);
    return json_object_get(json_at(index, "objects"), identity);
}

int64_t state_index_count(const json_t *index, const char *type, const char *id) {
    AUTO_FREE char *key = id_key(type, id);
    return json_integer_value(json_object_get(json_at(index, "ids"), key));
}

static char *dump_next(json_t *document) {
    json_put_int(document, "serial", json_int(document, "serial") + 1);
    AUTO_FREE char *text = json_line(document);
    return numbers_restore(text);
}

/* The instances of the resource that is like `resource` but for its name. It is added if need be. */
static json_t *instances_named(json_t *resources, json_t *resource, const char *name) {
    JSON_EACH (each, resources)
        if (managed_instances(each) && text_equal(json_text(each, "name"), name) &&
            text_equal(json_text(each, "type"), json_text(resource, "type")) &&
            text_equal(text_or(json_text(each, "module"), ""), text_or(json_text(resource, "module"), "")))
            return managed_instances(each);
    json_t *added = json_copy(resource);
    json_put_text(added, "name", name);
    json_object_set_new(added, "instances", json_array());
    json_array_append_new(resources, added);
    return json_at(added, "instances");
}

static void add_identities(json_t *wanted, const List *addresses, bool forget) {
    for (size_t i = 0; i < addresses->count; i++) {
        AUTO(address_clear) Address address = {0};
        AUTO_FREE char *identity =
            address_parse(addresses->items[i], &address)
                ? address_identity(address.module, address.type, address.name, address.key)
                : NULL;
        if (identity)
            json_put_flag(wanted, identity, forget);
    }
}

char *state_make_room(const Buf *plain, const List *forget, const List *park) {
    AUTO_JSON json_t *document = load_exactly(plain);
    AUTO_JSON json_t *wanted = json_object();
    add_identities(wanted, forget, true);
    add_identities(wanted, park, false);
    json_t *resources = json_at(document, "resources");
    for (size_t i = json_array_size(resources); i-- > 0;) {
        json_t *resource = json_array_get(resources, i), *instances = managed_instances(resource);
        for (size_t j = json_array_size(instances); j-- > 0;) {
            json_t *instance = json_array_get(instances, j);
            AUTO_FREE char *identity = identity_of(resource, instance);
            const json_t *drop = json_object_get(wanted, identity);
            if (!drop)
                continue;
            AUTO_FREE char *name = xasprintf("%s" PARKED, json_text(resource, "name"));
            if (json_is_false(drop))
                json_array_append(instances_named(resources, resource, name), instance);
            json_array_remove(instances, j);
        }
    }
    return document ? dump_next(document) : NULL;
}

static bool has_current(const json_t *instances, const json_t *key) {
    JSON_EACH (each, instances) {
        const json_t *other = json_at(each, "index_key");
        if (!json_at(each, "deposed") && (other == key || json_equal(other, key)))
            return true;
    }
    return false;
}

char *state_unpark(const Buf *plain) {
    AUTO_JSON json_t *document = load_exactly(plain);
    json_t *resources = json_at(document, "resources");
    for (size_t i = json_array_size(resources); i-- > 0;) {
        json_t *resource = json_array_get(resources, i), *instances = managed_instances(resource);
        const char *parked = json_text(resource, "name");
        if (!instances || !text_ends(parked, PARKED))
            continue;
        AUTO_FREE char *name = xstrndup(parked, strlen(parked) - strlen(PARKED));
        json_t *home = instances_named(resources, resource, name);
        JSON_EACH (instance, instances) {
            AUTO_FREE char *key = random_hex(4);
            if (!json_at(instance, "deposed") && has_current(home, json_at(instance, "index_key")))
                json_put_text(instance, "deposed", key);
            json_array_append(home, instance);
        }
        json_array_remove(resources, i);
    }
    return document ? dump_next(document) : NULL;
}
