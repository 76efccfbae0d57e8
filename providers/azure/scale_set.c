/* The fleet interface on a Uniform scale set. */
#include "providers/azure/azure.h"

#include "base/encoding.h"

#include <strings.h>

#define API_VERSION "api-version=2024-11-01"
#define PAGE_LIMIT 2000
#define PROTECTION_TIMEOUT (2 * MINUTE)

typedef struct {
    Fleet fleet;
    Azure *azure;
    char *url;
} ScaleSet;

static bool arm_send(ScaleSet *set, const char *method, const char *url, const char *body, HttpReply *reply,
                     Error *error) {
    /* Links come from replies and files, and the token must go nowhere else. */
    if (!url_same_origin(url, set->url))
        return FAIL(error, ERROR_FAILED, "refusing to follow a link that leads away from %s",
                    set->azure->management_url);
    AUTO_LIST List headers = {0};
    if (body)
        list_add(&headers, "Content-Type: application/json");
    HttpRequest request = {method, url, &headers, body, .once = text_equal(method, "POST")};
    return azure_send(set->azure, AUDIENCE_MANAGEMENT, &request, reply, error);
}

static json_t *arm_get(ScaleSet *set, const char *url, Error *error) {
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_send(set, "GET", url, NULL, &reply, error))
        return NULL;
    return json_parse(&reply.body, "Azure's reply", error);
}

static char *instance_url(const ScaleSet *set, const char *id, const char *tail) {
    AUTO_FREE char *encoded = url_encode(id, "");
    return xasprintf("%s/virtualMachines/%s%s" API_VERSION, set->url, encoded, tail);
}

/* Azure appends a failed script's output, which may hold the runners' token. */
static void drop_script_output(char *message) {
    char *output = strstr(message, "[stdout]");
    output = output ? output : strstr(message, "[stderr]");
    if (output)
        *output = '\0';
    text_defuse(message);
}

static void read_statuses(const json_t *statuses, Instance *instance) {
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        const char *code = text_or(json_text(status, "code"), "");
        if (text_equal_nocase(code, "PowerState/running"))
            instance->running = true;
        instance->stopped |= text_equal_nocase(code, "PowerState/deallocated") ||
                             text_equal_nocase(code, "PowerState/stopped");
        if (strcasestr(code, "ProvisioningState/failed"))
            SET_TEXT(instance->problem, "%s", text_or(json_text(status, "message"), code));
    }
    drop_script_output(instance->problem);
}

static bool read_instance(const json_t *vm, Instance *instance, Error *error) {
    const json_t *properties = json_at(vm, "properties");
    const json_t *latest = json_at(properties, "latestModelApplied");
    const char *state = json_text(properties, "provisioningState");
    if (!text_is_word(json_text(vm, "instanceId"), "") || !properties)
        return FAIL(error, ERROR_FAILED, "Azure described an instance without its id or its properties");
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
    SET_TEXT(instance->id, "%s", json_text(vm, "instanceId"));
    SET_TEXT(instance->host, "%s", text_or(json_text(properties, "osProfile.computerName"), ""));
    text_defuse(instance->host);
    read_statuses(json_at(properties, "instanceView.statuses"), instance);
    return true;
}

static bool list_instances(ScaleSet *set, FleetView *view, Error *error) {
    AUTO_FREE char *url = xasprintf("%s/virtualMachines?$expand=instanceView&" API_VERSION, set->url);
    for (int pages = 0; !text_empty(url); pages++) {
        AUTO_JSON json_t *page = arm_get(set, url, error);
        if (!page)
            return false;
        const json_t *vms = json_at(page, "value");
        if (!json_is_array(vms) || pages == PAGE_LIMIT)
            return FAIL(error, ERROR_FAILED, "Azure's list of instances is malformed or has no end");
        for (size_t i = 0; i < json_array_size(vms); i++)
            if (!read_instance(json_array_get(vms, i), APPEND(view->instances, view->count), error))
                return false;
        free(url);
        url = xstrdup(json_text(page, "nextLink"));
    }
    return true;
}

static bool set_view(Fleet *fleet, FleetView *view, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    fleet_view_clear(view);
    AUTO_FREE char *url = xasprintf("%s?" API_VERSION, set->url);
    AUTO_JSON json_t *model = arm_get(set, url, error);
    if (!model)
        return FAIL_WITHIN(error, "cannot read the scale set");
    if (text_equal_nocase(json_text(model, "properties.orchestrationMode"), "Flexible"))
        return FAIL(error, ERROR_REFUSED, AZURE_FLEXIBLE_REFUSAL);
    view->capacity = (size_t)MAX(json_int(model, "sku.capacity"), 0);
    view->manual = text_equal_nocase(json_text(model, "properties.upgradePolicy.mode"), "Manual");
    SET_TEXT(view->model, "%s %s", text_or(json_text(model, "sku.name"), "?"),
             text_or(json_text(model, "properties.virtualMachineProfile.timeCreated"), "?"));
    return list_instances(set, view, error) || FAIL_WITHIN(error, "cannot list the instances");
}

