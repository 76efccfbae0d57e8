/* The fleet interface on a scale set. What differs for a Flexible one is in flexible.c. */
#include "providers/azure/flexible.h"
#include "providers/azure/session.h"

#include "base/encoding.h"

#define PROTECTION_TIMEOUT (2 * MINUTE)
#define MODE_TIMEOUT (15 * MINUTE)

/* Returns whether Azure's words hold a script's exit status, which is the most that they can say. */
static bool note_failure(const json_t *status, Instance *instance) {
    const char *words = text_or(json_text(status, "message"), json_text(status, "code"));
    AUTO_FREE char *told = arm_tell_failure(words);
    SET_TEXT(instance->problem, "%s", told);
    return strstr(words, "exit status") != NULL;
}

static bool read_statuses(const json_t *statuses, Instance *instance) {
    bool explained = false;
    JSON_EACH (status, statuses) {
        const char *code = text_or(json_text(status, "code"), "");
        if (text_equal_nocase(code, "PowerState/running"))
            instance->running = true;
        instance->stopped |= text_equal_nocase(code, "PowerState/deallocated") ||
                             text_equal_nocase(code, "PowerState/stopped");
        if (!strcasestr(code, "ProvisioningState/failed"))
            continue;
        explained = note_failure(status, instance);
        /* AllocationFailed, OverconstrainedAllocationRequest, and their zonal forms. */
        instance->unallocated = strcasestr(code, "AllocationFailed") || strcasestr(code, "AllocationRequest");
        instance->script_failed =
            instance->provisioning == PROVISIONING_FAILED && arm_blames_script(strrchr(code, '/') + 1);
    }
    return explained;
}

/* An extension's own status says more than the instance's. */
static void read_extensions(const json_t *extensions, Instance *instance) {
    for (size_t i = 0; instance->provisioning == PROVISIONING_FAILED && i < json_array_size(extensions);
         i++) {
        const json_t *status = json_array_get(json_at(json_array_get(extensions, i), "statuses"), 0);
        if (json_text(status, "message") && strcasestr(text_or(json_text(status, "code"), ""), "/failed") &&
            note_failure(status, instance))
            return;
    }
}

void scale_set_read_machine(const json_t *vm, const char *id, Instance *instance) {
    const json_t *properties = json_at(vm, "properties");
    const json_t *latest = json_at(properties, "latestModelApplied");
    const char *state = json_text(properties, "provisioningState");
    *instance = (Instance){
        .latest = !json_is_false(latest), /* silence is no reason to reimage */
        .protected = json_flag(properties, "protectionPolicy.protectFromScaleIn"),
        .unhealthy = text_equal_nocase(json_text(properties, "instanceView.vmHealth.status.code"),
                                       "HealthState/unhealthy"),
        .created = json_time(properties, "timeCreated"),
    };
    if (text_equal_nocase(state, "Succeeded"))
        instance->provisioning = PROVISIONING_DONE;
    if (text_equal_nocase(state, "Failed") || text_equal_nocase(state, "Canceled"))
        instance->provisioning = PROVISIONING_FAILED;
    SET_TEXT(instance->id, "%s", id);
    READ_TEXT(instance->host, properties, "osProfile.computerName");
    READ_TEXT(instance->zone, vm, "zones.0");
    const json_t *domain = json_at(properties, "instanceView.platformFaultDomain");
    if (json_is_integer(domain))
        SET_TEXT(instance->fault_domain, "%lld", (long long)json_integer_value(domain));
    if (!read_statuses(json_at(properties, "instanceView.statuses"), instance))
        read_extensions(json_at(properties, "instanceView.extensions"), instance);
}

static bool read_instance(const json_t *vm, Instance *instance, Error *error) {
    if (!text_is_word(json_text(vm, "instanceId"), "") || !json_at(vm, "properties"))
        return FAIL(error, ERROR_FAILED, "Azure described an instance without its id or its properties");
    scale_set_read_machine(vm, json_text(vm, "instanceId"), instance);
    return true;
}

static bool list_instances(ScaleSet *set, FleetView *view, Error *error) {
    AUTO_FREE char *url = xasprintf("%s/virtualMachines?$expand=instanceView&" API_VERSION, set->url);
    AUTO_JSON json_t *vms = arm_list(set, url, error);
    JSON_EACH (vm, vms)
        if (!read_instance(vm, APPEND(view->instances, view->count), error))
            return false;
    return vms != NULL;
}

