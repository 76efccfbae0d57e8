/* What `doctor` asks of a group. */
#include "providers/aws/group.h"

#define NO_SUCH_INSTANCE "i-00000000000000000"

/* A role cannot list its own rights. So each of these is tried on an instance that does not exist. The
 * requests that end an instance or set the size are never tried. */
bool group_permissions(Fleet *fleet, unsigned features, Permissions *permissions, Error *error) {
    static const struct {
        const char *name, *purpose;
        const char *fields[7];
    } trials[] = {
        {"autoscaling:SetInstanceProtection",
         "protect an instance",
         {"InstanceIds.member.1", NO_SUCH_INSTANCE, "ProtectedFromScaleIn", "true"}},
        {"autoscaling:RecordLifecycleActionHeartbeat",
         "hold a termination",
         {"InstanceId", NO_SUCH_INSTANCE, "LifecycleHookName", HOOK_NAME}},
        {"autoscaling:CompleteLifecycleAction",
         "let a termination go on",
         {"InstanceId", NO_SUCH_INSTANCE, "LifecycleHookName", HOOK_NAME, "LifecycleActionResult",
          "CONTINUE"}},
    };
    Group *group = (Group *)fleet;
    AUTO_JSON json_t *described = group_describe(group, error);
    for (size_t i = 0; described && i < COUNT(trials); i++) {
        const char *fields[9] = {"AutoScalingGroupName", group->id.name};
        memcpy(fields + 2, trials[i].fields, sizeof(trials[i].fields));
        AUTO_JSON json_t *reply =
            aws_query(&group->aws, "autoscaling", strchr(trials[i].name, ':') + 1, fields, error);
        bool denied = !reply && error->cause == CAUSE_DENIED;
        if (!reply && !denied && error->cause != CAUSE_INVALID)
            return false;
        *APPEND(permissions->items, permissions->count) =
            (Permission){trials[i].name, trials[i].purpose, !denied};
    }
    return described != NULL;
}

static bool check_refresh(Group *group, Remarks *remarks, Error *error) {
    AUTO_JSON json_t *reply =
        aws_query(&group->aws, "autoscaling", "DescribeInstanceRefreshes",
                  FIELDS("AutoScalingGroupName", group->id.name, "MaxRecords", "1"), error);
    const json_t *last = json_array_get(json_at(reply, "InstanceRefreshes"), 0);
    if (text_equal(json_text(last, "Preferences.ScaleInProtectedInstances"), "Ignore"))
        remarks_add(
            remarks, "refresh",
            "remove instance_refresh from the group, or set scale_in_protected_instances = \"Refresh\"",
            false,
            "the last instance refresh was set to skip protected instances, so busy ones stay outdated");
    return reply != NULL;
}

/* A group has at most 50 policies and 125 scheduled actions, so the first page shows if there are any. */
bool group_autoscalers(Fleet *fleet, List *names, Error *error) {
    Group *group = (Group *)fleet;
    const char *const *fields = FIELDS("AutoScalingGroupName", group->id.name, "MaxRecords", "50");
    AUTO_JSON json_t *policies = aws_query(&group->aws, "autoscaling", "DescribePolicies", fields, error);
    AUTO_JSON json_t *actions =
        policies ? aws_query(&group->aws, "autoscaling", "DescribeScheduledActions", fields, error) : NULL;
    JSON_EACH (policy, json_at(policies, "ScalingPolicies"))
        if (!text_equal(json_text(policy, "Enabled"), "false"))
            list_addf(names, "the scaling policy %s", text_or(json_text(policy, "PolicyName"), "?"));
    JSON_EACH (action, json_at(actions, "ScheduledUpdateGroupActions"))
        list_addf(names, "the scheduled action %s", text_or(json_text(action, "ScheduledActionName"), "?"));
    return actions != NULL;
}

bool group_examine(Fleet *fleet, unsigned features, Remarks *remarks, Error *error) {
    Group *group = (Group *)fleet;
    AUTO_JSON json_t *described = group_describe(group, error);
    Hold hold = {0};
    if (!described || !group_find_hook(group, &hold, error))
        return false;
    if (hold.exists)
        remarks_add(remarks, "hook", NULL, false, "a termination waits until the instance is drained");
    else
        remarks_add(remarks, "hook", "apply the Terraform module, which adds it", true,
                    "the group has no termination hook named " HOOK_NAME
                    ", so a refresh or a rebalance ends jobs");
    if (features & FEATURE_SPARE && json_int(described, "MaxSize") <= json_int(described, "DesiredCapacity"))
        remarks_add(remarks, "spare", "raise max_size by one", false,
                    "the group is at its max_size, so no spare can be added");
    if (json_is_object(json_at(described, "WarmPoolConfiguration")))
        remarks_add(remarks, "warm-pool", "remove the warm pool, or each such instance is replaced again",
                    false, "a successor from the warm pool may have an old launch template");
    return check_refresh(group, remarks, error);
}
