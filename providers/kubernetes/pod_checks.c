/* What `doctor` says of a runner's pod. */
#include "providers/kubernetes/pod.h"

#include "base/file.h"
#include "base/paths.h"

/* The older controller's image sets the variable itself, and runs what is in that folder. */
#define OLDER_HOOK "/etc/arc/hooks/job-completed.d/job-completed.sh"
#define FIX_ROLES "apply deploy/kubernetes/rbac.yaml, and give the pod its service account"
#define FIX_VALUES "set it as deploy/kubernetes/values.yaml does"
#define SHORT_GRACE 60

typedef struct {
    const char *verb, *group, *resource;
    bool cluster;
} Need;

static const Need needs[] = {
    {"get", "", "pods"},
    {"patch", "", "pods"},
    {"get", "", "namespaces"},
    {"create", "policy", "poddisruptionbudgets"},
    {"delete", "policy", "poddisruptionbudgets"},
    {"list", "policy", "poddisruptionbudgets"},
    {"get", "", "nodes", true},
};

static bool check_permissions(Pod *pod, Remarks *remarks) {
    AUTO_BUF Buf lacking = {0};
    for (const Need *need = needs; need < needs + COUNT(needs); need++) {
        Error error;
        AUTO_JSON json_t *question =
            json_pack("{ss ss s{s{ss ss ss ss}}}", "apiVersion", "authorization.k8s.io/v1", "kind",
                      "SelfSubjectAccessReview", "spec", "resourceAttributes", "verb", need->verb, "group",
                      need->group, "resource", need->resource, "namespace", need->cluster ? "" : pod->space);
        AUTO_JSON json_t *answer = kube_call(
            &pod->kube, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question, &error);
        if (!answer) {
            remarks_add(remarks, "api", "let the pod reach the API server, in any NetworkPolicy", true, "%s",
                        error.text);
            return false;
        }
        if (!json_flag(answer, "status.allowed"))
            buf_printf(&lacking, "%s%s %s", lacking.length ? ", " : "", need->verb, need->resource);
    }
    if (lacking.length)
        remarks_add(remarks, "permissions", FIX_ROLES, true, "the service account may not %s", lacking.data);
    else
        remarks_add(remarks, "permissions", NULL, false, "the service account has all that a run needs");
    return true;
}

static void check_ending(const json_t *object, Remarks *remarks) {
    int64_t grace = json_int(object, "spec.terminationGracePeriodSeconds");
    bool holds = false;
    JSON_EACH (container, json_at(object, "spec.containers"))
        JSON_EACH (word, json_at(container, "lifecycle.preStop.exec.command"))
            holds |= strstr(text_or(json_string_value(word), ""), "pre-stop") != NULL;
    remarks_add(remarks, "grace",
                grace < SHORT_GRACE ? "raise terminationGracePeriodSeconds to 60 or more" : NULL, false,
                "once the pod is deleted, Terraform has %lld s to save", (long long)grace);
    remarks_add(remarks, "pre-stop", holds ? NULL : FIX_VALUES, false, "%s",
                holds ? "the container waits for its runs before it stops"
                      : "no preStop hook, so the runner may exit before Terraform has saved");
    bool hooked = text_equal(getenv("ACTIONS_RUNNER_HOOK_JOB_COMPLETED"), HOOKS_FOLDER "/job-completed.sh") ||
                  file_exists(OLDER_HOOK);
    remarks_add(remarks, "hooks", hooked ? NULL : FIX_VALUES, false, "%s",
                hooked ? "the runner calls Launchpad's job-completed hook"
                       : "the runner does not call Launchpad's job-completed hook, so a cancelled job ends "
                         "the pod before Terraform has saved");
}

static bool meets(const json_t *expression, const json_t *labels) {
    const char *value = json_string_value(json_object_get(labels, text_or(json_text(expression, "key"), "")));
    const char *operator= json_text(expression, "operator");
    bool positive = text_equal(operator, "In") || text_equal(operator, "Exists");
    return (json_at(expression, "values") ? json_lists(json_at(expression, "values"), value)
                                          : value != NULL) == positive;
}

static bool selects(const json_t *selector, const json_t *labels) {
    const char *key = NULL;
    json_t *value = NULL, *wanted = json_at(selector, "matchLabels");
    json_object_foreach (wanted, key, value)
        if (!json_equal(value, json_object_get(labels, key)))
            return false;
    JSON_EACH (expression, json_at(selector, "matchExpressions"))
        if (!meets(expression, labels))
            return false;
    return selector != NULL;
}

static void check_budgets(Pod *pod, const json_t *object, Remarks *remarks) {
    Error ignored;
    AUTO_JSON json_t *budgets = pod_budgets(pod, &ignored);
    JSON_EACH (budget, json_at(budgets, "items"))
        if (!json_member_text(budget, "metadata.labels", PROTECTION_NAME) &&
            selects(json_at(budget, "spec.selector"), json_at(object, "metadata.labels")))
            remarks_add(
                remarks, "budgets", "take the runners out of that budget's selector", false,
                "the budget %s covers this pod too. With two, a drain fails during a run instead of waiting",
                text_or(json_text(budget, "metadata.name"), "?"));
}

static void check_node(Pod *pod, const json_t *object, Remarks *remarks) {
    static const char *const spot[][2] = {
        {"kubernetes.azure.com/scalesetpriority", "spot"},
        {"eks.amazonaws.com/capacityType", "SPOT"},
        {"karpenter.sh/capacity-type", "spot"},
        {"cloud.google.com/gke-spot", "true"},
        {"cloud.google.com/gke-preemptible", "true"},
        {"servers.ngpc.rxt.io/type", "spot"},
    };
    Error ignored;
    AUTO_JSON json_t *node = pod_read_node(pod, json_text(object, "spec.nodeName"), &ignored);
    for (size_t i = 0; i < COUNT(spot); i++)
        if (text_equal(json_member_text(node, "metadata.labels", spot[i][0]), spot[i][1]))
            remarks_add(
                remarks, "spot", "give the runners that apply a nodeSelector for on-demand nodes", false,
                "this is a spot node. No budget stops its loss, so the next job would have to recover");
}

void pod_examine(Platform *platform, Remarks *remarks) {
    Pod *pod = (Pod *)platform;
    if (!check_permissions(pod, remarks))
        return;
    platform_examine_store(platform, FIX_ROLES ". The store's namespace is LAUNCHPAD_STORE_NAMESPACE",
                           remarks);
    Error error;
    AUTO_JSON json_t *object = pod_read(pod, &error);
    if (!object) {
        remarks_add(remarks, "pod", error.kind == ERROR_NOT_FOUND ? FIX_VALUES : FIX_ROLES, true, "%s",
                    error.text);
        return;
    }
    check_ending(object, remarks);
    check_budgets(pod, object, remarks);
    check_node(pod, object, remarks);
}
