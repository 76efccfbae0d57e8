/* What a plan tells of a create that may later be found half done. */
#include "recovery/journal.h"

#include "base/hash.h"
#include "terraform/plan.h"

char *change_name_hash(const json_t *change, const char *attribute) {
    AUTO_FREE char *name = xstrdup(json_text(json_at(change, "change.after"), attribute));
    return name ? xstrndup(sha256_text(text_lower(name)).hex, 6) : NULL;
}

static void collect_references(json_t *expression, List *references) {
    const char *key = NULL;
    json_t *inner = NULL;
    json_object_foreach (expression, key, inner)
        if (text_equal(key, "references"))
            json_to_list(inner, references);
        else if (!text_equal(key, "constant_value"))
            collect_references(inner, references);
    JSON_EACH (item, expression)
        collect_references(item, references);
}

/* Some of the resources whose every instance must be finished first. One that is named by a key is left out,
 * since only that instance is waited for. */
static json_t *waits_for(const json_t *block, const char *module, const json_t *creates) {
    AUTO_LIST List references = {0};
    json_to_list(json_at(block, "depends_on"), &references);
    collect_references(json_at(block, "expressions"), &references);
    json_t *after = json_array();
    for (size_t i = 0; i < references.count; i++) {
        AUTO_FREE char *resource =
            xasprintf("%s%s%s", text_or(module, ""), module ? "." : "", references.items[i]);
        AUTO_FREE char *keyed = xasprintf("%s[", references.items[i]);
        bool whole = json_object_get(creates, resource) && !json_lists(after, resource);
        for (size_t j = 0; whole && j < references.count; j++)
            whole = !text_after(references.items[j], keyed);
        if (whole)
            json_array_append_new(after, json_string(resource));
    }
    return after;
}

/* The azurerm provider addresses an object by its name, and refuses one that exists. A name that is not known
 * yet comes out the same next time only if it is made from other resources, and not by uuid(). */
static bool goes_by_name(const json_t *block, const json_t *change, const json_t *creates) {
    const char *type = json_text(change, "type");
    AUTO_JSON json_t *name = json_pack("{sO?}", "expressions", json_at(block, "expressions.name"));
    AUTO_JSON json_t *sources = waits_for(name, json_text(change, "module_address"), creates);
    return text_after(type, "azurerm_") &&
           (json_text(change, "change.after.name") || json_array_size(sources) ||
            text_ends(type, "_association") || text_equal(type, "azurerm_role_assignment"));
}

void journal_describe_create(const json_t *plan, const json_t *change, const json_t *creates, json_t *line) {
    const json_t *block = plan_block_of(plan, change);
    json_object_set_new(line, "after", waits_for(block, json_text(change, "module_address"), creates));
    if (text_equal(json_text(change, "change.actions.1"), "delete"))
        json_put_flag(line, "creates_first", true);
    if (json_at(block, "provisioners"))
        json_put_flag(line, "provisioners", true);
    if (!goes_by_name(block, change, creates))
        return;
    AUTO_FREE char *name = change_name_hash(change, "name"),
                   *group = change_name_hash(change, "resource_group_name");
    json_put_flag(line, "by_name", true);
    json_put_text(line, "name", name);
    json_put_text(line, "group", group);
    /* Others bear the id of an older object that they only configure. */
    json_put_flag(line, "contains",
                  json_at(block, "expressions.name") && json_at(block, "expressions.location"));
}
