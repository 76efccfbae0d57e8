#include "terraform/guard/footing.h"

#include <fnmatch.h>

Tie tie_to(Footing *footing, Tie from, const char *kind, const char *name) {
    from.chain = inventory_text(footing->all, "%s%s%s%s%s", text_or(from.chain, ""), from.chain ? " -> " : "",
                                kind, name ? " " : "", name ? path_name(name) : "");
    return from;
}

Tie tie_under(const char *rule, Tie tie) {
    return (Tie){rule, tie.chain};
}

bool first_visit(Footing *footing, const char *kind, const char *id) {
    AUTO_FREE char *key = text_lower(xasprintf("%s %s", kind, text_or(id, "")));
    if (text_empty(id) || json_object_get(footing->visited, key))
        return false;
    json_object_set_new_nocheck(footing->visited, key, json_true());
    return true;
}

bool was_visited(Footing *footing, const char *kind, const char *id) {
    AUTO_FREE char *key = text_lower(xasprintf("%s %s", kind, text_or(id, "")));
    return json_object_get(footing->visited, key) != NULL;
}

static char *remedy_for(const json_t *change, const char *rule) {
    AUTO_BUF Buf remedy = {0};
    if (text_equal(rule, RULE_STORAGE))
        buf_printf(&remedy, "First move the state or the store to where it does not depend on this. For a "
                            "state, change the backend and run:\n  terraform init -migrate-state\nOr apply");
    else
        buf_printf(&remedy, "If something is to take its place, apply that first, on its own. Or apply");
    buf_printf(&remedy,
               " this change from a machine that does not depend on it:\n  terraform apply -target='%s'",
               printable_address(change));
    if (text_equal(removal_verb(change), "deletes"))
        buf_printf(&remedy, "\nIf the resource was only renamed, add a moved block.");
    return buf_take(&remedy);
}

void refuse_loss(Footing *footing, const json_t *change, Tie tie, const char *deed) {
    const char *address = text_or(json_text(change, "address"), "?");
    if (json_object_get(footing->reported, address))
        return;
    json_object_set_new(footing->reported, address, json_true());
    add_finding(footing->check, change, tie.rule,
                xasprintf("the plan %s, and the runners depend on that: %s", deed, tie.chain),
                remedy_for(change, tie.rule));
}

void hold(Footing *footing, const json_t *change, Tie tie) {
    if (removal_verb(change))
        refuse_loss(footing, change, tie, inventory_text(footing->all, "%s it", removal_verb(change)));
}

void hold_all(Footing *footing, const json_t *changes, Tie tie) {
    EACH (change, changes)
        hold(footing, change, tie);
}

/* In whole, in part, or with something that holds it. */
static bool is_unknown(const json_t *change, const char *attribute) {
    AUTO_FREE char *holder = xstrdup(attribute);
    for (char *dot; (dot = strrchr(holder, '.'));) {
        *dot = '\0';
        if (json_flag(json_at(change, "change.after_unknown"), holder))
            return true;
    }
    return change_is_unknown(change, attribute);
}

bool update_drops(Footing *footing, const json_t *change, const char *attribute, const char *paths,
                  const char *text) {
    return change_has_action(change, "update") && !is_unknown(change, attribute) &&
           has_text_at(footing->all, values_before(change), paths, text) &&
           !has_text_at(footing->all, values_later(change), paths, text);
}

void sources_add(Sources *sources, const json_t *change, Gives before, Gives later, Tie tie) {
    if (!is_data_source(change) && (before || later))
        *APPEND(sources->items, sources->count) = (Source){change, before, later, tie};
}

void sources_add_entries(Footing *footing, Sources *sources, const json_t *changes, const char *owner,
                         Measure measure, Tie tie) {
    EACH (change, changes) {
        const json_t *later =
            removal_verb(change) && change_touches(change, owner) ? NULL : values_later(change);
        sources_add(sources, change, measure(footing, values_before(change)),
                    later ? measure(footing, later) : GIVES_NOTHING, tie);
    }
}

