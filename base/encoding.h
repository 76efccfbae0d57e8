#pragma once

#include "base/text.h"

char *base64_encode(const void *data, size_t length);
MUST_USE bool base64_decode(const char *text, Buf *out);
/* Percent-encodes all but unreserved characters and those in `keep`. */
char *url_encode(const char *text, const char *keep);
/* Adds a field to a form, unless `value` is NULL. */
void form_add(Buf *form, const char *name, const char *value);
char *url_decode(const char *text);
/* `bytes` random bytes in hexadecimal, at most 32. */
char *random_hex(size_t bytes);

/* Strings of any bytes as one JSON-safe string: base64 of the items, each ended by NUL. */
char *list_pack(const List *list);
MUST_USE bool list_unpack(const char *packed, List *list);
