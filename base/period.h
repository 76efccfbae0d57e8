/* Periods that recur by the calendar of a time zone, as windows and freezes do. */
#pragma once

#include "base/config.h"

/* A date and a time on a wall clock, counted as if in UTC. */
typedef struct {
    time_t seconds;
    bool has_time;
} LocalTime;

typedef struct {
    LocalTime start, end, until;
    int days, months; /* between two starts; both 0 if it does not recur */
    const char *zone;
} Period;

/* From `start`, and up to but not including `end`. Both are 0 for none. */
typedef struct {
    Millis start, end;
} Span;

MUST_USE bool local_time_parse(const char *text, LocalTime *time, Error *error);
MUST_USE bool zone_check(const char *name, Error *error);
MUST_USE bool period_parse(const PeriodConfig *config, Period *period, Error *error);

/* These two change TZ for a moment, so they are not for a program with threads. */
/* The occurrence that holds at `now`, or else the next. */
Span period_next(const Period *period, Millis now);
/* The first instant from `now` that lies in a window, if there are any, and in no freeze; or 0. */
Millis schedule_opens(const Config *config, Millis now);
