/* What exists before the apply, indexed, so that following an id does not scan the plan.
 *
 * Each object has the form of an entry of resource_changes. What only the prior state holds, such as a data
 * source or whatever -target left out, appears as a no-op. An azapi_resource goes by its ARM type.
 *
 * `types` and `paths` hold alternatives with | between them. A path passes through every item of a list. The
 * path PARENT gives the id of the Azure resource that holds the object. Results live as long as the
 * inventory. */
#pragma once

#include "base/json.h"

#define PARENT "^"
/* JSON_EACH for an array that is to be computed only once. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `item`
#define EACH(item, array)                                                                                    \
    for (const json_t *item##_all = (array), *item = NULL, *item##_once = json_true(); item##_once;          \
         item##_once = NULL)                                                                                 \
        for (size_t item##_at = 0; (item = json_array_get(item##_all, item##_at)); item##_at++)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    json_t *by_type, *indexes, *kept;
} Inventory;

Inventory inventory_of(const json_t *plan);
void inventory_clear(Inventory *inventory);
/* Takes `value`, and frees it with the inventory. */
json_t *inventory_keep(Inventory *inventory, json_t *value);
const char *inventory_text(Inventory *inventory, const char *format, ...) PRINTF(2, 3);

const json_t *objects_of(Inventory *inventory, const char *types);
/* Ignores case. A bare name also finds an id or an ARN that ends in it. Managed objects come first. */
const json_t *objects_with(Inventory *inventory, const char *types, const char *paths, const char *value);
/* The values that are not blank. */
const json_t *values_at(Inventory *inventory, const json_t *values, const char *paths);
const char *text_at(Inventory *inventory, const json_t *values, const char *paths);
bool has_text_at(Inventory *inventory, const json_t *values, const char *paths, const char *text);
/* An Azure id without its last type and name, or NULL. */
const char *parent_id(Inventory *inventory, const char *id);

const json_t *values_before(const json_t *change);
/* NULL if the object is missing at some time, which create_before_destroy avoids. */
const json_t *values_later(const json_t *change);
bool is_data_source(const json_t *change);
/* A new reference to an object, which azapi 1 and some other providers hold as JSON text. */
json_t *decoded_object(const json_t *value);
