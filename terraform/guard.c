/* The guard's rules for Azure scale sets. */
#include "terraform/guard.h"

#include "terraform/plan.h"

#include <strings.h>

const char *const guard_rules[] = {
    "replace-fleet",  "delete-fleet", "scale-in",        "upgrade-mode",
    "provider-rolls", "spare-size",   RULE_OLDER_COMMIT, NULL,
};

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

typedef struct {
    const json_t *plan;
    const char *fleet;
    int64_t busy;
    const List *allowed;
    Verdict *verdict;
} Check;

static void add_finding(const Check *check, const json_t *change, const char *rule, char *problem,
                        char *remedy) {
    *APPEND(check->verdict->findings, check->verdict->count) = (Finding){
        .rule = rule,
        .address = text_defuse(xstrdup(text_or(json_text(change, "address"), "?"))),
        .problem = text_defuse(problem),
        .remedy = remedy,
        .allowed = list_has(check->allowed, rule),
    };
}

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

static void refuse_removal(const Check *check, const json_t *change, const char *what) {
    if (!change_has_action(change, "create")) {
        add_finding(
            check, change, "delete-fleet", xasprintf("the plan deletes %s", what),
            xstrdup("If that is meant, apply it from a machine outside the fleet. If the resource was "
                    "renamed, add:\n"
                    "  moved {\n    from = OLD_ADDRESS\n    to   = NEW_ADDRESS\n  }"));
        return;
    }
    AUTO_BUF Buf causes = {0};
    const json_t *paths = json_at(change, "change.replace_paths");
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *name = json_string_value(json_array_get(json_array_get(paths, i), 0));
        if (text_is_word(name, "_") && !strstr(buf_text(&causes), name))
            buf_printf(&causes, "%s%s", causes.length ? ", " : "", name);
    }
    char *remedy = NULL;
    if (!causes.length)
        remedy =
            xstrdup("Drop -replace, or untaint the resource. To get new disks, use: launchpadctl rollout "
                    "--instance ID --force");
    else if (!strstr(causes.data, "upgrade_mode"))
        remedy =
            xasprintf("Undo that change, apply it from a machine outside the fleet, or add to the resource:\n"
                      "  lifecycle {\n    ignore_changes = [%s]\n  }",
                      causes.data);
    else if (text_equal(json_text(change, "change.before.upgrade_mode"), "Manual"))
        remedy = xstrdup("The set is in Manual mode already. Set this on the scale set, and plan again:\n"
                         "  upgrade_mode = \"Manual\"");
    else
        remedy = xasprintf(MANUAL_REMEDY, printable_id(change));
    add_finding(
        check, change, "replace-fleet",
        xasprintf("the plan replaces %s%s%s", what, causes.length ? ", to change " : "", buf_text(&causes)),
        remedy);
}