Gives is_there(Footing *footing, const json_t *values) {
    return GIVES_SURELY;
}

static Gives best_of(Footing *footing, const json_t *entries, Measure measure) {
    Gives best = GIVES_NOTHING;
    EACH (entry, entries) {
        Gives gives = measure(footing, entry);
        best = MAX(best, gives);
    }
    return best;
}

void sources_add_inline(Footing *footing, Sources *sources, const json_t *owners, const char *paths,
                        Measure measure, Tie tie) {
    AUTO_FREE char *attribute = xstrndup(paths, strcspn(paths, "|"));
    EACH (owner, owners) {
        if (!change_has_action(owner, "update") ||
            json_flag(json_at(owner, "change.after_unknown"), attribute))
            continue;
        const json_t *before = values_at(footing->all, values_before(owner), paths),
                     *later = values_at(footing->all, values_later(owner), paths);
        if (!json_equal(before, later))
            sources_add(sources, owner, best_of(footing, before, measure), best_of(footing, later, measure),
                        tie);
    }
}

bool hold_last(Footing *footing, Sources *sources) {
    Gives before = GIVES_NOTHING, later = GIVES_NOTHING;
    for (size_t i = 0; i < sources->count; i++) {
        before = MAX(before, sources->items[i].before);
        later = MAX(later, sources->items[i].later);
    }
    for (size_t i = 0; later < before && i < sources->count; i++) {
        const Source *source = &sources->items[i];
        if (source->before != before)
            continue;
        hold(footing, source->change, source->tie);
        if (change_has_action(source->change, "update"))
            refuse_loss(footing, source->change, source->tie, "changes it to give less");
    }
    free(sources->items);
    *sources = (Sources){0};
    return later < before;
}

bool pattern_covers(const json_t *patterns, const char *text) {
    if (json_is_string(patterns))
        return fnmatch(json_string_value(patterns), text, FNM_CASEFOLD | FNM_NOESCAPE) == 0;
    EACH (pattern, patterns)
        if (pattern_covers(pattern, text))
            return true;
    return false;
}

static bool removes_storage(Footing *footing) {
    EACH (change, objects_of(footing->all, "azurerm_storage_account|azurerm_storage_container|aws_s3_bucket|"
                                           "Microsoft.Storage/storageAccounts"))
        if (removal_verb(change))
            return true;
    EACH (change, objects_of(footing->all, "azurerm_role_assignment"))
        if (removal_verb(change) &&
            strcasestr(text_or(json_text(change, "change.before.scope"), ""), "/Microsoft.Storage/"))
            return true;
    return false;
}

void guard_check_footing(const json_t *plan, const char *fleet, const json_t *dependencies,
                         const json_t *surroundings, const List *allowed, Verdict *verdict) {
    Check check = {plan, fleet, BUSY_UNKNOWN, allowed, verdict, dependencies};
    AUTO(inventory_clear) Inventory all = inventory_of(plan);
    Footing footing = {&check,
                       surroundings,
                       &all,
                       inventory_keep(&all, json_object()),
                       inventory_keep(&all, json_object()),
                       inventory_keep(&all, azure_deleting_calls(plan)),
                       inventory_keep(&all, json_array()),
                       inventory_keep(&all, json_array())};
    /* Whoever allows a change of the scale set's model has not allowed it to lose its identity. */
    for (size_t i = 0; i < verdict->count; i++)
        if (!verdict->findings[i].allowed || text_equal(verdict->findings[i].rule, "stands-on"))
            json_object_set_new(footing.reported, verdict->findings[i].address, json_true());
    if (text_equal(json_text(dependencies, "platform"), "kubernetes")) {
        follow_kubernetes(&footing);
        follow_nodes(&footing);
    }
    if (text_equal(json_text(dependencies, "platform"), "cloudfoundry"))
        follow_foundry(&footing);
    follow_azure(&footing);
    follow_aws(&footing);
    verdict->state_unseen = !json_flag(surroundings, "state_known") && removes_storage(&footing);
}
