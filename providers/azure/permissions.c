/* Which of the actions that a rollout needs the caller holds, by its roles. Deny assignments do not show. */
#include "providers/azure/arm.h"

#include <fnmatch.h>

#define SCALE_SETS "Microsoft.Compute/virtualMachineScaleSets/"
#define PAGE_LIMIT 100

static const struct {
    const char *action, *purpose;
    bool on_group;
    unsigned feature;
} needed[] = {
    {SCALE_SETS "read", "read the scale set"},
    {SCALE_SETS "virtualMachines/read", "list the instances"},
    {SCALE_SETS "virtualMachines/write", "protect a busy instance"},
    {SCALE_SETS "manualUpgrade/action", "give an instance the latest model"},
    {SCALE_SETS "virtualMachines/reimage/action", "reimage an instance"},
    {"Microsoft.Compute/locations/operations/read", "follow a request, at the resource group's scope", true},
    {SCALE_SETS "write", "add an instance", false, FEATURE_SPARE | FEATURE_CAPACITY},
    {SCALE_SETS "delete/action", "remove an instance", false, FEATURE_SPARE | FEATURE_CAPACITY},
};

static bool any_matches(const json_t *patterns, const char *action) {
    JSON_EACH (pattern, patterns)
        if (fnmatch(text_or(json_string_value(pattern), ""), action, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* A role's notActions take away only from that role. */
static bool is_granted(const json_t *roles, const char *action) {
    JSON_EACH (role, roles)
        if (any_matches(json_at(role, "actions"), action) &&
            !any_matches(json_at(role, "notActions"), action))
            return true;
    return false;
}

static json_t *roles_at(ScaleSet *set, int scope_length, Error *error) {
    AUTO_JSON json_t *roles = json_array();
    AUTO_FREE char *url = xasprintf(
        "%.*s/providers/Microsoft.Authorization/permissions?api-version=2022-04-01", scope_length, set->url);
    for (int pages = 0; !text_empty(url) && pages < PAGE_LIMIT; pages++) {
        AUTO_JSON json_t *page = arm_get(set, url, error);
        if (!page)
            return NULL;
        json_array_extend(roles, json_at(page, "value"));
        free(url);
        url = xstrdup(json_text(page, "nextLink"));
    }
    return TAKE(roles);
}

bool scale_set_permissions(Fleet *fleet, unsigned features, Permissions *permissions, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    const char *after_group = strcasestr(set->url, "/providers/" SCALE_SETS);
    AUTO_JSON json_t *on_set = roles_at(set, (int)strlen(set->url), error);
    AUTO_JSON json_t *on_group = on_set ? roles_at(set, (int)(after_group - set->url), error) : NULL;
    if (!on_group)
        return FAIL_WITHIN(error, "cannot list the identity's permissions");
    for (size_t i = 0; i < COUNT(needed); i++)
        if (!(needed[i].feature & ~features))
            *APPEND(permissions->items, permissions->count) =
                (Permission){needed[i].action, needed[i].purpose,
                             is_granted(needed[i].on_group ? on_group : on_set, needed[i].action)};
    return true;
}
