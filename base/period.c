#include "base/period.h"

#include "base/file.h"

#define DAY_SECONDS (DAY / SECOND)
/* Enough to get from one 29 February to the next. */
#define OCCURRENCES_TO_TRY 16
#define STEP_LIMIT 2000

bool local_time_parse(const char *text, LocalTime *time, Error *error) {
    struct tm day = {0}, clock = {0};
    const char *rest = strspn(text, "0123456789") == 4 ? strptime(text, "%Y-%m-%d", &day) : NULL;
    int typed_day = day.tm_mday;
    *time = (LocalTime){timegm(&day), rest && *rest};
    if (rest && *rest) {
        rest += strspn(rest, " \tTt");
        bool midnight = text_after(rest, "24:00") != NULL;
        rest = midnight ? rest + strlen("24:00") : strptime(rest, "%H:%M", &clock);
        rest = text_after(rest, ":") ? strptime(rest, ":%S", &clock) : rest;
        time->seconds +=
            (midnight ? DAY_SECONDS : 0) + clock.tm_hour * 3600L + clock.tm_min * 60L + clock.tm_sec;
    }
    if (!rest || *rest)
        return FAIL(error, ERROR_USAGE,
                    "'%s' is not a time. Write it as 2026-03-01 22:00, and name its zone in time_zone", text);
    return (day.tm_mday == typed_day && time->seconds > 0) ||
           FAIL(error, ERROR_USAGE, "'%s' is a day that does not exist, or is before 1970", text);
}

/* The C library would take an unknown name for UTC. */
bool zone_check(const char *name, Error *error) {
    AUTO_FREE char *path = xasprintf("/usr/share/zoneinfo/%s", name);
    AUTO_FREE char *data = text_is_word(name, "/_+-") && *name != '/' && !text_after(name, "right/")
                               ? file_read_word(path)
                               : NULL;
    return text_equal_nocase(name, "UTC") || text_after(data, "TZif") ||
           FAIL(error, ERROR_USAGE,
                "there is no time zone '%s'. Write it as Europe/Berlin; the package tzdata has them. See: "
                "timedatectl list-timezones",
                name);
}

bool period_parse(const PeriodConfig *config, Period *period, Error *error) {
    *period = (Period){.zone = config->time_zone};
    period->days = text_equal(config->repeat, "daily") + 7 * text_equal(config->repeat, "weekly");
    period->months = text_equal(config->repeat, "monthly") + 12 * text_equal(config->repeat, "yearly");
    if (!local_time_parse(config->start, &period->start, error) ||
        !local_time_parse(config->end, &period->end, error) ||
        (config->until && !local_time_parse(config->until, &period->until, error)))
        return false;
    period->until.seconds += config->until && !period->until.has_time ? DAY_SECONDS - 1 : 0;
    time_t length = period->end.seconds - period->start.seconds;
    time_t shortest_gap = (period->days + (period->months == 12 ? 365 : 28 * period->months)) * DAY_SECONDS;
    if (!period->end.has_time)
        return FAIL(error, ERROR_USAGE,
                    "'end' needs a time, to tell whether its day counts. Add 00:00 or 24:00");
    if (length <= 0)
        return FAIL(error, ERROR_USAGE,
                    "'end' must come after 'start'. Past midnight, give it the next day's date");
    if (shortest_gap && length > shortest_gap)
        return FAIL(error, ERROR_USAGE,
                    "'end' is too far from 'start' to repeat %s. It ends the first occurrence; 'until' ends "
                    "the series",
                    config->repeat);
    if (config->until && (!shortest_gap || period->until.seconds < period->start.seconds))
        return FAIL(error, ERROR_USAGE, "'until' needs a 'repeat', and must not come before 'start'");
    return true;
}

static long offset_at(time_t instant) {
    struct tm parts = {0};
    localtime_r(&instant, &parts);
    return parts.tm_gmtoff;
}

/* As in RFC 5545: a time that occurs twice is the first, and a skipped one has the offset from before. */
static Millis instant_of(time_t local) {
    long before = offset_at(local - DAY_SECONDS), after = offset_at(local + DAY_SECONDS);
    bool is_after = offset_at(local - before) != before && offset_at(local - after) == after;
    return (local - (is_after ? after : before)) * SECOND;
}

/* 0 if that month lacks the day. */
static time_t nth_start(const Period *period, int64_t n) {
    struct tm parts;
    gmtime_r(&period->start.seconds, &parts);
    int day = parts.tm_mday;
    parts.tm_mon += (int)n * period->months;
    time_t start = timegm(&parts) + n * period->days * DAY_SECONDS;
    return parts.tm_mday == day ? start : 0;
}

/* Over a day, the end keeps its place in the calendar, or else is the month's. */
static time_t nth_end(const Period *period, int64_t n, time_t start) {
    time_t length = period->end.seconds - period->start.seconds;
    if (!period->months || length <= DAY_SECONDS)
        return start + length;
    struct tm parts;
    gmtime_r(&period->end.seconds, &parts);
    int day = parts.tm_mday;
    parts.tm_mon += (int)n * period->months;
    time_t end = timegm(&parts);
    return parts.tm_mday == day
               ? end
               : timegm(&(struct tm){.tm_year = parts.tm_year, .tm_mon = parts.tm_mon, .tm_mday = 1});
}

static Span next_in_zone(const Period *period, Millis now) {
    time_t length = period->end.seconds - period->start.seconds;
    /* A Gregorian month is 2,629,746 seconds on average. */
    time_t gap = period->days * DAY_SECONDS + period->months * 2629746L;
    int64_t first = gap ? MAX((now / SECOND - period->start.seconds) / gap - 2, 0) : 0;
    for (int64_t n = first; n < first + (gap ? OCCURRENCES_TO_TRY : 1); n++) {
        time_t start = nth_start(period, n);
        if (period->until.seconds && start > period->until.seconds)
            break;
        Span span = {instant_of(start), instant_of(nth_end(period, n, start))};
        if (span.end <= span.start) /* the clocks skipped all of it */
            span.end = span.start + length * SECOND;
        if (start && span.end > now)
            return span;
    }
    return (Span){0};
}

Span period_next(const Period *period, Millis now) {
    AUTO_FREE char *own = xstrdup(getenv("TZ"));
    AUTO_FREE char *zone = xasprintf(":%s", period->zone);
    setenv("TZ", zone, 1);
    tzset();
    Span span = next_in_zone(period, now);
    if (own)
        setenv("TZ", own, 1);
    else
        unsetenv("TZ");
    tzset();
    return span;
}

static Span next_of(const PeriodConfig *config, Millis now) {
    Period period;
    Error ignored;
    return period_parse(config, &period, &ignored) ? period_next(&period, now) : (Span){0};
}

Millis schedule_opens(const Config *config, Millis now) {
    for (int step = 0; step < STEP_LIMIT; step++) {
        Millis open = config->window_count ? 0 : now;
        for (size_t i = 0; i < config->window_count; i++) {
            Span window = next_of(&config->windows[i], now);
            if (window.end && (!open || window.start < open))
                open = MAX(window.start, now);
        }
        now = open;
        for (size_t i = 0; open && i < config->freeze_count; i++) {
            Span freeze = next_of(&config->freezes[i], open);
            if (freeze.start <= open)
                now = MAX(now, freeze.end);
        }
        if (now == open)
            return open;
    }
    return 0;
}