static bool set_instance(Fleet *fleet, const char *id, Instance *instance, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    AUTO_FREE char *url = instance_url(set, id, "?$expand=instanceView&");
    AUTO_JSON json_t *vm = arm_get(set, url, error);
    return (vm && read_instance(vm, instance, error)) || FAIL_WITHIN(error, "cannot read instance %s", id);
}

/* A handle is the URL to poll, after a word for how to read the answer. */
static char *handle_of(const HttpReply *reply) {
    const char *status = http_header(reply, "Azure-AsyncOperation"),
               *location = http_header(reply, "Location");
    if (status)
        return xasprintf("status %s", status);
    return location ? xasprintf("location %s", location) : NULL;
}

static bool poll_operation(ScaleSet *set, const char *handle, Operation *operation, Millis *pause,
                           Error *error) {
    *operation = (Operation){0};
    const char *location = text_after(handle, "location ");
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_send(set, "GET", text_or(location, text_or(text_after(handle, "status "), "")), NULL, &reply,
                  error))
        return FAIL_WITHIN(error, "cannot poll the operation");
    *pause = http_retry_after(&reply);
    if (location) {
        operation->state = reply.status == 202 ? OPERATION_RUNNING : OPERATION_SUCCEEDED;
        return true;
    }
    AUTO_JSON json_t *body = json_parse(&reply.body, "the operation's status", error);
    const char *status = json_text(body, "status");
    operation->state = text_equal_nocase(status, "Succeeded") ? OPERATION_SUCCEEDED : OPERATION_RUNNING;
    if (text_equal_nocase(status, "Failed") || text_equal_nocase(status, "Canceled")) {
        operation->state = OPERATION_FAILED;
        SET_TEXT(operation->problem, "%s: %s", text_or(json_text(body, "error.code"), status),
                 text_or(json_text(body, "error.message"), "no reason given"));
        drop_script_output(operation->problem);
    }
    return body != NULL;
}

static bool set_operation(Fleet *fleet, const char *handle, Operation *operation, Error *error) {
    Millis pause = 0;
    return poll_operation((ScaleSet *)fleet, handle, operation, &pause, error);
}

static bool await_protection(ScaleSet *set, const char *handle, Error *error) {
    Clock *clock = set->azure->clock;
    for (Millis waited = 0, pause = 0; waited < PROTECTION_TIMEOUT; waited += pause) {
        Operation operation;
        if (!poll_operation(set, handle, &operation, &pause, error))
            return false;
        if (operation.state == OPERATION_FAILED)
            return FAIL(error, ERROR_UNAVAILABLE, "%s", operation.problem);
        if (operation.state == OPERATION_SUCCEEDED)
            return true;
        pause = MIN(MAX(pause, SECOND / 4 + waited / 2), 15 * SECOND);
        clock->sleep(clock, pause);
    }
    return FAIL(error, ERROR_UNKNOWN, "Azure has not finished after %s",
                duration_text(PROTECTION_TIMEOUT).text);
}

static bool set_protect(Fleet *fleet, const char *id, bool on, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    const char *flag = on ? "true" : "false";
    /* The policy alone: writing the whole VM back detaches it from the model, and it then looks outdated. */
    AUTO_FREE char *body = xasprintf("{\"properties\":{\"protectionPolicy\":{\"protectFromScaleIn\":%s,"
                                     "\"protectFromScaleSetActions\":%s}}}",
                                     flag, flag);
    AUTO_FREE char *url = instance_url(set, id, "?");
    AUTO(http_reply_clear) HttpReply reply = {0};
    bool sent = arm_send(set, "PUT", url, body, &reply, error);
    AUTO_FREE char *handle = handle_of(&reply);
    if (sent && (!handle || await_protection(set, handle, error)))
        return true;
    return FAIL_WITHIN(error, "cannot %s instance %s", on ? "protect" : "unprotect", id);
}

static bool set_call(Fleet *fleet, Call call, const char *id, char **handle, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    if (!text_is_word(id, "")) /* "*" would mean every instance */
        return FAIL(error, ERROR_FAILED, "'%s' is not an instance id", id);
    /* The reimage goes to the instance's own URL: at the set's, a lost body means every instance. */
    bool upgrade = call == CALL_UPGRADE;
    AUTO_FREE char *url =
        upgrade ? xasprintf("%s/manualupgrade?" API_VERSION, set->url) : instance_url(set, id, "/reimage?");
    AUTO_FREE char *body = upgrade ? xasprintf("{\"instanceIds\":[\"%s\"]}", id)
                                   : xstrdup("{\"forceUpdateOSDiskForEphemeral\":true}");
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_send(set, "POST", url, body, &reply, error))
        return FAIL_WITHIN(error, "cannot %s instance %s", call_name(call), id);
    *handle = handle_of(&reply);
    return true;
}

static void set_destroy(Fleet *fleet) {
    free(((ScaleSet *)fleet)->url);
    free(fleet);
}

Fleet *azure_fleet_new(Azure *azure, const char *scale_set) {
    AUTO_FREE char *path = url_encode(scale_set, "/");
    ScaleSet *set = xcalloc(1, sizeof(*set));
    *set = (ScaleSet){{set_view, set_instance, set_protect, set_call, set_operation, set_destroy},
                      azure,
                      xasprintf("%s%s", azure->management_url, path)};
    return &set->fleet;
}
