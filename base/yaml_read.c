#include "base/json.h"

#include <yaml.h>

#define DEPTH_LIMIT 32

typedef struct {
    json_t *open[DEPTH_LIMIT]; /* the first is an array that holds the document */
    size_t depth;
    char *key;
} Builder;

/* Takes `value`. */
static bool add(Builder *builder, json_t *value) {
    json_t *parent = builder->open[builder->depth];
    if (json_is_array(parent))
        return json_array_append_new(parent, value) == 0;
    AUTO_FREE char *key = TAKE(builder->key);
    if (key)
        return json_object_set_new(parent, key, value) == 0;
    builder->key = xstrdup(json_string_value(value));
    json_decref(value);
    return builder->key != NULL;
}

/* Returns what is wrong, or NULL. */
static const char *build(Builder *builder, const yaml_event_t *event) {
    if (event->type == YAML_ALIAS_EVENT)
        return "aliases are not read";
    if (event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT)
        builder->depth--;
    if (event->type == YAML_SCALAR_EVENT) {
        const char *text = (const char *)event->data.scalar.value;
        bool null =
            event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && TEXT_IS_ONE_OF(text, "", "~", "null");
        return add(builder, null ? json_null() : json_string(text)) ? NULL : "a key is not text";
    }
    if (event->type != YAML_MAPPING_START_EVENT && event->type != YAML_SEQUENCE_START_EVENT)
        return NULL;
    if (builder->depth + 1 == DEPTH_LIMIT)
        return "it nests too deeply";
    json_t *inner = event->type == YAML_MAPPING_START_EVENT ? json_object() : json_array();
    if (!add(builder, inner))
        return "a key is not text";
    builder->open[++builder->depth] = inner;
    return NULL;
}

json_t *yaml_read(const Buf *text, const char *name, Error *error) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        abort();
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(text), text->length);
    AUTO_JSON json_t *documents = json_array();
    Builder builder = {{documents}};
    const char *problem = NULL;
    for (bool ended = false; !ended && !problem;) {
        yaml_event_t event;
        problem = yaml_parser_parse(&parser, &event) ? build(&builder, &event) : text_or(parser.problem, "?");
        ended = event.type == YAML_DOCUMENT_END_EVENT || event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    if (problem)
        error_set(error, ERROR_USAGE, "%s:%zu: %s", name, parser.mark.line + 1, problem);
    yaml_parser_delete(&parser);
    free(builder.key);
    json_t *first = json_array_get(documents, 0);
    return problem ? NULL : json_incref(first ? first : json_null());
}
