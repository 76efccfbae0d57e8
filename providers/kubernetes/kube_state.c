/* Terraform's kubernetes backend: the state is gzipped across Secrets, and its lock is a Lease. A key is
 * WORKSPACE/SUFFIX. */
#include "providers/state_kinds.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "providers/kubernetes/kube.h"

#define ITEM "tfstate"
#define PART_SIZE MIB
#define LOCK_INFO "app.terraform.io/lock-info"

typedef struct {
    StateBackend backend;
    Kube kube;
    json_t *labels; /* the backend block's own */
    const char *space;
} KubeState;

static char *object_name(const char *prefix, const char *key, size_t part) {
    int workspace = (int)strcspn(key, "/");
    AUTO_FREE char *first = xasprintf("%s" ITEM "-%.*s-%s", prefix, workspace, key, key + workspace + 1);
    return part ? xasprintf("%s-part-%zu", first, part) : TAKE(first);
}

/* Terraform finds the parts of a state by these labels. */
static json_t *new_metadata(const KubeState *self, const char *name, const char *key) {
    json_t *labels =
        json_pack("{ss ss# ss ss}", ITEM, "true", "tfstateWorkspace", key, (int)strcspn(key, "/"),
                  "tfstateSecretSuffix", path_name(key), "app.kubernetes.io/managed-by", "terraform");
    json_object_update(labels, self->labels);
    return json_pack("{ss so}", "name", name, "labels", labels);
}

static char *lease_path(const KubeState *self, const char *name) {
    return xasprintf("/apis/coordination.k8s.io/v1/namespaces/%s/leases%s%s", self->space, name ? "/" : "",
                     text_or(name, ""));
}

/* One that is not there yet comes back as it would be created. */
static json_t *read_lease(KubeState *self, const char *key, StateLock *lock, Error *error) {
    AUTO_FREE char *name = object_name("lock-", key, 0);
    AUTO_FREE char *path = lease_path(self, name);
    json_t *lease = kube_call(&self->kube, "GET", path, NULL, error);
    state_lock_begin(&self->backend, key, lock);
    if (!lease && error->kind == ERROR_NOT_FOUND)
        return json_pack("{ss ss so}", "apiVersion", "coordination.k8s.io/v1", "kind", "Lease", "metadata",
                         new_metadata(self, name, key));
    lock->held = json_text(lease, "spec.holderIdentity") != NULL;
    if (lock->held) {
        state_lock_parse(json_member_text(lease, "metadata.annotations", LOCK_INFO), lock);
        READ_TEXT(lock->id, lease, "spec.holderIdentity");
    }
    return lease;
}

/* On condition that the lease is as it was read. `holder` NULL frees it. */
static bool write_lease(KubeState *self, json_t *lease, const StateLock *holder, Error *error) {
    AUTO_FREE char *info = holder ? state_lock_info(holder) : NULL;
    json_t *annotations = json_child(json_at(lease, "metadata"), "annotations");
    json_put_text(json_child(lease, "spec"), "holderIdentity", holder ? holder->id : NULL);
    if (info)
        json_put_text(annotations, LOCK_INFO, info);
    else
        json_object_del(annotations, LOCK_INFO);
    bool exists = json_text(lease, "metadata.resourceVersion") != NULL;
    AUTO_FREE char *path = lease_path(self, exists ? json_text(lease, "metadata.name") : NULL);
    return kube_do(&self->kube, exists ? "PUT" : "POST", path, json_incref(lease), error);
}

static bool state_look(StateBackend *backend, const char *key, StateLock *lock, Error *error) {
    AUTO_JSON json_t *lease = read_lease((KubeState *)backend, key, lock, error);
    return lease != NULL;
}

static bool state_take(StateBackend *backend, const char *key, const StateLock *seen, const StateLock *ours,
                       Error *error) {
    StateLock now;
    AUTO_JSON json_t *lease = read_lease((KubeState *)backend, key, &now, error);
    if (!lease)
        return false;
    if (!text_equal(now.id, ours->id) && (now.held != seen->held || !text_equal(now.id, seen->id)))
        return FAIL(error, ERROR_CONFLICT, "the lock has changed meanwhile");
    return write_lease((KubeState *)backend, lease, ours, error);
}

static json_t *read_own_lease(KubeState *self, const char *key, const StateLock *ours, Error *error) {
    StateLock now;
    AUTO_JSON json_t *lease = read_lease(self, key, &now, error);
    if (!lease || text_equal(now.id, ours->id))
        return TAKE(lease);
    return FAIL_NULL(error, ERROR_CONFLICT, "the lock is no longer ours");
}

static bool state_release(StateBackend *backend, const char *key, const StateLock *ours, Error *error) {
    AUTO_JSON json_t *lease = read_own_lease((KubeState *)backend, key, ours, error);
    return lease && write_lease((KubeState *)backend, lease, NULL, error);
}

