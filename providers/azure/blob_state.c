/* Terraform's azurerm backend. The lease is the lock; the metadata only describes it, and can be missing.
 * Each step below leaves a lease that has a description, so that whoever comes next can finish. */
#include "providers/azure/blob.h"

#include "base/encoding.h"

#include <strings.h>

#define LOCK_HEADER "x-ms-meta-terraformlockid"

typedef struct {
    StateBackend backend;
    Azure *azure;
    char *container;
    void (*close)(Azure *azure);
} BlobState;

/* A blob's properties. Every write replaces all the metadata, so that of others is carried along. */
typedef struct {
    StateLock lock;
    List others;
} Head;

static void head_clear(Head *head) {
    list_clear(&head->others);
}

static bool read_head(BlobState *self, const char *key, Head *head, Error *error) {
    AUTO(http_reply_clear) HttpReply reply = {0};
    head_clear(head);
    state_lock_begin(&self->backend, key, &head->lock);
    if (!blob_send(self->azure, &(BlobCall){"HEAD", self->container, key}, &reply, error))
        return (error->kind == ERROR_NOT_FOUND &&
                !text_equal(http_header(&reply, "x-ms-error-code"), "ContainerNotFound")) ||
               FAIL_WITHIN(error, "cannot read the lock of %s", head->lock.state);
    blob_lock_parse(http_header(&reply, LOCK_HEADER), &head->lock);
    head->lock.held = text_equal(http_header(&reply, "x-ms-lease-status"), "locked");
    SET_TEXT(head->lock.version, "%s", text_or(http_header(&reply, "ETag"), ""));
    for (size_t i = 0; i < reply.headers.count; i++) {
        const char *line = reply.headers.items[i];
        if (strncasecmp(line, "x-ms-meta-", 10) == 0 &&
            strncasecmp(line, LOCK_HEADER ":", sizeof(LOCK_HEADER)) != 0)
            list_add(&head->others, line);
    }
    return true;
}

static bool put(BlobState *self, BlobCall *call, const char *key, Error *error) {
    AUTO(http_reply_clear) HttpReply reply = {0};
    call->method = "PUT";
    call->container = self->container;
    call->name = key;
    if (blob_send(self->azure, call, &reply, error))
        return true;
    error->kind = reply.status == 409 ? ERROR_CONFLICT : error->kind;
    return false;
}

static void add_metadata(const Head *head, const StateLock *lock, List *headers) {
    list_extend(headers, head->others.items);
    AUTO_FREE char *info = lock ? state_lock_info(lock) : NULL;
    AUTO_FREE char *encoded = info ? base64_encode(info, strlen(info)) : NULL;
    if (encoded)
        list_addf(headers, LOCK_HEADER ": %s", encoded);
}

/* With `lease` NULL it needs a blob that has no lease and is as `head` saw it. */
static bool describe(BlobState *self, const char *key, const Head *head, const StateLock *lock,
                     const char *lease, Error *error) {
    BlobCall call = {.query = "comp=metadata"};
    if (!*head->lock.version) {
        call = (BlobCall){0};
        blob_put_headers("", &call.headers);
    } else {
        list_addf(&call.headers, "%s: %s", lease ? "x-ms-lease-id" : "If-Match",
                  text_or(lease, head->lock.version));
    }
    add_metadata(head, lock, &call.headers);
    return put(self, &call, key, error);
}

static bool lease(BlobState *self, const char *key, const char *action, const char *held, const char *next,
                  const char *version, Error *error) {
    BlobCall call = {.query = "comp=lease"};
    list_addf(&call.headers, "x-ms-lease-action: %s", action);
    if (held)
        list_addf(&call.headers, "x-ms-lease-id: %s", held);
    if (next)
        list_addf(&call.headers, "x-ms-proposed-lease-id: %s", next);
    if (!held)
        list_add(&call.headers, next ? "x-ms-lease-duration: -1" : "x-ms-lease-break-period: 0");
    if (version)
        list_addf(&call.headers, "If-Match: %s", version);
    return put(self, &call, key, error);
}

