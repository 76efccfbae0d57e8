/* Questions about a plan's JSON. A `change` is an entry of resource_changes. */
#pragma once

#include "base/json.h"

#define PLAN_LIMIT (1024 * MIB)

/* Exact ones take a copy of the text. See numbers.c. */
typedef enum {
    NUMBERS_ROUNDED,
    NUMBERS_EXACT
} Numbers;

/* Reads the output of `show -json` from the start of a file, as UTF-8. */
json_t *plan_read(int fd, const char *name, Numbers numbers, Error *error);
json_t *plan_parse(const Buf *text, const char *name, Numbers numbers, Error *error);
MUST_USE bool plan_check(const json_t *plan, Error *error);
/* Whether a mask, such as after_sensitive, marks anything. */
bool json_holds_true(json_t *value);
bool json_is_blank(const json_t *value);
bool change_has_action(const json_t *change, const char *action);
/* `attribute` may be a path. An unknown value counts as a change. Null and empty count as the same. */
bool change_touches(const json_t *change, const char *attribute);
bool change_is_unknown(const json_t *change, const char *attribute);
/* The resource block that declares it, or NULL. */
const json_t *plan_block_of(const json_t *plan, const json_t *change);
/* The provider block that serves the resource, through modules and aliases, or NULL. */
const json_t *plan_provider_of(const json_t *plan, const json_t *change);
