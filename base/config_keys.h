/* The table of sections and keys, shared by the reader and the printer. */
#pragma once

#include "base/config.h"

typedef enum {
    VALUE_TEXT,
    VALUE_PATH,
    VALUE_CHOICE,
    VALUE_FLAG,
    VALUE_COUNT,
    VALUE_DURATION,
    VALUE_URL,       /* https, or plain http to loopback and link-local addresses */
    VALUE_CONTAINER, /* a URL that has a path */
    VALUE_PROXY,
} ValueType;

typedef struct {
    const char *section, *name;
    ValueType type;
    size_t offset;        /* into Config, or into StateConfig for [state NAME] */
    const char *fallback; /* the default, as a user would write it */
    const char *choices;  /* joined by ", " */
    int64_t least;
    bool required;
    const char *backend; /* the only kind of [state] that has this key, or NULL */
} ConfigKey;

#define CONFIG_KEY_LIMIT 64

extern const ConfigKey config_keys[];
extern const size_t config_key_count;

MUST_USE bool config_key_set(const ConfigKey *key, void *base, const char *value, Error *error);
