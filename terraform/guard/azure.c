/* The guard's rules for Azure scale sets. */
#include "terraform/guard/rules.h"

#include "terraform/plan.h"

#include <strings.h>

/* Anything else counts as the model, so that a new attribute errs towards a refusal. */
static const char *const outside_model[] = {
    "tags",
    "instances",
    "timeouts",
    "scale_in",
    "rolling_upgrade_policy",
    "automatic_instance_repair",
    "identity",
    "overprovision",
    NULL,
};

#define MANUAL_REMEDY                                                                                        \
    "Change the mode through Azure first, since Terraform would replace the set to do it:\n"                 \
    "  launchpadctl doctor --fix --fleet %s\n"                                                               \
    "Then set this on the scale set, and plan again:\n"                                                      \
    "  upgrade_mode = \"Manual\""

static const char *id_of(const json_t *change) {
    return text_or(json_text(change, "change.before.id"), "");
}

/* The id, if it is safe to show in a command that the reader will paste. */
static const char *printable_id(const json_t *change) {
    return text_is_word(id_of(change), "/._-") ? id_of(change) : "SCALE-SET-ID";
}

static bool is_fleet(const Check *check, const char *id) {
    if (!text_equal(check->fleet, ANY_FLEET))
        return text_equal_nocase(id, check->fleet);
    const char *name = id ? strcasestr(id, "/virtualMachineScaleSets/") : NULL;
    return name && !strchr(strchr(name + 1, '/') + 1, '/');
}

/* Resources that merely refer to the fleet or its group can have their ids, so the type matters too. */
static bool is_owner_type(const json_t *change, const char *suffix) {
    return text_ends(json_text(change, "type"), suffix) ||
           text_equal(json_text(change, "type"), "azapi_resource");
}

static bool is_within(const char *id, const char *group) {
    size_t length = strlen(group);
    return length > 0 && strncasecmp(id, group, length) == 0 && id[length] == '/';
}

static bool is_fleets_group(const Check *check, const json_t *change) {
    if (!is_owner_type(change, "azurerm_resource_group"))
        return false;
    const json_t *changes = json_at(check->plan, "resource_changes");
    for (size_t i = 0; text_equal(check->fleet, ANY_FLEET) && i < json_array_size(changes); i++) {
        const char *id = id_of(json_array_get(changes, i));
        if (is_fleet(check, id) && is_within(id, id_of(change)))
            return true;
    }
    return is_within(check->fleet, id_of(change));
}

/* NULL unless the mode is a cause of the replacement. */
static char *mode_remedy(const json_t *change) {
    JSON_EACH (path, json_at(change, "change.replace_paths")) {
        if (!text_equal(json_string_value(json_array_get(path, 0)), "upgrade_mode"))
            continue;
        if (text_equal(json_text(change, "change.before.upgrade_mode"), "Manual"))
            return xstrdup("The set is in Manual mode already. Set this on the scale set, and plan again:\n"
                           "  upgrade_mode = \"Manual\"");
        return xasprintf(MANUAL_REMEDY, printable_id(change));
    }
    return NULL;
}

static void check_mode(const Check *check, const json_t *change) {
    const char *mode = text_or(json_text(change, "change.after.upgrade_mode"),
                               json_text(change, "change.after.upgrade_policy_mode"));
    if (text_equal_nocase(mode, "Manual"))
        return;
    add_finding(check, change, "upgrade-mode",
                xasprintf("the plan changes the model while upgrade_mode is %s, so Azure may restart "
                          "instances under their jobs",
                          text_or(mode, "not known")),
                xasprintf(MANUAL_REMEDY, printable_id(change)));
}

static void check_provider(const Check *check, const json_t *change) {
    const json_t *provider = plan_provider_of(check->plan, change);
    const json_t *features = json_array_get(json_at(provider, "expressions.features"), 0);
    const json_t *block = json_array_get(json_at(features, "virtual_machine_scale_set"), 0);
    const json_t *setting = json_at(block, "roll_instances_when_required");
    const json_t *literal = json_at(setting, "constant_value");
    if (json_is_false(literal) || text_equal(json_string_value(literal), "false"))
        return;
    /* A plan lists only an expression's references, so var.x and !var.x look the same. */
    const char *problem =
        setting && !literal
            ? "roll_instances_when_required is an expression, and a plan does not show its value"
            : "the provider lacks roll_instances_when_required = false, so it would upgrade every instance "
              "during the apply, protected or not";
    const char *alias = json_text(provider, "alias");
    AUTO_FREE char *alias_line = text_is_word(alias, "_-") ? xasprintf("    alias = \"%s\"\n", alias) : NULL;
    add_finding(check, change, "provider-rolls", xstrdup(problem),
                xasprintf("Add this to the provider, with a literal false and no dynamic block:\n"
                          "  provider \"azurerm\" {\n%s    features {\n      virtual_machine_scale_set {\n"
                          "        roll_instances_when_required = false\n      }\n    }\n  }",
                          text_or(alias_line, "")));
}

