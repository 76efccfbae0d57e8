#pragma once

#include "rollout/record.h"

/* Upgrades and reimages another instance on an operator's word, holding the turn for it meanwhile. */
MUST_USE bool force_reimage(Site *site, const char *instance, const char *by, Error *error);
/* The same with the cloud's API alone, so with no turn and no drain. */
MUST_USE bool force_reimage_blindly(Site *site, const char *instance, Error *error);
