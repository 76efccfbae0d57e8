/* Opens a group as a fleet, and changes it. Each change first reads the group, so none reaches one that is
 * not ours to change. */
#include "providers/aws/group.h"

#include "base/paths.h"

static bool change(Group *group, const char *action, const char *const *fields, Error *error) {
    AUTO_JSON json_t *reply = aws_query(&group->aws, "autoscaling", action, fields, error);
    return reply != NULL;
}

/* Leaves `state` as the instance's lifecycle state. */
static bool find_member(Group *group, const char *id, char state[static 40], Error *error) {
    AUTO_JSON json_t *described = group_describe(group, error);
    const json_t *member = group_find(described, id);
    text_set(state, 40, "%s", text_or(json_text(member, "LifecycleState"), ""));
    return member || (described && FAIL(error, ERROR_NOT_FOUND, "the group has no instance %s", id));
}

static bool group_protect(Fleet *fleet, const char *id, bool on, Error *error) {
    Group *group = (Group *)fleet;
    char state[40];
    bool ok = find_member(group, id, state, error);
    if (ok && text_after(state, "Terminat"))
        return true; /* it is past what protection can do */
    if (ok && text_after(state, "Pending"))
        ok = FAIL(error, ERROR_UNAVAILABLE, "it is not in service yet");
    return (ok && change(group, "SetInstanceProtection",
                         FIELDS("AutoScalingGroupName", group->id.name, "InstanceIds.member.1", id,
                                "ProtectedFromScaleIn", on ? "true" : "false"),
                         error)) ||
           FAIL_WITHIN(error, "cannot %s instance %s", on ? "protect" : "unprotect", id);
}

/* The request names no group, so it would end any instance of the account. */
static bool group_call(Fleet *fleet, Call call, const char *id, char **handle, Error *error) {
    Group *group = (Group *)fleet;
    char state[40];
    *handle = NULL;
    if (call == CALL_UPGRADE)
        return FAIL(error, ERROR_FAILED, "an Auto Scaling group upgrades no instance in place");
    bool ok = find_member(group, id, state, error);
    if (ok && text_after(state, "Terminat"))
        ok = FAIL(error, ERROR_CONFLICT, "AWS is ending it already");
    return (ok && change(group, "TerminateInstanceInAutoScalingGroup",
                         FIELDS("InstanceId", id, "ShouldDecrementDesiredCapacity",
                                call == CALL_REMOVE ? "true" : "false"),
                         error)) ||
           FAIL_WITHIN(error, "cannot %s instance %s", call == CALL_REMOVE ? "remove" : "replace", id);
}

/* No request here has a handle. The instance's own state tells the outcome. */
static bool group_operation(Fleet *fleet, const char *handle, Operation *operation, Error *error) {
    *operation = (Operation){OPERATION_UNKNOWN};
    return true;
}

/* AWS has no conditional write, so a change by someone else between these two requests is overwritten. */
static bool group_resize(Fleet *fleet, size_t capacity, const char *version, char **handle, Error *error) {
    Group *group = (Group *)fleet;
    AUTO_JSON json_t *described = group_describe(group, error);
    char now[64];
    *handle = NULL;
    if (!described)
        return false;
    group_version(described, now, sizeof(now));
    if (!text_equal(now, version))
        return FAIL(error, ERROR_CONFLICT, "the group's size has changed");
    if ((int64_t)capacity > json_int(described, "MaxSize"))
        return FAIL(error, ERROR_FAILED, "the group's max_size leaves no room. Raise it to %zu", capacity);
    AUTO_FREE char *size = xasprintf("%zu", capacity);
    return change(group, "SetDesiredCapacity",
                  FIELDS("AutoScalingGroupName", group->id.name, "DesiredCapacity", size), error) ||
           FAIL_WITHIN(error, "cannot set the fleet's size to %zu", capacity);
}

static void group_destroy(Fleet *fleet) {
    Group *group = (Group *)fleet;
    aws_clear(&group->aws);
    free(group->bucket);
    free(group);
}

static bool ask_group(Group *group, Identity *identity, Error *error) {
    AUTO_JSON json_t *details = aws_first(&group->aws, "DescribeAutoScalingInstances", "InstanceIds.member.1",
                                          identity->instance, error);
    const char *name = json_text(details, "AutoScalingGroupName");
    AUTO_JSON json_t *reply = name ? aws_first(&group->aws, "DescribeAutoScalingGroups",
                                               "AutoScalingGroupNames.member.1", name, error)
                                   : NULL;
    if (!details || (name && !reply))
        return FAIL_WITHIN(error, "cannot learn this instance's group");
    READ_TEXT(identity->fleet, reply, "AutoScalingGroupARN");
    return *identity->fleet ||
           FAIL(error, ERROR_UNAVAILABLE,
                "instance %s is in no Auto Scaling group. Outside one, set 'id' in [fleet]",
                identity->instance);
}

/* The saved identity comes first, so that a notice of eviction is seen while the API is down. */
static bool find_self(Group *group, Identity *identity, Error *error) {
    AUTO_FREE char *id = imds_get(&group->aws, "meta-data/instance-id", error);
    AUTO_FREE char *region = id ? imds_get(&group->aws, "meta-data/placement/region", error) : NULL;
    if (!region)
        return FAIL(error, ERROR_UNAVAILABLE, "%s. Outside the fleet, set 'id' in [fleet]", error->text);
    if (!text_is_word(id, "-") || !text_is_word(region, "-"))
        return FAIL(error, ERROR_FAILED, "the metadata service is not EC2's. Check 'provider' in [fleet]");
    SET_TEXT(identity->instance, "%s", id);
    SET_TEXT(group->self, "%s", id);
    SET_TEXT(group->id.region, "%s", region);
    AUTO_JSON json_t *before = json_read_file(IDENTITY_PATH, 1, error);
    if (!text_equal(json_text(before, "instance"), id))
        return ask_group(group, identity, error);
    READ_TEXT(identity->fleet, before, "fleet");
    return true;
}

Fleet *aws_fleet_open(const Config *config, const char *id, const List *environment, Http *http,
                      Identity *identity, Error *error) {
    Group *group = xcalloc(1, sizeof(*group));
    group->fleet = (Fleet){group_view,
                           group_instance,
                           group_protect,
                           group_call,
                           group_operation,
                           .permissions = group_permissions,
                           .resize = group_resize,
                           .autoscalers = group_autoscalers,
                           .eviction = group_eviction,
                           .approve = group_approve,
                           .destroy = group_destroy,
                           .examine = group_examine,
                           .size_attribute = "desired_capacity",
                           .replaces = true};
    group->aws = (Aws){aws_settings(&config->aws), environment, .http = http, .region = group->id.region};
    *identity = (Identity){0};
    if ((id ? fleet_id_parse(id, identity, error) : find_self(group, identity, error)) &&
        group_id_parse(identity->fleet, &group->id, error))
        return &group->fleet;
    group_destroy(&group->fleet);
    return NULL;
}

/* ACCOUNT/REGION/NAME/, so that fleets can share a bucket. */
Store *aws_store_new(Fleet *fleet, const char *url) {
    Group *group = (Group *)fleet;
    const char *place = url + strlen("s3://"), *folder = place + strcspn(place, "/");
    AUTO_FREE char *name = xstrndup(place, (size_t)(folder - place));
    group->bucket = s3_bucket_url(&group->aws, name);
    return s3_store_new(&group->aws, group->bucket,
                        xasprintf("%s%s%s/%s/%s/", folder + (*folder == '/'), *folder ? "/" : "",
                                  group->id.account, group->id.region, group->id.name));
}
