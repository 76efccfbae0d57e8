/* Terraform's azurerm backend. The lease is the lock; the metadata only describes it, and can be missing. */
#include "providers/azure/azure.h"

#include "base/encoding.h"
#include "base/xml.h"

#define PAGE_LIMIT 200
#define BLOB "/EnumerationResults/Blobs/Blob"

typedef struct {
    StateBackend backend;
    Azure *azure;
    const char *container;
} BlobState;

typedef struct {
    const char *container;
    StateLocks *locks;
    StateLock blob;
    bool leased, complete;
    char *marker;
} Listing;

static void read_lock_info(const char *encoded, StateLock *lock) {
    AUTO_BUF Buf text = {0};
    Error ignored;
    AUTO_JSON json_t *info = base64_decode(encoded, &text) ? json_parse(&text, "", &ignored) : NULL;
    SET_TEXT(lock->id, "%s", text_or(json_text(info, "ID"), ""));
    SET_TEXT(lock->who, "%s", text_or(json_text(info, "Who"), ""));
    SET_TEXT(lock->operation, "%s", text_or(json_text(info, "Operation"), ""));
    lock->created = json_time(info, "Created");
}

static void visit(void *context, const char *path, const char *text) {
    Listing *listing = context;
    if (text_equal(path, BLOB "/Name")) {
        SET_TEXT(listing->blob.address, "%s/%s", listing->container, text);
    } else if (text_equal(path, BLOB "/Properties/LeaseStatus")) {
        listing->leased = text_equal(text, "locked");
    } else if (text_equal_nocase(path, BLOB "/Metadata/terraformlockid")) {
        read_lock_info(text, &listing->blob);
    } else if (text_equal(path, BLOB)) {
        if (listing->leased)
            *APPEND(listing->locks->items, listing->locks->count) = listing->blob;
        listing->blob = (StateLock){0};
        listing->leased = false;
    } else if (text_equal(path, "/EnumerationResults/NextMarker") && *text) {
        free(listing->marker);
        listing->marker = url_encode(text, "");
    } else if (text_equal(path, "/EnumerationResults")) {
        listing->complete = true;
    }
}

static bool list_locks(BlobState *self, StateLocks *locks, Error *error) {
    AUTO_FREE char *marker = NULL;
    for (int page = 0; page < PAGE_LIMIT; page++) {
        AUTO_FREE char *url = xasprintf("%s?restype=container&comp=list&include=metadata%s%s",
                                        self->container, marker ? "&marker=" : "", text_or(marker, ""));
        AUTO_LIST List headers = {0};
        AUTO(http_reply_clear) HttpReply reply = {0};
        Listing listing = {.container = self->container, .locks = locks};
        bool ok = azure_blob_send(self->azure, "GET", url, &headers, NULL, &reply, error) &&
                  xml_walk(&reply.body, visit, &listing, error);
        free(marker);
        marker = listing.marker;
        if (ok && !listing.complete)
            return FAIL(error, ERROR_FAILED, "the reply is not a list of blobs");
        if (!ok || !marker)
            return ok;
    }
    return FAIL(error, ERROR_FAILED, "the container has more than %d pages of blobs", PAGE_LIMIT);
}

static bool state_locks(StateBackend *backend, StateLocks *locks, Error *error) {
    BlobState *self = (BlobState *)backend;
    return list_locks(self, locks, error) ||
           FAIL_WITHIN(error, "cannot read the locks in %s", self->container);
}

static void state_destroy(StateBackend *backend) {
    free(backend);
}

StateBackend *azure_state_new(Azure *azure, const char *container_url) {
    BlobState *self = xcalloc(1, sizeof(*self));
    *self = (BlobState){{state_locks, state_destroy}, azure, container_url};
    return &self->backend;
}
