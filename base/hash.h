#pragma once

#include "base/text.h"

/* Returned by value, so that `sha256(...).hex` can be an argument. */
typedef struct {
    unsigned char bytes[32];
    size_t length;
    char hex[65];
} Digest;

Digest sha256(const void *data, size_t length);
Digest sha256_text(const char *text);
Digest hmac_sha256(const void *key, size_t key_length, const char *text);
/* For the checksums that services ask for, never for trust. */
Digest md5(const void *data, size_t length);
