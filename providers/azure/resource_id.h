#pragma once

#include "providers/fleet.h"

/* Reads the id of a scale set, or of an instance in one. Letter case is kept, and Azure ignores it. */
MUST_USE bool azure_id_parse(const char *id, Identity *identity, Error *error);
