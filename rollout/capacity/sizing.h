/* What the record's "capacity" asks of a rollout. sizer.c writes it, and it counts only
 * until the time that it names, so a sizer that dies holds nothing up. */
#pragma once

#include "rollout/record.h"

static inline const json_t *sizing_of(const Record *record) {
    return json_object_get(record->document, "capacity");
}

/* The fleet is about to grow, so no turn may begin. */
bool sizing_grows(const Record *record, Millis now);
/* This instance is to drain and remove itself. */
bool sizing_dismisses(const Record *record, const char *instance, Millis now);
/* Whether this instance runs the sizer, or may take that over. */
bool sizing_falls_to(const Record *record, const char *instance, Millis now);
