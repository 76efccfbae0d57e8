#include "providers/azure/blob.h"

#include "base/encoding.h"

#define PAGE_LIMIT 1000
#define BLOB "/EnumerationResults/Blobs/Blob"

typedef struct {
    const StateBackend *backend;
    StateLocks *locks;
    StateLock blob;
    bool complete;
    char *marker;
} Listing;

void blob_lock_parse(const char *metadata, StateLock *lock) {
    AUTO_BUF Buf info = {0};
    state_lock_parse(base64_decode(metadata, &info) ? info.data : NULL, lock);
}

static void visit(void *context, const char *path, const char *text) {
    Listing *listing = context;
    if (text_equal(path, BLOB "/Name")) {
        SET_TEXT(listing->blob.state, "%s/%s", listing->backend->name, text);
    } else if (text_equal(path, BLOB "/Properties/LeaseStatus")) {
        listing->blob.held = text_equal(text, "locked");
    } else if (text_equal_nocase(path, BLOB "/Metadata/terraformlockid")) {
        blob_lock_parse(text, &listing->blob);
    } else if (text_equal(path, BLOB)) {
        if (listing->blob.held)
            *APPEND(listing->locks->items, listing->locks->count) = listing->blob;
        listing->blob = (StateLock){0};
    } else if (text_equal(path, "/EnumerationResults/NextMarker") && *text) {
        free(listing->marker);
        listing->marker = url_encode(text, "");
    } else if (text_equal(path, "/EnumerationResults")) {
        listing->complete = true;
    }
}

bool blob_list_locks(Azure *azure, const char *container, const StateBackend *backend, StateLocks *locks,
                     Error *error) {
    AUTO_FREE char *marker = NULL;
    for (int page = 0; page < PAGE_LIMIT; page++) {
        AUTO_FREE char *query = xasprintf("restype=container&comp=list&include=metadata&maxresults=1000%s%s",
                                          marker ? "&marker=" : "", text_or(marker, ""));
        AUTO(http_reply_clear) HttpReply reply = {0};
        Listing listing = {.backend = backend, .locks = locks};
        bool ok = blob_send(azure, &(BlobCall){"GET", container, .query = query}, &reply, error) &&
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
