#include "base/json.h"

#include "base/file.h"

static void *allocate(size_t size) {
    return xrealloc(NULL, size);
}

void json_setup(void) {
    json_set_alloc_funcs(allocate, free);
    json_object_seed(0);
}

static json_t *member(const json_t *parent, const char *key) {
    if (json_is_array(parent) && *key >= '0' && *key <= '9')
        return json_array_get(parent, strtoul(key, NULL, 10));
    return json_object_get(parent, key);
}

json_t *json_at(const json_t *root, const char *path) {
    char key[128];
    if (!root)
        return NULL;
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
        size_t length = MIN((size_t)(dot - path), sizeof(key) - 1);
        memcpy(key, path, length);
        key[length] = '\0';
        root = member(root, key);
    }
    json_t *value = member(root, path);
    return json_is_null(value) ? NULL : value;
}

const char *json_text(const json_t *root, const char *path) {
    return json_string_value(json_at(root, path));
}

int64_t json_int(const json_t *root, const char *path) {
    const json_t *value = json_at(root, path);
    int64_t number = 0;
    if (json_is_real(value))
        return (int64_t)MIN(MAX(json_real_value(value), -1e18), 1e18);
    return text_to_number(json_string_value(value), &number) ? number : json_integer_value(value);
}

bool json_flag(const json_t *root, const char *path) {
    const json_t *value = json_at(root, path);
    return json_is_true(value);
}

Millis json_time(const json_t *root, const char *path) {
    return time_parse(json_text(root, path));
}

static json_t *lenient_string(const char *text) {
    json_t *valid = json_string(text);
    if (valid)
        return valid;
    AUTO_FREE char *copy = xstrdup(text);
    for (char *c = copy; *c; c += utf8_length(c))
        if (utf8_length(c) == 0)
            *c = '?';
    return json_string(copy);
}

void json_put_text(json_t *object, const char *key, const char *text) {
    json_object_set_new(object, key, text ? lenient_string(text) : json_null());
}

void json_put_int(json_t *object, const char *key, int64_t number) {
    json_object_set_new(object, key, json_integer(number));
}

void json_put_flag(json_t *object, const char *key, bool flag) {
    json_object_set_new(object, key, json_boolean(flag));
}

void json_put_time(json_t *object, const char *key, Millis instant) {
    TimeText text = time_text(instant);
    json_put_text(object, key, instant ? text.text : NULL);
}

json_t *json_list_child(json_t *object, const char *key) {
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

json_t *json_child(json_t *object, const char *key) {
    if (!json_is_object(json_object_get(object, key)))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

const char *json_member_text(const json_t *root, const char *path, const char *key) {
    return json_string_value(json_object_get(json_at(root, path), key));
}

bool json_lists(const json_t *array, const char *text) {
    JSON_EACH (item, array)
        if (text_equal(json_string_value(item), text))
            return true;
    return false;
}

json_t *json_from_list(const List *list) {
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, lenient_string(list->items[i]));
    return array;
}

void json_to_list(const json_t *array, List *list) {
    JSON_EACH (each, array)
        list_add(list, text_or(json_string_value(each), ""));
}

json_t *json_parse_with(const Buf *text, size_t flags, const char *name, Error *error) {
    size_t bom = text_after(buf_text(text), "\xef\xbb\xbf") ? 3 : 0;
    json_error_t problem;
    AUTO_JSON json_t *root =
        json_loadb(buf_text(text) + bom, text->length - bom, JSON_ALLOW_NUL | flags, &problem);
    if (json_is_object(root))
        return TAKE(root);
    if (root)
        error_set(error, ERROR_FAILED, "%s is not a JSON object", name);
    else if (json_error_code(&problem) == json_error_stack_overflow)
        error_set(error, ERROR_FAILED, "%s nests JSON deeper than the limit of %d", name,
                  JSON_PARSER_MAX_DEPTH);
    else
        error_set(error, ERROR_FAILED, "%s is not valid JSON (line %d, column %d)", name, problem.line,
                  problem.column);
    return NULL;
}

json_t *json_parse(const Buf *text, const char *name, Error *error) {
    return json_parse_with(text, 0, name, error);
}

bool json_check_format(const json_t *document, int known, const char *name, Error *error) {
    int64_t format = json_int(document, "format");
    if (format < 1)
        return FAIL(error, ERROR_FAILED, "%s has no format version, so Launchpad did not write it", name);
    if (format > known)
        return FAIL(error, ERROR_REFUSED,
                    "%s has format %lld, and this Launchpad reads up to format %d. Upgrade Launchpad here",
                    name, (long long)format, known);
    return true;
}

json_t *json_read_file(const char *path, int known_format, Error *error) {
    AUTO_BUF Buf text = {0};
    if (!file_read(path, MIB, &text, error))
        return NULL;
    AUTO_JSON json_t *document = json_parse(&text, path, error);
    return document && json_check_format(document, known_format, path, error) ? TAKE(document) : NULL;
}

bool json_write_file(const char *path, const json_t *document, mode_t mode, Error *error) {
    AUTO_FREE char *text = json_line(document);
    return file_write(path, text, mode, error);
}

char *json_line(const json_t *value) {
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
    return xasprintf("%s\n", text_or(text, "{}"));
}
