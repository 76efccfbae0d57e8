/* Time. Instants are milliseconds since the epoch, and durations are milliseconds. */
#pragma once

#include "base/error.h"

#include <time.h>

typedef int64_t Millis;

#define SECOND ((Millis)1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

typedef struct Clock {
    Millis (*now)(struct Clock *clock);
    void (*sleep)(struct Clock *clock, Millis duration);
} Clock;

Clock *clock_system(void);
Millis wall_now(void);
Millis monotonic_now(void);
void sleep_for(Millis duration);

/* Returned by value, so that `time_text(t).text` can be an argument. */
typedef struct {
    char text[48];
} TimeText;

TimeText time_text(Millis instant);
TimeText time_http_text(Millis instant);
/* RFC 3339. Returns 0 for anything else. */
Millis time_parse(const char *text);

/* Exact, in the form that duration_parse reads. */
TimeText duration_text(Millis duration);
/* Rounded for people: "4min 10s". */
TimeText duration_rough(Millis duration);
MUST_USE bool duration_parse(const char *text, Millis *duration, Error *error);