static void check_mode(const Check *check, const json_t *change) {
    const char *mode = text_or(json_text(change, "change.after.upgrade_mode"),
                               json_text(change, "change.after.upgrade_policy_mode"));
    if (text_equal_nocase(mode, "Manual"))
        return;
    add_finding(
        check, change, "upgrade-mode",
        xasprintf("the plan changes the model while upgrade_mode is %s, so Azure may restart instances "
                  "under their jobs",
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
              "during "
              "the apply, protected or not";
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
    double number =
        json_number_value(size ? size : json_at(json_array_get(json_at(values, "sku"), 0), "capacity"));
    return (int64_t)MIN(MAX(number, 0), 1e6);
}

static void check_size(const Check *check, const json_t *change) {
    int64_t before = size_at(change, "before"), after = size_at(change, "after");
    bool unknown = change_is_unknown(change, "instances");
    if (after >= before && !unknown)
        return;
    check->verdict->scales_in = true;
    char *problem = NULL;
    if (unknown)
        problem = xstrdup("the number of instances is not known until the apply, and may be too few");
    else if (check->busy == BUSY_UNKNOWN)
        problem =
            xasprintf("the plan scales in from %lld to %lld, and no supervisor could confirm that the busy "
                      "instances are protected",
                      (long long)before, (long long)after);
    else if (after < MAX(check->busy, 1))
        problem = xasprintf("the plan scales in from %lld to %lld, below the %lld in use", (long long)before,
                            (long long)after, (long long)MAX(check->busy, 1));
    if (problem && after == 0 && !unknown)
        add_finding(
            check, change, "scale-in", problem,
            xstrdup("That leaves no runner. If it is meant, apply it from a machine outside the fleet."));
    else if (problem)
        add_finding(
            check, change, "scale-in", problem,
            xstrdup("Apply when 'launchpadctl status' shows enough idle instances. If Terraform should "
                    "leave the size alone, add to the scale set:\n"
                    "  lifecycle {\n    ignore_changes = [instances]\n  }"));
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
        refuse_removal(check, change, "the runners' own scale set");
        return;
    }
    bool updated = change_has_action(change, "update");
    bool own_change = updated && touches_model(change);
    verdict->instances += size_at(change, "after");
    if (updated)
        check_size(check, change);
    if (own_change || amended) {
        verdict->changes_model = true;
        verdict->will_reimage += MIN(size_at(change, "before"), size_at(change, "after"));
        check_mode(check, change);
    }
    if (own_change && !text_equal(json_text(change, "type"), "azapi_resource"))
        check_provider(check, change);
}

bool guard_check(const json_t *plan, const char *fleet, int64_t busy, const List *allowed, Verdict *verdict,
                 Error *error) {
    verdict_clear(verdict);
    if (!plan_check(plan, error))
        return false;
    Check check = {plan, fleet, busy, allowed, verdict};
    const json_t *changes = json_at(plan, "resource_changes");
    const json_t *amendment = NULL;
    for (size_t i = 0; i < json_array_size(changes); i++)
        if (amends_fleet(&check, json_array_get(changes, i)))
            amendment = json_array_get(changes, i);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        if (!text_equal(json_text(change, "mode"), "managed"))
            continue;
        if (is_owner_type(change, "virtual_machine_scale_set") && is_fleet(&check, id_of(change)))
            check_set(&check, change, amendment != NULL);
        else if (change_has_action(change, "delete") && is_fleets_group(&check, change))
            refuse_removal(&check, change, "the resource group that holds the runners' own scale set");
    }
    if (amendment && !verdict->manages_fleet) {
        verdict->changes_model = true;
        add_finding(&check, amendment, "upgrade-mode",
                    xstrdup("the plan changes the model of a scale set whose upgrade_mode it does not show"),
                    xstrdup("Check that the scale set is in Manual mode, then allow this rule."));
    }
    return true;
}

/* A plan does not show ignore_changes, but one that takes the spare for drift shows that it is missing. */
void guard_check_spare(const json_t *plan, const char *fleet, const List *allowed, Verdict *verdict) {
    Check check = {plan, fleet, BUSY_UNKNOWN, allowed, verdict};
    const json_t *changes = json_at(plan, "resource_changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        if (is_owner_type(change, "virtual_machine_scale_set") && is_fleet(&check, id_of(change)) &&
            change_has_action(change, "update") && size_at(change, "after") < size_at(change, "before"))
            add_finding(&check, change, "spare-size",
                        xstrdup("the plan shrinks the fleet while it has a spare, and the cloud may remove "
                                "another instance in its place"),
                        xstrdup("Wait for the rollout to end, or add to the scale set:\n  lifecycle {\n    "
                                "ignore_changes = [instances]\n  }"));
    }
}

bool guard_check_rule_names(const List *names, Error *error) {
    for (size_t i = 0; i < names->count; i++) {
        if (text_in(names->items[i], guard_rules))
            continue;
        AUTO_BUF Buf known = {0};
        for (const char *const *rule = guard_rules; *rule; rule++)
            buf_printf(&known, "%s%s", known.length ? ", " : "", *rule);
        return FAIL(error, ERROR_USAGE, "there is no rule '%s'. The rules are: %s", names->items[i],
                    known.data);
    }
    return true;
}
