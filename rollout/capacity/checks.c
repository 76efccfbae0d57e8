#include "rollout/capacity/sizer.h"

#include "rollout/capacity/policy.h"
#include "rollout/capacity/sizing.h"

#define CHECK "capacity"

static void check_rivals(FleetServices *services, Remarks *remarks) {
    AUTO_LIST List names = {0};
    Error error;
    if (!services->fleet->autoscalers(services->fleet, &names, &error))
        remarks_add(remarks, CHECK,
                    "apply the Terraform module with capacity set, or check by hand that there are none",
                    false, "cannot see the cloud's own autoscalers: %s", error.text);
    for (size_t i = 0; i < names.count; i++)
        remarks_add(remarks, CHECK, "remove either that autoscaler or the [capacity] section", true,
                    "%s sets the size too, and does not see jobs", text_defuse(names.items[i]));
}

static void check_bounds(const FleetServices *services, const FleetView *view, const json_t *sizing,
                         Remarks *remarks) {
    const CapacityConfig *config = &services->config->capacity;
    int64_t each = json_int(sizing, "terms.runners_per_instance");
    if (each <= 0 || each > 1000)
        return;
    if (view->most && (int64_t)view->most < policy_instances(config->max_runners, each))
        remarks_add(remarks, CHECK, "raise max_size", false,
                    "the group's max_size of %zu is too low for max_runners", view->most);
    if ((int64_t)view->least > policy_instances(config->min_runners, each))
        remarks_add(remarks, CHECK, "lower min_size to 1", false,
                    "the group's min_size of %zu keeps it above min_runners", view->least);
}

void capacity_examine(FleetServices *services, const FleetView *view, Remarks *remarks) {
    AUTO(record_clear) Record record = {0};
    Error ignored;
    size_t before = remarks->count;
    if (!services->config->capacity.on || !record_load(services, &record, &ignored))
        return;
    const json_t *sizing = sizing_of(&record);
    Millis now = services_now(services);
    check_rivals(services, remarks);
    check_bounds(services, view, sizing, remarks);
    if (now - json_time(sizing, "meddled.at") < DAY)
        remarks_add(remarks, CHECK,
                    "if that was Terraform, put the size in ignore_changes. For more runners, use: "
                    "launchpadctl reserve",
                    false, "someone else set the size from %d to %d at %.19sZ",
                    (int)json_int(sizing, "meddled.from"), (int)json_int(sizing, "meddled.to"),
                    time_text(json_time(sizing, "meddled.at")).text);
    if (now >= json_time(sizing, "until"))
        remarks_add(remarks, CHECK, "see: journalctl -u launchpad-capacity", false,
                    "no instance is sizing the fleet");
    else if (json_text(sizing, "terms.trouble"))
        remarks_add(remarks, CHECK, "the size holds until that is corrected", false, "%s",
                    json_text(sizing, "terms.trouble"));
    else if (json_int(sizing, "instances") > json_int(sizing, "size") && json_text(sizing, "waiting"))
        remarks_add(remarks, CHECK,
                    "if this lasts, see 'launchpadctl status', the quota and the identity's rights", false,
                    "the fleet does not grow: %s", json_text(sizing, "waiting"));
    if (view->count < view->capacity)
        remarks_add(remarks, CHECK, "if this lasts, see the cloud's activity log, and the quota", false,
                    "the fleet has %zu of its %zu instances", view->count, view->capacity);
    if (remarks->count == before)
        remarks_add(remarks, CHECK, NULL, false, "Launchpad alone sets the size");
}
