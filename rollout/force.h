#pragma once

#include "rollout/record.h"

/* Upgrades and reimages another instance on an operator's word, holding the turn for it meanwhile. */
MUST_USE bool force_reimage(Site *site, const char *instance, const char *by, Error *error);
