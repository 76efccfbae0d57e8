#include "base/clock.h"

#include <ctype.h>
#include <errno.h>

/* time_text cannot write an instant from here on, or one before 1970, so that it reads the same again. */
#define YEAR_10000 (253402300800 * SECOND)

static Millis read_clock(clockid_t id) {
    struct timespec now;
    clock_gettime(id, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000000;
}

Millis wall_now(void) {
    return read_clock(CLOCK_REALTIME);
}

Millis monotonic_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

void sleep_for(Millis duration) {
    struct timespec left = {.tv_sec = duration / SECOND, .tv_nsec = duration % SECOND * 1000000};
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

static Millis system_now(Clock *clock) {
    return wall_now();
}

static void system_sleep(Clock *clock, Millis duration) {
    sleep_for(duration);
}

Clock *clock_system(void) {
    static Clock clock = {.now = system_now, .sleep = system_sleep};
    return &clock;
}

static struct tm utc_parts(Millis instant) {
    time_t seconds = instant / SECOND;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    return parts;
}

TimeText time_text(Millis instant) {
    TimeText out = {0};
    struct tm parts = utc_parts(instant);
    strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", &parts);
    SET_TEXT(out.text, "%s.%03dZ", out.text, (int)(instant % SECOND));
    return out;
}

TimeText time_http_text(Millis instant) {
    TimeText out = {0};
    struct tm parts = utc_parts(instant);
    strftime(out.text, sizeof(out.text), "%a, %d %b %Y %H:%M:%S GMT", &parts);
    return out;
}

Millis time_parse(const char *text) {
    struct tm parts = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    if (!rest)
        return 0;
    Millis instant = timegm(&parts) * SECOND;
    if (*rest == '.')
        for (Millis scale = 100; isdigit((unsigned char)*++rest); scale /= 10)
            instant += (*rest - '0') * scale;
    rest = strptime(rest, "%z", &parts);
    instant -= parts.tm_gmtoff * SECOND;
    return rest && !*rest && instant > 0 && instant < YEAR_10000 ? instant : 0;
}

static const struct {
    Millis size;
    const char *names[7]; /* the first is the one printed */
} units[] = {
    {DAY, {"d", "day", "days"}},
    {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE, {"min", "m", "mins", "minute", "minutes"}},
    {SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec"}},
};

TimeText duration_text(Millis duration) {
    TimeText out = {0};
    for (size_t i = 0; i < COUNT(units); i++) {
        if (duration < units[i].size)
            continue;
        SET_TEXT(out.text, "%s%s%lld%s", out.text, *out.text ? " " : "",
                 (long long)(duration / units[i].size), units[i].names[0]);
        duration %= units[i].size;
    }
    return *out.text ? out : (TimeText){"0s"};
}

TimeText duration_rough(Millis duration) {
    Millis grain = duration >= HOUR ? MINUTE : SECOND;
    if (duration >= DAY)
        grain = HOUR;
    return duration_text(duration - duration % grain);
}

static Millis unit_size(const char *name) {
    for (size_t i = 0; i < COUNT(units); i++)
        if (text_in(name, units[i].names))
            return units[i].size;
    return 0;
}

bool duration_parse(const char *text, Millis *duration, Error *error) {
    AUTO_FREE char *lower = text_lower(xstrdup(text));
    double total = 0;
    char *rest = lower;
    do {
        size_t digits = strspn(rest, "0123456789.");
        char *end = NULL;
        AUTO_FREE char *number = xstrndup(rest, digits);
        double amount = strtod(number, &end);
        rest += digits + strspn(rest + digits, " \t");
        AUTO_FREE char *name = xstrndup(rest, strspn(rest, "abcdefghijklmnopqrstuvwxyz"));
        Millis size = text_equal(lower, "0") ? 1 : unit_size(name);
        if (digits == 0 || *end || size == 0)
            return FAIL(error, ERROR_USAGE,
                        "'%s' is not a duration. Give each number a unit, as in 30s, 90m or 1h 30min", text);
        total += amount * (double)size;
        rest += strlen(name);
        rest += strspn(rest, " \t");
    } while (*rest);
    if (total > 365.0 * DAY)
        return FAIL(error, ERROR_USAGE, "'%s' is longer than the limit of 365d", text);
    *duration = (Millis)(total + 0.5); // NOLINT(bugprone-incorrect-roundings): never negative
    return true;
}
