/* Small documents that outlive every instance. Keys are relative to one fleet. */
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
    void (*destroy)(struct Store *store);
} Store;