static bool set_view(Fleet *fleet, FleetView *view, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    fleet_view_clear(view);
    AUTO_FREE char *url = xasprintf("%s?" API_VERSION, set->url);
    AUTO_JSON json_t *model = arm_get(set, url, error);
    if (!model)
        return FAIL_WITHIN(error, "cannot read the scale set");
    if (text_equal_nocase(json_text(model, "properties.orchestrationMode"), "Flexible"))
        flexible_assume(set);
    view->capacity = (size_t)MAX(json_int(model, "sku.capacity"), 0);
    const char *mode = json_text(model, "properties.upgradePolicy.mode");
    view->manual = mode ? text_equal_nocase(mode, "Manual") : set->flexible != NULL;
    view->obstacle = "the fleet's upgrade mode is not Manual, so the cloud rolls it by itself";
    view->remedy = set->remedy;
    fleet_view_note_manager(view, fleet);
    view->replaces_disks =
        json_flag(model, "properties.upgradePolicy.automaticOSUpgradePolicy.enableAutomaticOSUpgrade");
    view->overprovisions = json_flag(model, "properties.overprovision");
    READ_TEXT(view->version, model, "etag");
    view->settled =
        TEXT_IS_ONE_OF(json_text(model, "properties.provisioningState"), "Succeeded", "Failed", "Canceled");
    SET_TEXT(view->model, "%s %s", text_or(json_text(model, "sku.name"), "?"),
             text_or(json_text(model, "properties.virtualMachineProfile.timeCreated"), "?"));
    if (set->flexible)
        return flexible_view(set, model, view, error);
    return list_instances(set, view, error) || FAIL_WITHIN(error, "cannot list the instances");
}

static bool set_instance(Fleet *fleet, const char *id, Instance *instance, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    AUTO_FREE char *url = arm_instance_url(set, id, "?$expand=instanceView&");
    AUTO_JSON json_t *vm = arm_get(set, url, error);
    if (!vm || !read_instance(vm, instance, error))
        return FAIL_WITHIN(error, "cannot read instance %s", id);
    SET_TEXT(set->last_read, "%s", id);
    set->ephemeral = json_at(vm, "properties.storageProfile.osDisk.diffDiskSettings") != NULL;
    return true;
}

static bool set_operation(Fleet *fleet, const char *handle, Operation *operation, Error *error) {
    AUTO(http_reply_clear) HttpReply reply = {0};
    return arm_poll((ScaleSet *)fleet, handle, operation, &reply, error);
}

static bool set_protect(Fleet *fleet, const char *id, bool on, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    const char *flag = on ? "true" : "false";
    /* The policy alone: writing the whole VM back detaches it from the model, and it then looks outdated. */
    AUTO_FREE char *body = xasprintf("{\"properties\":{\"protectionPolicy\":{\"protectFromScaleIn\":%s,"
                                     "\"protectFromScaleSetActions\":%s}}}",
                                     flag, flag);
    AUTO_FREE char *url = arm_instance_url(set, id, "?");
    AUTO(http_reply_clear) HttpReply reply = {0};
    if ((on ? arm_send : arm_send_to_any)(set, "PUT", url, body, &reply, error) &&
        arm_await(set, PROTECTION_TIMEOUT, &reply, error))
        return true;
    return FAIL_WITHIN(error, "cannot %s instance %s", on ? "protect" : "unprotect", id);
}

/* Without the flag, Azure may leave an ephemeral disk as it is. Its documents differ on whether a reimage
 * takes the newest image unasked. */
static char *reimage_body(ScaleSet *set, const char *id, Error *error) {
    /* A holder has just read itself, and a wide batch has no reads to spare. */
    if (!text_equal(set->last_read, id) && !set_instance(&set->fleet, id, &(Instance){0}, error)) {
        if (error->kind == ERROR_UNKNOWN) /* the reimage itself has not been sent */
            error->kind = ERROR_UNAVAILABLE;
        return NULL;
    }
    AUTO_JSON json_t *body = json_object();
    if (set->ephemeral)
        json_put_flag(body, "forceUpdateOSDiskForEphemeral", true);
    AUTO_FREE char *version = NULL;
    Error ignored;
    if (set->fleet.reimage_to_newest && scale_set_newer_image(&set->fleet, id, &version, &ignored) && version)
        json_put_text(body, "exactVersion", version);
    return json_line(body);
}