static bool state_take(StateBackend *backend, const char *key, const StateLock *seen, const StateLock *ours,
                       Error *error) {
    BlobState *self = (BlobState *)backend;
    AUTO(head_clear) Head head = {0};
    /* A takeover that was cut short has changed the lease, and not yet its description. */
    if (seen->held && *seen->id)
        return (lease(self, key, "change", seen->id, ours->id, NULL, error) ||
                (error->kind == ERROR_CONFLICT &&
                 lease(self, key, "change", state_lock_successor(seen->id).id, ours->id, NULL, error))) &&
               read_head(self, key, &head, error) && describe(self, key, &head, ours, ours->id, error);
    /* A healthy holder writes its metadata, and so changes the version. */
    if ((seen->held && !lease(self, key, "break", NULL, NULL, seen->version, error)) ||
        !read_head(self, key, &head, error))
        return false;
    if (head.lock.held)
        return text_equal(head.lock.id, ours->id)
                   ? lease(self, key, "change", ours->id, ours->id, NULL, error)
                   : FAIL(error, ERROR_CONFLICT, "someone else has locked the state");
    return describe(self, key, &head, ours, NULL, error) &&
           lease(self, key, "acquire", NULL, ours->id, NULL, error);
}

static bool state_write(StateBackend *backend, const char *key, const StateLock *ours, const char *body,
                        const char *version, Error *error) {
    BlobState *self = (BlobState *)backend;
    AUTO(head_clear) Head head = {0};
    if (!read_head(self, key, &head, error))
        return false;
    BlobCall call = {.body = body, .bulk = true};
    blob_put_headers(version, &call.headers);
    list_addf(&call.headers, "x-ms-lease-id: %s", ours->id);
    add_metadata(&head, ours, &call.headers);
    return put(self, &call, key, error);
}

static bool state_release(StateBackend *backend, const char *key, const StateLock *ours, Error *error) {
    BlobState *self = (BlobState *)backend;
    AUTO(head_clear) Head head = {0};
    if (!lease(self, key, "release", ours->id, NULL, NULL, error))
        return false;
    /* A description without a lease blocks nothing, so this may fail. */
    Error ignored;
    if (read_head(self, key, &head, &ignored) && !head.lock.held && text_equal(head.lock.id, ours->id))
        describe(self, key, &head, NULL, NULL, &ignored);
    return true;
}

static bool state_look(StateBackend *backend, const char *key, StateLock *lock, Error *error) {
    AUTO(head_clear) Head head = {0};
    bool ok = read_head((BlobState *)backend, key, &head, error);
    if (head.lock.held)
        *lock = head.lock;
    else
        state_lock_begin(backend, key, lock);
    return ok;
}

static bool state_read(StateBackend *backend, const char *key, Stored *stored, Error *error) {
    BlobState *self = (BlobState *)backend;
    return blob_read(self->azure, self->container, key, true, stored, error);
}

static bool state_locks(StateBackend *backend, StateLocks *locks, Error *error) {
    BlobState *self = (BlobState *)backend;
    return blob_list_locks(self->azure, self->container, backend, locks, error) ||
           FAIL_WITHIN(error, "cannot read the locks in %s", self->container);
}

/* Terraform takes no blob with a further slash in its name for a workspace. */
static Store *state_ledger_store(StateBackend *backend, const char *key) {
    BlobState *self = (BlobState *)backend;
    return blob_store_new(self->azure, self->container, xasprintf("%s.launchpad/", key));
}

static void state_destroy(StateBackend *backend) {
    BlobState *self = (BlobState *)backend;
    if (self->close)
        self->close(self->azure);
    free(self->container);
    free(self);
}

StateBackend *azure_state_owning(Azure *azure, char *container_url, void (*close)(Azure *azure)) {
    static const StateOperations operations = {state_locks, state_look,    state_read,         state_take,
                                               state_write, state_release, state_ledger_store, state_destroy};
    BlobState *self = xcalloc(1, sizeof(*self));
    *self = (BlobState){{&operations, .locks_by_lease = true}, azure, container_url, close};
    const char *host = text_or(text_after(strstr(container_url, "://"), "://"), "");
    SET_TEXT(self->backend.name, "azurerm:%.*s%s", (int)strcspn(host, ".:/"), host, url_path(container_url));
    return &self->backend;
}

StateBackend *azure_state_new(Azure *azure, const char *container_url) {
    return azure_state_owning(azure, xstrdup(container_url), NULL);
}
