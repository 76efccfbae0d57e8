/* Creates that were cut off, and that go by name. The next apply makes each again, and so learns whether the
 * object exists. If it does, it is imported only on evidence that the dead run made it. */
#include "recovery/recovery.h"

#include "providers/azure/azure.h"

#include <strings.h>

static bool names_same(const json_t *repeat, const char *field, const json_t *change, const char *attribute) {
    AUTO_FREE char *now = change_name_hash(change, attribute);
    return !json_text(repeat, field) || !now || text_equal(json_text(repeat, field), now);
}

/* NULL if this plan repeats it, or leaves it to a later one. */
static const char *objection(json_t *repeat, const json_t *plan) {
    AUTO(address_clear) Address address = {0};
    address_parse(json_text(repeat, "target"), &address);
    JSON_EACH (change, json_at(plan, "resource_changes")) {
        if (!text_equal(json_text(change, "address"), json_text(repeat, "target")) ||
            json_at(change, "deposed"))
            continue;
        bool same = json_at(change, "change.importing") ||
                    (names_same(repeat, "name", change, "name") &&
                     names_same(repeat, "group", change, "resource_group_name"));
        same &= !(change_is_unknown(change, "name") && !json_at(repeat, "name") &&
                  json_at(plan_block_of(plan, change), "expressions.name"));
        json_put_flag(repeat, "in_plan", same);
        return same ? NULL : "gives it another name or group";
    }
    AUTO_JSON json_t *change =
        json_pack("{ss ss ss}", "module_address", address.module, "type", address.type, "name", address.name);
    return plan_block_of(plan, change) ? NULL : "no longer declares it";
}

void repeats_check(Recovery *recovery, const json_t *plan) {
    for (size_t i = json_array_size(recovery->repeats); i-- > 0;) {
        json_t *repeat = json_array_get(recovery->repeats, i);
        const char *problem = objection(repeat, plan);
        if (!problem)
            continue;
        finding_set(repeat, "in-flight",
                    "the run ended while creating it, so it may exist, and the configuration now %s. Look "
                    "for it under its old name, and delete it",
                    problem);
        json_object_del(repeat, "import_block");
        json_array_append(recovery->findings, repeat);
        json_array_remove(recovery->repeats, i);
    }
}

static json_t *refusal_of(const Recovery *recovery, const json_t *repeat) {
    JSON_EACH (finding, recovery->findings)
        if (finding_is(finding, "exists") && json_text(finding, "id") &&
            text_equal(json_text(finding, "target"), json_text(repeat, "target")))
            return finding;
    return NULL;
}

bool repeats_were_refused(const Recovery *recovery) {
    JSON_EACH (repeat, recovery->repeats)
        if (refusal_of(recovery, repeat))
            return true;
    return false;
}

/* `why` gets the evidence, for or against. */
static bool was_made_by_run(const Recovery *recovery, const json_t *repeat, const char *id, Error *why) {
    JSON_EACH (container, json_at(repeat, "containers")) {
        size_t length = json_string_length(container);
        if (length && strncasecmp(id, json_string_value(container), length) == 0 && id[length] == '/')
            return !FAIL(why, ERROR_FAILED, "it lies in %s, which that run created",
                         path_name(json_string_value(container)));
    }
    Millis created = 0;
    if (!azure_creation_time(&recovery->engine->environment, id, &created, why))
        return false;
    bool during = created >= json_time(repeat, "not_before") && created <= json_time(repeat, "not_after");
    error_set(why, ERROR_FAILED, "Azure created it at %.19sZ, %s that run", time_text(created).text,
              during                                      ? "during"
              : created < json_time(repeat, "not_before") ? "before"
                                                          : "after");
    return during;
}

bool repeats_trace(Recovery *recovery, Error *error) {
    json_t *patch = json_object();
    AUTO_JSON json_t *reasons = json_object();
    JSON_EACH (repeat, recovery->repeats) {
        const json_t *refusal = refusal_of(recovery, repeat);
        const char *run = json_text(repeat, "run"), *target = json_text(repeat, "target");
        Error why;
        if (!refusal || json_is_true(json_object_get(reasons, target)))
            continue;
        if (!was_made_by_run(recovery, repeat, json_text(refusal, "id"), &why)) {
            json_put_text(reasons, target, why.text);
            continue;
        }
        json_put_flag(reasons, target, true);
        AUTO_JSON json_t *found = json_pack("{sO?}", json_text(repeat, "address"), json_at(refusal, "id"));
        claim_patch(patch, &(Claim){run, .found = found});
        list_addf(&recovery->done, "found that run %s made %s: %s", run, target, why.text);
    }
    /* What was found is open until it is imported, so the lock is taken for it. */
    bool found = json_object_size(patch) > 0;
    if (!ledger_merge(&recovery->state, patch, error) || (found && !recovery_repair(recovery, error)))
        return false;
    JSON_EACH (finding, recovery->findings) {
        const char *why =
            json_string_value(json_object_get(reasons, text_or(json_text(finding, "target"), "")));
        if (why && finding_is(finding, "exists"))
            finding_set(finding, "exists",
                        "it exists, and nothing shows that the run that died made it: %s. Import it only if "
                        "this configuration is meant to own it",
                        why);
    }
    return true;
}
