#include "providers/kubernetes/pod.h"

#include "base/file.h"

#include <unistd.h>

/* The kubelet gives a preStop hook that overruns two seconds more, and is slow to hear of a deletion. */
#define KILL_MARGIN (5 * SECOND)

static json_t *read_named(Pod *pod, const char *name, Error *error) {
    AUTO_FREE char *path = xasprintf("/api/v1/namespaces/%s/pods/%s", pod->space, name);
    return kube_call(&pod->kube, "GET", path, NULL, error);
}

json_t *pod_read(Pod *pod, Error *error) {
    AUTO_JSON json_t *object = read_named(pod, pod->name, error);
    if (!object || text_equal(json_text(object, "metadata.uid"), pod->platform.instance))
        return TAKE(object);
    return FAIL_NULL(error, ERROR_NOT_FOUND, "the pod %s does not have the UID in " POD_UID_VARIABLE,
                     pod->name);
}

json_t *pod_read_node(Pod *pod, const char *name, Error *error) {
    AUTO_FREE char *path = kube_is_name(name) ? xasprintf("/api/v1/nodes/%s", name) : NULL;
    if (!path)
        error_set(error, ERROR_FAILED, "the pod's node is not known");
    return path ? kube_call(&pod->kube, "GET", path, NULL, error) : NULL;
}

/* Two clusters can share a state, and a namespace's name. */
static bool learn_scope(Pod *pod, Error *error) {
    AUTO_FREE char *path = xasprintf("/api/v1/namespaces/%s", pod->space);
    AUTO_JSON json_t *space = *pod->scope ? NULL : kube_call(&pod->kube, "GET", path, NULL, error);
    if (space)
        READ_TEXT(pod->scope, space, "metadata.uid");
    return *pod->scope != '\0';
}

static json_t *container(Platform *platform) {
    Pod *pod = (Pod *)platform;
    Error ignored;
    AUTO_JSON json_t *object = pod_read(pod, &ignored);
    json_t *described = json_pack("{ss ss}", "id", platform->instance, "pod", pod->name);
    if (object && learn_scope(pod, &ignored)) {
        json_put_text(described, "scope", pod->scope);
        json_put_text(described, "node", json_text(object, "spec.nodeName"));
        json_put_int(described, "grace", json_int(object, "spec.terminationGracePeriodSeconds"));
    }
    return described;
}

static bool is_ready(const json_t *node) {
    JSON_EACH (condition, json_at(node, "status.conditions"))
        if (text_equal(json_text(condition, "type"), "Ready"))
            return text_equal(json_text(condition, "status"), "True");
    return false;
}

static bool is_off(const json_t *node) {
    static const char *const taints[] = {"node.kubernetes.io/out-of-service",
                                         "node.cloudprovider.kubernetes.io/shutdown", NULL};
    JSON_EACH (taint, json_at(node, "spec.taints"))
        if (text_in(json_text(taint, "key"), taints))
            return !is_ready(node);
    return false;
}

/* A pod that is deleted by force leaves the API at once. Its containers run on until their kubelet has heard
 * of that, and their grace period is over. */
static void fate(Platform *platform, const json_t *other, Fate *fate) {
    Pod *pod = (Pod *)platform;
    const char *name = json_text(other, "pod"), *node_name = json_text(other, "node");
    Error error = {ERROR_FAILED, "it has no name"};
    AUTO_JSON json_t *object = kube_is_name(name) ? read_named(pod, name, &error) : NULL;
    if (!object && error.kind != ERROR_NOT_FOUND) {
        SET_TEXT(fate->evidence, "its pod cannot be read: %s", error.text);
        return;
    }
    bool listed = text_equal(json_text(object, "metadata.uid"), json_text(other, "id"));
    fate->namesake = object && !listed && !text_equal(json_text(object, "metadata.uid"), platform->instance);
    if (listed && TEXT_IS_ONE_OF(json_text(object, "status.phase"), "Succeeded", "Failed")) {
        fate->gone = true;
        SET_TEXT(fate->evidence, "pod %s has ended", name);
        return;
    }
    AUTO_JSON json_t *node = pod_read_node(pod, node_name, &error);
    if ((!node && error.kind == ERROR_NOT_FOUND && !listed) || is_off(node)) {
        fate->gone = true;
        SET_TEXT(fate->evidence, "pod %s is gone with its node %s", name, node_name);
    } else if (listed) {
        SET_TEXT(fate->evidence, "pod %s is still there%s", name,
                 !node && error.kind == ERROR_NOT_FOUND ? ", but its node is not. Try again in a minute"
                                                        : "");
    } else if (is_ready(node)) {
        fate->gone = true;
        fate->linger = MIN(MAX(json_int(other, "grace"), 0), DAY / SECOND) * SECOND + KILL_MARGIN;
        SET_TEXT(fate->evidence, "pod %s is deleted", name);
    } else {
        SET_TEXT(fate->evidence, "pod %s is deleted, but may still run, since %s", name,
                 node ? "its node does not answer" : error.text);
    }
}

