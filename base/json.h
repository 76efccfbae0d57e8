/* Help for jansson. A path is keys or indexes joined by dots; a missing or mistyped value reads as empty. */
#pragma once

#include "base/clock.h"

#include <jansson.h>
#include <sys/types.h>

#define AUTO_JSON AUTO(json_decrefp)
/* Goes through an array. As in jansson's own loops, `array` is evaluated each time round. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `item`
#define JSON_EACH(item, array)                                                                               \
    for (size_t item##_at = 0, item##_on = 1; item##_on && item##_at < json_array_size(array); item##_at++)  \
        for (json_t *item = (item##_on = 0, json_array_get(array, item##_at)); !item##_on; item##_on = 1)
// NOLINTEND(bugprone-macro-parentheses)

/* Makes jansson abort when out of memory, so that its constructors cannot fail. */
void json_setup(void);

json_t *json_at(const json_t *root, const char *path);
const char *json_text(const json_t *root, const char *path);
/* Also reads a number sent as a string. */
int64_t json_int(const json_t *root, const char *path);
bool json_flag(const json_t *root, const char *path);
Millis json_time(const json_t *root, const char *path);

/* Copies foreign text into a char array, made safe to print. */
#define READ_TEXT(array, root, path)                                                                         \
    (SET_TEXT(array, "%s", text_or(json_text(root, path), "")), text_defuse(array))

/* NULL text and time 0 store null. Bytes that are not UTF-8 become '?'. */
void json_put_text(json_t *object, const char *key, const char *text);
void json_put_int(json_t *object, const char *key, int64_t number);
void json_put_flag(json_t *object, const char *key, bool flag);
void json_put_time(json_t *object, const char *key, Millis instant);
/* The object or the array under `key`, which is added if need be. */
json_t *json_child(json_t *object, const char *key);
json_t *json_list_child(json_t *object, const char *key);
/* For a key that holds dots, as labels do. */
const char *json_member_text(const json_t *root, const char *path, const char *key);
bool json_lists(const json_t *array, const char *text);
json_t *json_from_list(const List *list);
void json_to_list(const json_t *array, List *list);

/* An object. The error quotes none of the input, which may hold secrets. */
json_t *json_parse(const Buf *text, const char *name, Error *error);
/* With jansson's flags. Terraform's integers have any size, so its files need JSON_DECODE_INT_AS_REAL. */
json_t *json_parse_with(const Buf *text, size_t flags, const char *name, Error *error);
/* Refuses a document whose "format" is missing or newer than `known`. */
MUST_USE bool json_check_format(const json_t *document, int known, const char *name, Error *error);
json_t *json_read_file(const char *path, int known_format, Error *error);
MUST_USE bool json_write_file(const char *path, const json_t *document, mode_t mode, Error *error);
/* Compact, and ends with a newline. */
char *json_line(const json_t *value);

/* yaml_read.c */
/* The first document as JSON, with every scalar as text. The error quotes none of the input. */
json_t *yaml_read(const Buf *text, const char *name, Error *error);
