#pragma once

#include "base/error.h"

/* Turns UTF-16, as PowerShell saves it, into UTF-8. */
MUST_USE bool typed_text_narrow(Buf *bytes, Error *error);
/* A file as an editor or shell saved it, as plain UTF-8 with LF line ends: no BOM, UTF-16 decoded,
 * and the spaces and quotes that word processors substitute put back. Not for secrets. */
MUST_USE bool typed_text_decode(const Buf *bytes, Buf *text, Error *error);
/* A file's one line, unchanged but for a byte-order mark and the line ending. */
char *secret_read_line(const char *path, Error *error);
/* The same for a token or an address, which is not empty and holds no space. */
char *secret_read(const char *path, Error *error);
