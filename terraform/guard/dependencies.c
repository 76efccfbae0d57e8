/* The guard's rules for what the runners depend on, besides a fleet. */
#include "terraform/guard/rules.h"

#include "terraform/plan.h"

const char *removal_verb(const json_t *change) {
    if (!change_has_action(change, "delete"))
        return NULL;
    return change_has_action(change, "create") ? "replaces" : "deletes";
}

/* A name covers the instances of a resource, and all that is in a module. */
static bool covers(const char *name, const char *address) {
    const char *rest = text_after(address, name);
    return rest && (!*rest || *rest == '[' || *rest == '.');
}

static bool changes_more_than_tags(const json_t *change) {
    static const char *const tags[] = {"tags", "tags_all", NULL};
    const char *key = NULL;
    json_t *value = NULL, *before = json_at(change, "change.before");
    json_object_foreach (before, key, value)
        if (!text_in(key, tags) && change_touches(change, key))
            return true;
    return false;
}

static void check_named(const Check *check, const json_t *change, const char *name) {
    const char *verb = removal_verb(change);
    if (!verb && change_has_action(change, "update") && changes_more_than_tags(change))
        verb = "changes";
    if (verb)
        add_finding(check, change, "stands-on",
                    xasprintf("the plan %s it, and the runners depend on %s", verb, name),
                    xstrdup("Apply that change from a machine that does not depend on it."));
}

static const char *find_name(const List *named, const json_t *change, List *matched) {
    const char *found = NULL;
    for (size_t i = 0; i < named->count; i++) {
        if (!covers(named->items[i], json_text(change, "address")) &&
            !covers(named->items[i], json_text(change, "previous_address")))
            continue;
        found = named->items[i];
        if (!list_has(matched, found))
            list_add(matched, found);
    }
    return found;
}

bool guard_check_dependencies(const json_t *plan, const json_t *dependencies, const List *named,
                              const List *allowed, Verdict *verdict, Error *error) {
    if (!plan_check(plan, error))
        return false;
    Check check = {plan, NULL, BUSY_UNKNOWN, allowed, verdict, dependencies};
    AUTO_LIST List matched = {0};
    AUTO_JSON json_t *proxies = json_text(dependencies, "proxy_host") ? foundry_proxies(&check) : NULL;
    verdict->contained = dependencies != NULL;
    JSON_EACH (change, json_at(plan, "resource_changes")) {
        const char *name = find_name(named, change, &matched);
        if (!text_equal(json_text(change, "mode"), "managed") || !json_at(change, "change.before"))
            continue;
        if (name)
            check_named(&check, change, name);
        if (text_equal(json_text(dependencies, "platform"), "cloudfoundry"))
            check_foundry(&check, change, proxies);
        if (text_equal(json_text(dependencies, "platform"), "kubernetes")) {
            check_nodes(&check, change);
            check_kubernetes(&check, change);
        }
    }
    for (size_t i = 0; i < named->count; i++)
        if (!list_has(&matched, named->items[i])) {
            AUTO_FREE char *name = xstrdup(named->items[i]);
            list_add(&verdict->unmatched, text_defuse(name));
        }
    return true;
}
