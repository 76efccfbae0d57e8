/* Keeps drains and autoscalers off this pod while it has a run. The pod owns its budget, so whatever a crash
 * leaves goes with the pod. */
#include "providers/kubernetes/pod.h"

#include <fcntl.h>
#include <sys/file.h>

#define PROTECTION_FORMAT 1

static const char *const restraints[][2] = {
    {"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
    {"karpenter.sh/do-not-disrupt", "true"},
};

static char *budget_path(const Pod *pod, bool own) {
    return xasprintf("/apis/policy/v1/namespaces/%s/poddisruptionbudgets%s%s", pod->space,
                     own ? "/launchpad-" : "", own ? pod->platform.instance : "");
}

/* The runs of one pod take turns, by a folder that each of them can open. */
static int take_turn(void) {
    int fd = open(ACCOUNT_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        flock(fd, LOCK_EX);
    return fd;
}

static json_t *read_note(const json_t *object) {
    return json_loads(text_or(json_member_text(object, "metadata.annotations", PROTECTION_NAME), ""), 0,
                      NULL);
}

/* {"runs": {ID: RUN}, "was": the pod's own values of the restraints}, less the runs that have died. */
static json_t *current_note(const json_t *object) {
    json_t *note = read_note(object);
    if (!json_is_object(note)) {
        json_decref(note);
        note = json_pack("{si}", "format", PROTECTION_FORMAT);
        for (size_t i = 0; i < COUNT(restraints); i++)
            json_put_text(json_child(note, "was"), restraints[i][0],
                          json_member_text(object, "metadata.annotations", restraints[i][0]));
    }
    const char *id = NULL;
    json_t *run = NULL, *runs = json_child(note, "runs");
    void *next = NULL;
    json_object_foreach_safe (runs, next, id, run)
        if (process_gone(json_process(run, "processes.keeper")) &&
            process_gone(json_process(run, "processes.sentinel")))
            json_object_del(runs, id);
    return note;
}

/* Raises the protection if the note lists a run, and otherwise puts the pod back as it was. */
static bool write_note(Pod *pod, const json_t *note, Error *error) {
    bool up = json_object_size(json_at(note, "runs")) > 0;
    AUTO_FREE char *text = up ? json_dumps(note, JSON_COMPACT) : NULL;
    json_t *metadata = json_pack("{ss}", "uid", pod->platform.instance),
           *annotations = json_child(metadata, "annotations");
    json_put_text(json_child(metadata, "labels"), PROTECTION_NAME, up ? pod->platform.instance : NULL);
    json_put_text(annotations, PROTECTION_NAME, text);
    for (size_t i = 0; i < COUNT(restraints); i++)
        json_put_text(annotations, restraints[i][0],
                      up ? restraints[i][1] : json_member_text(note, "was", restraints[i][0]));
    return kube_do(&pod->kube, "PATCH", pod->path, json_pack("{so}", "metadata", metadata), error);
}

/* A runner's owner has no scale, so only a whole number in minAvailable works. The API server refuses
 * evictions from the moment that the budget exists. */
static bool add_budget(Pod *pod, const json_t *run, Error *error) {
    const char *uid = pod->platform.instance;
    AUTO_FREE char *name = xasprintf("launchpad-%s", uid), *path = budget_path(pod, false);
    json_t *metadata =
        json_pack("{ss s{ss} s[{ss ss ss ss}]}", "name", name, "labels", PROTECTION_NAME, uid,
                  "ownerReferences", "apiVersion", "v1", "kind", "Pod", "name", pod->name, "uid", uid);
    json_put_text(json_child(metadata, "annotations"), "launchpad-job",
                  text_or(json_text(run, "job_url"), ""));
    json_t *budget = json_pack("{ss ss so s{si s{s{ss}}}}", "apiVersion", "policy/v1", "kind",
                               "PodDisruptionBudget", "metadata", metadata, "spec", "minAvailable", 1,
                               "selector", "matchLabels", PROTECTION_NAME, uid);
    return kube_do(&pod->kube, "POST", path, budget, error) || error->kind == ERROR_CONFLICT;
}

static bool check_staying(const json_t *object, Error *error) {
    return object && (!json_at(object, "metadata.deletionTimestamp") ||
                      FAIL(error, ERROR_REFUSED, "this pod is being deleted. Run the job again"));
}

bool pod_protect(Platform *platform, const json_t *run, Error *error) {
    Pod *pod = (Pod *)platform;
    AUTO_CLOSE __attribute__((unused)) int turn = take_turn();
    AUTO_JSON json_t *before = pod_read(pod, error);
    if (!check_staying(before, error))
        return false;
    AUTO_JSON json_t *note = current_note(before);
    json_object_set(json_at(note, "runs"), json_text(run, "id"), (json_t *)run);
    if (!write_note(pod, note, error) || !add_budget(pod, run, error))
        return false;
    AUTO_JSON json_t *after = pod_read(pod, error); /* an eviction may have come first */
    return check_staying(after, error);
}

bool pod_unprotect(Platform *platform, const char *run, Error *error) {
    Pod *pod = (Pod *)platform;
    AUTO_CLOSE __attribute__((unused)) int turn = take_turn();
    AUTO_JSON json_t *object = pod_read(pod, error);
    if (!json_member_text(object, "metadata.annotations", PROTECTION_NAME))
        return object || error->kind == ERROR_NOT_FOUND;
    AUTO_JSON json_t *note = current_note(object);
    AUTO_FREE char *path = budget_path(pod, true);
    json_object_del(json_at(note, "runs"), text_or(run, ""));
    /* The note goes last, as it shows that there is something to lift. */
    return (json_object_size(json_at(note, "runs")) || kube_delete(&pod->kube, path, error)) &&
           write_note(pod, note, error);
}

json_t *pod_budgets(Pod *pod, Error *error) {
    AUTO_FREE char *path = budget_path(pod, false);
    return kube_call(&pod->kube, "GET", path, NULL, error);
}

static json_t *describe(const char *uid, const char *name, const json_t *budget) {
    json_t *row = json_object();
    json_put_text(row, "id", uid);
    json_put_text(row, "host", name);
    json_put_text(row, "state", budget ? "shielded" : "idle");
    json_put_flag(row, "protected", budget != NULL);
    json_put_text(row, "job_url",
                  text_or(json_member_text(budget, "metadata.annotations", "launchpad-job"), NULL));
    return row;
}

json_t *pod_status(Platform *platform, Error *error) {
    Pod *pod = (Pod *)platform;
    AUTO_JSON json_t *object = pod_read(pod, error);
    AUTO_JSON json_t *budgets = object ? pod_budgets(pod, error) : NULL;
    if (!budgets)
        return NULL;
    json_t *rows = json_array();
    bool protected = false;
    JSON_EACH (budget, json_at(budgets, "items")) {
        const char *uid = json_member_text(budget, "metadata.labels", PROTECTION_NAME);
        protected |= text_equal(uid, platform->instance);
        if (uid)
            json_array_append_new(
                rows, describe(uid, json_text(budget, "metadata.ownerReferences.0.name"), budget));
    }
    size_t count = json_array_size(rows);
    if (!protected)
        json_array_append_new(rows, describe(platform->instance, pod->name, NULL));
    AUTO_JSON json_t *note = current_note(object);
    bool stale = protected && !json_object_size(json_at(note, "runs"));
    AUTO_FREE char *summary = count ? xasprintf("%zu pod%s protected from eviction, so a drain waits", count,
                                                count == 1 ? " is" : "s are")
                                    : xstrdup("no pod of this namespace is protected");
    json_t *report =
        json_pack("{ss ss ss so sb}", "platform", "kubernetes", "state", count ? "applying" : "idle",
                  "summary", summary, "instances", rows, "needs_person", stale);
    json_put_text(report, "remedy",
                  stale ? "this pod's run has died and left its protection. Run: launchpadctl unprotect"
                        : NULL);
    return report;
}