static int64_t size_at(const json_t *change, const char *side) {
    const json_t *values = json_at(json_at(change, "change"), side);
    const json_t *size = json_at(values, "instances");
    return size_from(size ? size : json_at(json_array_get(json_at(values, "sku"), 0), "capacity"));
}

static bool read_sizes(const Check *check, const json_t *change, Sizes *sizes) {
    *sizes = (Sizes){size_at(change, "before"), size_at(change, "after"),
                     change_is_unknown(change, "instances"), "instances", "scale set"};
    return is_owner_type(change, "virtual_machine_scale_set") && is_fleet(check, id_of(change));
}

static bool touches_model(const json_t *change) {
    static const char *const sides[] = {"change.before", "change.after", "change.after_unknown"};
    for (size_t i = 0; i < COUNT(sides); i++) {
        const char *key = NULL;
        json_t *value = NULL, *values = json_at(change, sides[i]);
        json_object_foreach (values, key, value)
            if (!text_in(key, outside_model) && change_touches(change, key))
                return true;
    }
    return false;
}

/* A separate resource that writes to the model: an extension, or a raw update through azapi. */
static bool amends_fleet(const Check *check, const json_t *change) {
    bool extension = text_equal(json_text(change, "type"), "azurerm_virtual_machine_scale_set_extension");
    if (!extension && !text_equal(json_text(change, "type"), "azapi_update_resource"))
        return false;
    const char *key = extension ? "virtual_machine_scale_set_id" : "resource_id";
    bool acts = change_has_action(change, "create") || change_has_action(change, "update") ||
                (extension && change_has_action(change, "delete"));
    return acts && (is_fleet(check, json_text(json_at(change, "change.before"), key)) ||
                    is_fleet(check, json_text(json_at(change, "change.after"), key)));
}

static void check_set(const Check *check, const json_t *change, bool amended) {
    Verdict *verdict = check->verdict;
    verdict->manages_fleet = true;
    if (change_has_action(change, "delete")) {
        refuse_removal(check, change, "the runners' own scale set", mode_remedy(change));
        return;
    }
    bool updated = change_has_action(change, "update");
    bool own_change = updated && touches_model(change);
    verdict->instances += size_at(change, "after");
    Sizes sizes;
    if (updated && read_sizes(check, change, &sizes))
        check_size(check, change, &sizes);
    if (own_change || amended) {
        verdict->changes_model = true;
        verdict->will_reimage += MIN(size_at(change, "before"), size_at(change, "after"));
        check_mode(check, change);
    }
    if (own_change && !text_equal(json_text(change, "type"), "azapi_resource"))
        check_provider(check, change);
}

static void check_plan(const Check *check) {
    Verdict *verdict = check->verdict;
    const json_t *changes = json_at(check->plan, "resource_changes");
    const json_t *amendment = NULL;
    JSON_EACH (each, changes)
        if (amends_fleet(check, each))
            amendment = each;
    JSON_EACH (change, changes) {
        if (!text_equal(json_text(change, "mode"), "managed"))
            continue;
        if (is_owner_type(change, "virtual_machine_scale_set") && is_fleet(check, id_of(change)))
            check_set(check, change, amendment != NULL);
        else if (change_has_action(change, "delete") && is_fleets_group(check, change))
            refuse_removal(check, change, "the resource group that holds the runners' own scale set", NULL);
    }
    if (amendment && !verdict->manages_fleet) {
        verdict->changes_model = true;
        add_finding(check, amendment, "upgrade-mode",
                    xstrdup("the plan changes the model of a scale set whose upgrade_mode it does not show"),
                    xstrdup("Check that the scale set is in Manual mode, then add: --allow upgrade-mode"));
    }
}

static bool autoscales(const Check *check, const json_t *change) {
    return text_equal(json_text(change, "type"), "azurerm_monitor_autoscale_setting") &&
           !json_is_false(json_at(change, "change.after.enabled")) &&
           is_fleet(check, json_text(change, "change.after.target_resource_id"));
}

const CloudRules azure_rules = {check_plan, read_sizes, autoscales};
