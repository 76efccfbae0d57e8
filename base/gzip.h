#pragma once

#include "base/error.h"

void gzip_pack(const char *data, size_t length, Buf *out);
/* Whatever follows the end of the stream is ignored. */
MUST_USE bool gzip_unpack(const Buf *packed, size_t limit, Buf *out, Error *error);
