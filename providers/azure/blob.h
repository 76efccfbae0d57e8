/* Blob storage, however the session signs in. */
#pragma once

#include "providers/azure/azure.h"

typedef struct {
    const char *method, *container, *name; /* `name` is NULL for the container itself */
    const char *query;
    List headers; /* the call takes these */
    const char *body;
    bool bulk;
} BlobCall;

MUST_USE bool blob_send(Azure *azure, BlobCall *call, HttpReply *reply, Error *error);
/* A missing blob is no error. */
MUST_USE bool blob_read(Azure *azure, const char *container, const char *name, bool bulk, Stored *stored,
                        Error *error);
/* Adds the headers of a Put Blob over `version`, as Store's put takes it. */
void blob_put_headers(const char *version, List *headers);
/* Takes `folder`. */
Store *blob_store_new(Azure *azure, const char *container_url, char *folder);

/* Adds the leased blobs of a container. */
MUST_USE bool blob_list_locks(Azure *azure, const char *container, const StateBackend *backend,
                              StateLocks *locks, Error *error);
void blob_lock_parse(const char *metadata, StateLock *lock);
/* A state backend that owns its session. Takes `container_url`. */
StateBackend *azure_state_owning(Azure *azure, char *container_url, void (*close)(Azure *azure));
