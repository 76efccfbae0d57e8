/* A place where Terraform keeps states. */
#pragma once

#include "base/clock.h"

typedef struct {
    char address[1280]; /* the backend's URL, a slash, the key */
    char id[64];
    char who[256]; /* user@host. Empty if the lock does not say. */
    char operation[64];
    Millis created;
} StateLock;

typedef struct {
    StateLock *items;
    size_t count;
} StateLocks;

typedef struct StateBackend {
    /* Adds every lock that is held now. */
    bool (*locks)(struct StateBackend *backend, StateLocks *locks, Error *error);
    void (*destroy)(struct StateBackend *backend);
} StateBackend;
