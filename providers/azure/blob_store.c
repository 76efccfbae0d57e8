/* The store interface on a Blob container. */
#include "providers/azure/azure.h"

#include "base/encoding.h"

typedef struct {
    Store store;
    Azure *azure;
    const char *container;
    char *folder;
} BlobStore;

static char *blob_url(const BlobStore *self, const char *key) {
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    AUTO_FREE char *encoded = url_encode(name, "/");
    return xasprintf("%s/%s", self->container, encoded);
}

static bool blob_get(Store *store, const char *key, Stored *stored, Error *error) {
    BlobStore *self = (BlobStore *)store;
    AUTO_FREE char *url = blob_url(self, key);
    AUTO_LIST List headers = {0};
    AUTO(http_reply_clear) HttpReply reply = {0};
    bool found = azure_blob_send(self->azure, "GET", url, &headers, NULL, &reply, error);
    buf_clear(&stored->body);
    *stored = (Stored){.server_time = http_date(&reply)};
    if (!found)
        return text_equal(http_header(&reply, "x-ms-error-code"), "BlobNotFound") ||
               FAIL_WITHIN(error, "cannot read %s in %s", key, self->container);
    if (text_empty(http_header(&reply, "ETag")))
        return FAIL(error, ERROR_FAILED, "%s sent no ETag. Is it a Blob container?", self->container);
    SET_TEXT(stored->version, "%s", http_header(&reply, "ETag"));
    stored->body = reply.body;
    reply.body = (Buf){0};
    return true;
}

static bool blob_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    BlobStore *self = (BlobStore *)store;
    AUTO_FREE char *url = blob_url(self, key);
    AUTO_LIST List headers = {0};
    list_add(&headers, "x-ms-blob-type: BlockBlob");
    list_add(&headers, "Content-Type: application/json");
    if (version)
        list_addf(&headers, "%s: %s", *version ? "If-Match" : "If-None-Match", text_or(version, "*"));
    AUTO(http_reply_clear) HttpReply reply = {0};
    return azure_blob_send(self->azure, "PUT", url, &headers, body, &reply, error) ||
           FAIL_WITHIN(error, "cannot write %s in %s", key, self->container);
}

static void blob_destroy(Store *store) {
    free(((BlobStore *)store)->folder);
    free(store);
}

/* SUBSCRIPTION/GROUP/NAME/, so that fleets can share a container. Azure's replies vary in case. */
static char *fleet_folder(const char *scale_set) {
    AUTO_FREE char *id = text_lower(xstrdup(scale_set));
    Buf folder = {0};
    char *rest = NULL;
    int index = 0;
    for (char *part = strtok_r(id, "/", &rest); part; part = strtok_r(NULL, "/", &rest), index++)
        if (index == 1 || index == 3 || index == 7)
            buf_printf(&folder, "%s/", part);
    return buf_take(&folder);
}

Store *azure_store_new(Azure *azure, const char *container_url, const char *scale_set) {
    BlobStore *self = xcalloc(1, sizeof(*self));
    *self = (BlobStore){{blob_get, blob_put, blob_destroy}, azure, container_url, fleet_folder(scale_set)};
    return &self->store;
}