/* Adds the metadata of each part to `parts`. */
static bool read_parts(KubeState *self, const char *key, Buf *packed, json_t *parts, Error *error) {
    while (packed->length < STATE_LIMIT && json_array_size(parts) <= STATE_LIMIT / PART_SIZE) {
        AUTO_FREE char *name = object_name("", key, json_array_size(parts));
        AUTO_FREE char *path = secret_path(self->space, name);
        AUTO_JSON json_t *secret = kube_call(&self->kube, "GET", path, NULL, error);
        if (!secret)
            return error->kind == ERROR_NOT_FOUND;
        if (json_array_append(parts, json_at(secret, "metadata")) < 0 ||
            (json_member_text(secret, "data", ITEM) && !secret_data(secret, ITEM, packed)))
            return FAIL(error, ERROR_FAILED, "the Secret %s is damaged", name);
    }
    return FAIL(error, ERROR_REFUSED, "the state is over the limit of 1 GiB");
}

static void name_version(const Buf *packed, char version[static STORE_VERSION_SIZE]) {
    text_set(version, STORE_VERSION_SIZE, "%s",
             packed->length ? sha256(packed->data, packed->length).hex : "");
}

static bool state_read(StateBackend *backend, const char *key, Stored *stored, Error *error) {
    AUTO_BUF Buf packed = {0};
    AUTO_JSON json_t *parts = json_array();
    stored_clear(stored);
    if (!read_parts((KubeState *)backend, key, &packed, parts, error))
        return false;
    name_version(&packed, stored->version);
    return !packed.length || gzip_unpack(&packed, STATE_LIMIT, &stored->body, error);
}

static bool state_write(StateBackend *backend, const char *key, const StateLock *ours, const char *body,
                        const char *version, Error *error) {
    KubeState *self = (KubeState *)backend;
    AUTO_JSON json_t *lease = read_own_lease(self, key, ours, error);
    AUTO_JSON json_t *parts = json_array();
    AUTO_BUF Buf packed = {0};
    char stored[STORE_VERSION_SIZE];
    if (!lease || !read_parts(self, key, &packed, parts, error))
        return false;
    name_version(&packed, stored);
    if (!text_equal(stored, version))
        return FAIL(error, ERROR_CONFLICT, "the state has changed meanwhile");
    buf_clear(&packed);
    gzip_pack(body, strlen(body), &packed);
    size_t count = (packed.length - 1) / PART_SIZE + 1;
    for (size_t i = 0; i < MAX(count, json_array_size(parts)); i++) {
        AUTO_FREE char *name = object_name("", key, i);
        AUTO_FREE char *path = secret_path(self->space, name);
        if (i >= count && !kube_delete(&self->kube, path, error))
            return false;
        if (i >= count)
            continue;
        const json_t *old = json_array_get(parts, i);
        json_t *metadata = old ? json_deep_copy(old) : new_metadata(self, name, key);
        json_put_text(json_child(metadata, "annotations"), "encoding", "gzip");
        Buf piece = {packed.data + i * PART_SIZE, MIN(packed.length - i * PART_SIZE, PART_SIZE)};
        if (!secret_write(&self->kube, self->space, metadata, ITEM, &piece,
                          text_or(json_text(old, "resourceVersion"), ""), error))
            return false;
    }
    return true;
}

static Store *state_ledger_store(StateBackend *backend, const char *key) {
    KubeState *self = (KubeState *)backend;
    AUTO_FREE char *folder = xasprintf("%s.launchpad/", key);
    return secret_store_new(&self->kube, self->space, folder);
}

static void state_destroy(StateBackend *backend) {
    kube_clear(&((KubeState *)backend)->kube);
    json_decref(((KubeState *)backend)->labels);
    free(backend);
}

static const char *locate(const json_t *config, const char *folder, const char *workspace,
                          const List *environment, StateSpot *spot) {
    const char *space = text_or(state_setting(config, "namespace", environment, "KUBE_NAMESPACE"), "default");
    const char *suffix = json_text(config, "secret_suffix");
    if (!kube_is_name(space) || !kube_is_name(suffix) || !kube_is_name(text_or(workspace, "default")))
        return "namespace, secret_suffix and workspace that Kubernetes takes as names";
    spot->backend_name = xasprintf("kubernetes:%s", space);
    spot->key = xasprintf("%s/%s", text_or(workspace, "default"), suffix);
    return NULL;
}

static StateBackend *open_backend(const StateSpot *spot, const List *environment, Error *error) {
    static const StateOperations operations = {state_lists_no_locks, state_look,   state_read,
                                               state_take,           state_write,  state_release,
                                               state_ledger_store,   state_destroy};
    const json_t *config = json_at(spot->saved, "config");
    KubeState *self = xcalloc(1, sizeof(*self));
    *self = (KubeState){{&operations}, .labels = json_incref(json_at(config, "labels"))};
    self->backend.caution =
        "the kubernetes backend cannot stop a holder that is still alive from writing the state";
    SET_TEXT(self->backend.name, "%s", spot->backend_name);
    self->space = self->backend.name + strlen("kubernetes:");
    if (kube_from_backend(&self->kube, config, environment, error))
        return &self->backend;
    state_destroy(&self->backend);
    return NULL;
}

const StateKind kubernetes_state_kind = {"kubernetes", locate, open_backend};