static json_t *dependencies(Platform *platform, Error *error) {
    Pod *pod = (Pod *)platform;
    AUTO_JSON json_t *object = pod_read(pod, error);
    if (!object)
        return NULL;
    AUTO_JSON json_t *node = pod_read_node(pod, json_text(object, "spec.nodeName"), error);
    json_t *found = json_pack("{ss s[ss] sO? sO?}", "platform", "kubernetes", "namespaces", pod->space,
                              pod->store_space, "labels", json_at(object, "metadata.labels"), "account",
                              json_at(object, "spec.serviceAccountName"));
    json_put_text(found, "roots", pod->kube.roots);
    if (node)
        json_object_set_new(found, "node",
                            json_pack("{sO? sO?}", "labels", json_at(node, "metadata.labels"), "provider_id",
                                      json_at(node, "spec.providerID")));
    return found;
}

static Store *store(Platform *platform, const char *folder, Error *error) {
    return secret_store_new(&((Pod *)platform)->kube, ((Pod *)platform)->store_space, folder);
}

/* The kubelet signals only the container's first process, which may not pass that on. */
static bool attend(Platform *platform) {
    Error error;
    AUTO_JSON json_t *object = pod_read((Pod *)platform, &error);
    return object ? json_at(object, "metadata.deletionTimestamp") != NULL : error.kind == ERROR_NOT_FOUND;
}

static void destroy(Platform *platform) {
    Pod *pod = (Pod *)platform;
    kube_clear(&pod->kube);
    free(pod->space);
    free(pod->name);
    free(pod->path);
    free(pod);
}

static bool identify(Pod *pod, Error *error) {
    AUTO_LIST List environment = {0};
    list_extend(&environment, environ);
    if (!kube_in_cluster(&pod->kube, &environment, error))
        return false;
    pod->space = file_read_word(ACCOUNT_FOLDER "/namespace");
    pod->name = xstrdup(getenv(POD_NAME_VARIABLE));
    pod->store_space = text_or(getenv("LAUNCHPAD_STORE_NAMESPACE"), "launchpad");
    SET_TEXT(pod->platform.instance, "%s", getenv(POD_UID_VARIABLE));
    if (!kube_is_name(pod->space) || !kube_is_name(pod->name) || !kube_is_name(pod->platform.instance))
        return FAIL(error, ERROR_USAGE,
                    "set " POD_NAME_VARIABLE " and " POD_UID_VARIABLE
                    " from the pod's metadata.name and metadata.uid");
    pod->path = xasprintf("/api/v1/namespaces/%s/pods/%s", pod->space, pod->name);
    SET_TEXT(pod->platform.name, "%s", pod->space);
    return kube_is_name(pod->store_space) ||
           FAIL(error, ERROR_USAGE, "LAUNCHPAD_STORE_NAMESPACE is not the name of a namespace");
}

Platform *pod_open(Error *error) {
    Pod *pod = xcalloc(1, sizeof(*pod));
    pod->platform = (Platform){container,     fate,   dependencies, store,   pod_protect,
                               pod_unprotect, attend, pod_examine,  destroy, pod_status};
    if (identify(pod, error))
        return &pod->platform;
    destroy(&pod->platform);
    return NULL;
}
