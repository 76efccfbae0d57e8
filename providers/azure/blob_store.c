/* The store interface on a Blob container. */
#include "providers/azure/blob.h"

typedef struct {
    Store store;
    Azure *azure;
    const char *container, *folder; /* `folder` is the end of `where` */
} BlobStore;

static bool blob_get(Store *store, const char *key, Stored *stored, Error *error) {
    BlobStore *self = (BlobStore *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    return blob_read(self->azure, self->container, name, store_key_is_bulk(key), stored, error) ||
           FAIL_WITHIN(error, "cannot read %s in %s", key, self->container);
}

static bool blob_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    BlobStore *self = (BlobStore *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    BlobCall call = {"PUT", self->container, name, .body = body, .bulk = store_key_is_bulk(key)};
    blob_put_headers(version, &call.headers);
    AUTO(http_reply_clear) HttpReply reply = {0};
    return blob_send(self->azure, &call, &reply, error) ||
           FAIL_WITHIN(error, "cannot write %s in %s", key, self->container);
}

static bool blob_remove(Store *store, const char *key, Error *error) {
    BlobStore *self = (BlobStore *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    AUTO(http_reply_clear) HttpReply reply = {0};
    return blob_send(self->azure, &(BlobCall){"DELETE", self->container, name}, &reply, error) ||
           error->kind == ERROR_NOT_FOUND;
}

Store *blob_store_new(Azure *azure, const char *container_url, char *folder) {
    BlobStore *self = xcalloc(1, sizeof(*self));
    char *where = xasprintf("%s/%s", container_url, folder);
    *self = (BlobStore){{blob_get, blob_put, blob_remove, store_free, where}, azure, container_url};
    self->folder = where + strlen(container_url) + 1;
    free(folder);
    return &self->store;
}

/* SUBSCRIPTION/GROUP/NAME/, so that fleets can share a container. Azure's replies vary in case. */
Store *azure_store_new(Azure *azure, const char *container_url, const char *scale_set) {
    AUTO_FREE char *id = text_lower(xstrdup(scale_set));
    Buf folder = {0};
    char *rest = NULL;
    int index = 0;
    for (char *part = strtok_r(id, "/", &rest); part; part = strtok_r(NULL, "/", &rest), index++)
        if (index == 1 || index == 3 || index == 7)
            buf_printf(&folder, "%s/", part);
    return blob_store_new(azure, container_url, buf_take(&folder));
}
