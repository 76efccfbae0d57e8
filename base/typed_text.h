#pragma once

#include "base/error.h"

/* Turns UTF-16, as PowerShell saves it, into UTF-8. */
MUST_USE bool typed_text_narrow(Buf *bytes, Error *error);
/* A file as an editor or shell saved it, as plain UTF-8 with LF line ends: no BOM, UTF-16 decoded,
 * and the spaces and quotes that word processors substitute put back. */
MUST_USE bool typed_text_decode(const Buf *bytes, Buf *text, Error *error);
/* A file that holds one line, without what editors put around it. */
char *secret_read(const char *path, Error *error);
