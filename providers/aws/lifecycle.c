/* When AWS ends this instance: a spot notice, or a termination that our hook can hold until it is drained. */
#include "providers/aws/group.h"

#include "base/log.h"

#define RETRY_GAP (5 * SECOND)

bool group_find_hook(Group *group, Hold *hold, Error *error) {
    AUTO_JSON json_t *reply = aws_query(&group->aws, "autoscaling", "DescribeLifecycleHooks",
                                        FIELDS("AutoScalingGroupName", group->id.name), error);
    const json_t *hooks = json_at(reply, "LifecycleHooks");
    for (size_t i = 0; i < json_array_size(hooks); i++) {
        const json_t *hook = json_array_get(hooks, i);
        if (!text_equal(json_text(hook, "LifecycleHookName"), HOOK_NAME) ||
            !text_equal(json_text(hook, "LifecycleTransition"), HOOK_TRANSITION))
            continue;
        hold->exists = true;
        hold->heartbeat_timeout = MIN(MAX(json_int(hook, "HeartbeatTimeout"), 1), 7200) * SECOND;
        hold->global_timeout = MIN(100 * hold->heartbeat_timeout, 48 * HOUR);
    }
    return hold->known = reply != NULL;
}

static bool tell_hook(Group *group, const char *action, const char *result, Error *error) {
    AUTO_JSON json_t *reply =
        aws_query(&group->aws, "autoscaling", action,
                  FIELDS("AutoScalingGroupName", group->id.name, "LifecycleHookName", HOOK_NAME, "InstanceId",
                         group->self, "LifecycleActionResult", result),
                  error);
    return reply != NULL;
}

static void keep_waiting(Group *group, Millis now) {
    Hold *hold = &group->hold;
    Error error;
    if (hold->completed || now < hold->next_beat || (!hold->known && !group_find_hook(group, hold, &error)) ||
        !hold->exists)
        return;
    bool beaten = tell_hook(group, "RecordLifecycleActionHeartbeat", NULL, &error);
    if (!beaten && error.kind != ERROR_UNAVAILABLE && error.kind != ERROR_UNKNOWN &&
        !text_after(error.text, AWS_INVALID))
        log_event(LOG_WARNING, "heartbeat-failed", NULL, "%s", error.text);
    /* It is rejected while a load balancer drains, before the wait has begun. */
    if (beaten || text_after(error.text, AWS_INVALID))
        hold->beaten_at = now;
    hold->next_beat =
        now + (beaten ? hold->heartbeat_timeout / 4 : MIN(RETRY_GAP, hold->heartbeat_timeout / 10));
}

/* A change of id tells the caller that the time left has changed. */
static void describe_termination(Group *group, Eviction *eviction) {
    Hold *hold = &group->hold;
    Millis now = monotonic_now();
    if (!hold->began_at)
        hold->began_at = hold->beaten_at = now;
    keep_waiting(group, now);
    now = monotonic_now();
    *eviction = (Eviction){"unheld", "termination"};
    if (!hold->known) {
        /* With no hook the machine is shutting down by now, and that interrupts the runs. */
        *eviction = (Eviction){"unknown", "termination", HOUR};
    } else if (hold->exists) {
        bool lapsing = !hold->completed && now - hold->beaten_at > hold->heartbeat_timeout / 2;
        Millis end =
            lapsing ? hold->beaten_at + hold->heartbeat_timeout : hold->began_at + hold->global_timeout;
        *eviction = (Eviction){.kind = "termination", MAX(end - now, 0), .own = true};
        SET_TEXT(eviction->id, "%s", lapsing ? "lapsing" : "held");
    }
}

bool group_eviction(Fleet *fleet, const char *id, Eviction *eviction, Error *error) {
    Group *group = (Group *)fleet;
    *eviction = (Eviction){0};
    AUTO_FREE char *state = imds_get(&group->aws, "meta-data/autoscaling/target-lifecycle-state", error);
    if (!state && error->kind != ERROR_NOT_FOUND && !group->hold.began_at)
        return false;
    /* A termination is never called off. */
    if (group->hold.began_at || text_equal(state, "Terminated"))
        describe_termination(group, eviction);
    AUTO_FREE char *text = imds_get(&group->aws, "meta-data/spot/instance-action", error);
    if (!text)
        return error->kind == ERROR_NOT_FOUND;
    AUTO_JSON json_t *notice = json_loads(text, 0, NULL);
    Millis left = MAX(json_time(notice, "time") - wall_now(), 0);
    /* No hook holds this one back. */
    *eviction = (Eviction){"spot", "spot interruption", MIN(left, 2 * MINUTE), eviction->own};
    return true;
}

bool group_approve(Fleet *fleet, const Eviction *eviction, Error *error) {
    Group *group = (Group *)fleet;
    group->hold.completed =
        group->hold.completed || tell_hook(group, "CompleteLifecycleAction", "CONTINUE", error);
    return group->hold.completed;
}
