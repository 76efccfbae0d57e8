/* The locks that are held now, as `locks --json` lists them. */
#pragma once

#include "recovery/recovery.h"

/* Takes `state` and `witness`. */
MUST_USE bool locks_add(State *state, Witness witness, json_t *locks, Error *error);
MUST_USE bool locks_add_configured(Site *site, json_t *locks, Error *error);
bool locks_have(const json_t *locks, const char *state);
