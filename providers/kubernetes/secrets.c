/* Documents in Secrets, since a journal's ids and a state's copies can be secrets. */
#include "providers/kubernetes/kube.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "providers/state.h"

#define ITEM "document.gz"
#define PART_SIZE MIB

char *secret_path(const char *space, const char *name) {
    return xasprintf("/api/v1/namespaces/%s/secrets%s%s", space, name ? "/" : "", text_or(name, ""));
}

bool secret_data(const json_t *secret, const char *item, Buf *out) {
    return base64_decode(json_member_text(secret, "data", item), out);
}

bool secret_write(Kube *kube, const char *space, json_t *metadata, const char *item, const Buf *bytes,
                  const char *version, Error *error) {
    AUTO_FREE char *encoded = base64_encode(buf_text(bytes), bytes->length);
    AUTO_FREE char *path = secret_path(space, json_text(metadata, "name")), *all = secret_path(space, NULL);
    AUTO_JSON json_t *secret = json_pack("{ss ss so s{ss}}", "apiVersion", "v1", "kind", "Secret", "metadata",
                                         metadata, "data", item, encoded);
    if (!text_empty(version))
        json_put_text(metadata, "resourceVersion", version);
    if (text_equal(version, ""))
        return kube_do(kube, "POST", all, TAKE(secret), error);
    if (kube_do(kube, "PUT", path, json_incref(secret), error))
        return true;
    if (error->kind == ERROR_NOT_FOUND && version)
        error->kind = ERROR_CONFLICT;
    return error->kind == ERROR_NOT_FOUND && kube_do(kube, "POST", all, TAKE(secret), error);
}

typedef struct {
    Store store;
    Kube *kube;
    char *space, *folder;
} SecretStore;

static char *name_of(const SecretStore *self, const char *key, size_t part) {
    AUTO_FREE char *whole = xasprintf("%s%s", self->folder, key);
    return xasprintf("launchpad-%.32s-%zu", sha256_text(whole).hex, part);
}

static char *path_of(const SecretStore *self, const char *key, size_t part) {
    AUTO_FREE char *name = name_of(self, key, part);
    return secret_path(self->space, name);
}

static bool store_get(Store *store, const char *key, Stored *stored, Error *error) {
    SecretStore *self = (SecretStore *)store;
    AUTO_BUF Buf packed = {0};
    stored_clear(stored);
    for (size_t part = 0; packed.length == part * PART_SIZE && packed.length < STATE_LIMIT; part++) {
        AUTO_FREE char *path = path_of(self, key, part);
        AUTO_JSON json_t *secret = kube_call(self->kube, "GET", path, NULL, error);
        if (!secret && error->kind != ERROR_NOT_FOUND)
            return false;
        if (!secret && !part)
            return true;
        if (!part)
            READ_TEXT(stored->version, secret, "metadata.resourceVersion");
        if (!secret_data(secret, ITEM, &packed))
            break;
    }
    return gzip_unpack(&packed, STATE_LIMIT, &stored->body, error) ||
           FAIL_WITHIN(error, "cannot read %s%s", store->where, key);
}

/* Only a copy of a state may need several parts. Its key stands for its contents, and its first part is
 * written last, so no reader finds half of one. */
static bool store_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    SecretStore *self = (SecretStore *)store;
    AUTO_BUF Buf packed = {0};
    AUTO_FREE char *whole = xasprintf("%s%s", self->folder, key);
    gzip_pack(body, strlen(body), &packed);
    if (packed.length >= PART_SIZE && !store_key_is_bulk(key))
        return FAIL(error, ERROR_FAILED, "%s is over a Secret's limit of 1 MiB", key);
    for (size_t part = (packed.length - 1) / PART_SIZE + 1; part-- > 0;) {
        AUTO_FREE char *name = name_of(self, key, part);
        json_t *metadata =
            json_pack("{ss s{ss}}", "name", name, "labels", "app.kubernetes.io/managed-by", "launchpad");
        json_put_text(json_child(metadata, "annotations"), "launchpad-key", whole);
        Buf piece = {packed.data + part * PART_SIZE, MIN(packed.length - part * PART_SIZE, PART_SIZE)};
        if (!secret_write(self->kube, self->space, metadata, ITEM, &piece, part ? NULL : version, error))
            return false;
    }
    return true;
}

static bool store_remove(Store *store, const char *key, Error *error) {
    SecretStore *self = (SecretStore *)store;
    for (size_t part = 0; part == 0 || (store_key_is_bulk(key) && part < STATE_LIMIT / PART_SIZE); part++) {
        AUTO_FREE char *path = path_of(self, key, part);
        if (!kube_do(self->kube, "DELETE", path, NULL, error))
            return error->kind == ERROR_NOT_FOUND;
    }
    return true;
}

static void store_destroy(Store *store) {
    free(((SecretStore *)store)->space);
    free(((SecretStore *)store)->folder);
    free(store->where);
    free(store);
}

Store *secret_store_new(Kube *kube, const char *space, const char *folder) {
    SecretStore *self = xcalloc(1, sizeof(*self));
    *self = (SecretStore){
        {store_get, store_put, store_remove, store_destroy}, kube, xstrdup(space), xstrdup(folder)};
    self->store.where = xasprintf("secrets:%s/%s", space, folder);
    return &self->store;
}
