#pragma once

#include "base/error.h"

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

/* gzip.c */
void gzip_pack(const char *data, size_t length, Buf *out);
/* Whatever follows the end of the stream is ignored. */
MUST_USE bool gzip_unpack(const Buf *packed, size_t limit, Buf *out, Error *error);

/* Words as a shell reads and writes them. */
/* With quotes and backslashes, and no expansion: as Terraform reads TF_CLI_ARGS. `name` is for the error. */
MUST_USE bool words_split(const char *name, const char *text, List *words, Error *error);
/* Adds `word` so that a shell takes it as one word, and as nothing but text. */
void words_quote(Buf *script, const char *word);

/* xml.c */
#define XML_DEPTH_LIMIT 32

/* Called as each element ends, with its path from the root ("/A/B") and its text. */
typedef void XmlVisitor(void *context, const char *path, const char *text);

MUST_USE bool xml_walk(const Buf *document, XmlVisitor *visit, void *context, Error *error);
