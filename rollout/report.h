#pragma once

#include "rollout/presence.h"
#include "rollout/record.h"

/* What `status --json` prints: what is happening, what it waits for, and what to do. Pure. */
json_t *report_status(const Identity *identity, const Config *config, const Record *record,
                      const Census *census, Millis now);
