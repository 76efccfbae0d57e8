#pragma once

#include "base/json.h"

/* The first document as JSON, with every scalar as text. The error quotes none of the input. */
json_t *yaml_read(const Buf *text, const char *name, Error *error);
