/* Small documents that outlive every instance. Keys are relative to one fleet or one state. */
#pragma once

#include "base/clock.h"

#define STORE_VERSION_SIZE 128

typedef struct {
    Buf body;
    char version[STORE_VERSION_SIZE]; /* empty if the document does not exist */
    Millis server_time;               /* to the second, or 0 */
} Stored;

typedef struct Store {
    /* A missing document is no error. */
    bool (*get)(struct Store *store, const char *key, Stored *stored, Error *error);
    /* Writes only over `version` ("" for a new document), else ERROR_CONFLICT. NULL writes regardless. */
    bool (*put)(struct Store *store, const char *key, const char *body, const char *version, Error *error);
    bool (*remove)(struct Store *store, const char *key, Error *error);
    void (*destroy)(struct Store *store);
    char *where; /* for people: what goes before a key */
} Store;

Store *folder_store_new(const char *folder);
/* The `destroy` of a store that owns nothing but `where`. */
void store_free(Store *store);

/* Copies of states may be large and slow. Nothing else may. */
static inline bool store_key_is_bulk(const char *key) {
    return text_ends(key, ".tfstate");
}

static inline void stored_clear(Stored *stored) {
    buf_clear(&stored->body);
    *stored = (Stored){0};
}