static bool set_resize(Fleet *fleet, size_t capacity, const char *version, char **handle, Error *error) {
    AUTO_FREE char *body =
        xasprintf("{\"sku\":{\"capacity\":%zu},\"properties\":{\"overprovision\":false}}", capacity);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_patch((ScaleSet *)fleet, body, version, &reply, error))
        return FAIL_WITHIN(error, "cannot set the fleet's size to %zu", capacity);
    *handle = arm_handle(&reply);
    return true;
}

static bool set_call(Fleet *fleet, Call call, const char *id, char **handle, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    if (!text_is_word(id, "")) /* "*" would mean every instance */
        return FAIL(error, ERROR_FAILED, "'%s' is not an instance id", id);
    /* The reimage goes to the instance's own URL: at the set's, a lost body means every instance. */
    bool reimage = call == CALL_REIMAGE;
    AUTO_FREE char *url = reimage ? arm_instance_url(set, id, "/reimage?")
                                  : xasprintf("%s/%s?" API_VERSION, set->url,
                                              call == CALL_UPGRADE ? "manualupgrade" : "delete");
    AUTO_FREE char *body =
        reimage ? reimage_body(set, id, error) : xasprintf("{\"instanceIds\":[\"%s\"]}", id);
    if (!body)
        return false;
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_send(set, "POST", url, body, &reply, error))
        return FAIL_WITHIN(error, "cannot %s instance %s", call_name(call), id);
    *handle = arm_handle(&reply);
    return true;
}

static bool set_make_manual(Fleet *fleet, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    AUTO(http_reply_clear) HttpReply reply = {0};
    return (arm_patch(set, "{\"properties\":{\"upgradePolicy\":{\"mode\":\"Manual\"}}}", "", &reply, error) &&
            arm_await(set, MODE_TIMEOUT, &reply, error)) ||
           FAIL_WITHIN(error, "cannot change the upgrade mode");
}

static void set_destroy(Fleet *fleet) {
    ScaleSet *set = (ScaleSet *)fleet;
    if (set->owns_session)
        session_close(set->azure);
    flexible_free(set->flexible);
    free(set->url);
    free(set);
}

Fleet *azure_fleet_new(Azure *azure, const char *scale_set) {
    AUTO_FREE char *path = url_encode(scale_set, "/");
    ScaleSet *set = xcalloc(1, sizeof(*set));
    *set = (ScaleSet){{set_view, set_instance, set_protect, set_call, set_operation, set_make_manual,
                       scale_set_permissions, scale_set_run_script, set_resize, scale_set_newer_image,
                       scale_set_eviction, scale_set_approve, set_destroy,
                       .autoscalers = scale_set_autoscalers, .size_attribute = "instances"},
                      azure,
                      xasprintf("%s%s", azure->management_url, path)};
    SET_TEXT(set->remedy, "run: launchpadctl doctor --fix --fleet %s", scale_set);
    if (azure->in_flexible_set)
        flexible_assume(set);
    return &set->fleet;
}

Fleet *azure_fleet_from_outside(const char *id, const List *environment, Identity *identity, Error *error) {
    if (!azure_id_parse(id, identity, error))
        return NULL;
    *identity->instance = '\0';
    /* First, so that az picks the fleet's tenant whatever its own default is. */
    const char *subscription = strchr(identity->fleet + 1, '/') + 1;
    List variables = {0};
    list_addf(&variables, "ARM_SUBSCRIPTION_ID=%.*s", (int)strcspn(subscription, "/"), subscription);
    list_extend(&variables, environment->items);
    Session *session = session_open(variables, error);
    if (!session)
        return NULL;
    if (!session_choose_sign_in(session, error)) {
        session_close(&session->azure);
        return NULL;
    }
    Fleet *fleet = azure_fleet_new(&session->azure, identity->fleet);
    ((ScaleSet *)fleet)->owns_session = true;
    return fleet;
}
