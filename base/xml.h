#pragma once

#include "base/error.h"

#define XML_DEPTH_LIMIT 32

/* Called as each element ends, with its path from the root ("/A/B") and its text. */
typedef void XmlVisitor(void *context, const char *path, const char *text);

MUST_USE bool xml_walk(const Buf *document, XmlVisitor *visit, void *context, Error *error);
