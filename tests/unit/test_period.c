/* Windows and freezes at the calendar's edges. */
#include "tests/unit/unit.h"

#include "base/period.h"

#define BERLIN "Europe/Berlin"

static const struct {
    PeriodConfig config;
    const char *now, *start, *end;
} cases[] = {
    /* The same hour in winter and in summer, and nights of three and of five hours. */
    {{"", "2026-01-05 01:00", "2026-01-05 05:00", "daily", NULL, BERLIN},
     "2027-03-26T12:00:00Z",
     "2027-03-27T00:00:00Z",
     "2027-03-27T04:00:00Z"},
    {{"", "2026-01-05 01:00", "2026-01-05 05:00", "daily", NULL, BERLIN},
     "2027-03-27T12:00:00Z",
     "2027-03-28T00:00:00Z",
     "2027-03-28T03:00:00Z"},
    {{"", "2026-01-05 01:00", "2026-01-05 05:00", "daily", NULL, BERLIN},
     "2027-03-28T12:00:00Z",
     "2027-03-28T23:00:00Z",
     "2027-03-29T03:00:00Z"},
    {{"", "2026-01-05 01:00", "2026-01-05 05:00", "daily", NULL, BERLIN},
     "2027-10-31T03:30:00Z",
     "2027-10-30T23:00:00Z",
     "2027-10-31T04:00:00Z"},
    /* An hour that is skipped still gives a window, and one that comes twice gives one. */
    {{"", "2026-01-04 02:00", "2026-01-04 02:30", "weekly", NULL, BERLIN},
     "2027-03-27T12:00:00Z",
     "2027-03-28T01:00:00Z",
     "2027-03-28T01:30:00Z"},
    {{"", "2026-01-04 02:00", "2026-01-04 03:00", "weekly", NULL, BERLIN},
     "2027-03-27T12:00:00Z",
     "2027-03-28T01:00:00Z",
     "2027-03-28T02:00:00Z"},
    {{"", "2026-01-04 02:00", "2026-01-04 03:00", "weekly", NULL, BERLIN},
     "2027-10-30T12:00:00Z",
     "2027-10-31T00:00:00Z",
     "2027-10-31T02:00:00Z"},
    /* The south changes the other way round, and here by half an hour. */
    {{"", "2026-01-03 22:00", "2026-01-04 04:00", "weekly", NULL, "Australia/Lord_Howe"},
     "2027-04-02T00:00:00Z",
     "2027-04-03T11:00:00Z",
     "2027-04-03T17:30:00Z"},
    /* A month that lacks the day has no occurrence, and the day does not drift. */
    {{"", "2026-01-31 22:00", "2026-02-01 02:00", "monthly", NULL, "UTC"},
     "2027-02-02T00:00:00Z",
     "2027-03-31T22:00:00Z",
     "2027-04-01T02:00:00Z"},
    {{"", "2026-01-31 22:00", "2026-02-01 02:00", "monthly", NULL, "UTC"},
     "2028-02-01T01:00:00Z",
     "2028-01-31T22:00:00Z",
     "2028-02-01T02:00:00Z"},
    {{"", "2026-01-31 22:00", "2026-02-01 02:00", "monthly", NULL, "UTC"},
     "2027-04-01T02:00:00Z",
     "2027-05-31T22:00:00Z",
     "2027-06-01T02:00:00Z"},
    {{"", "2024-02-29 08:00", "2024-02-29 09:00", "yearly", NULL, "UTC"},
     "2027-01-01T00:00:00Z",
     "2028-02-29T08:00:00Z",
     "2028-02-29T09:00:00Z"},
    /* One that spans a month's end keeps both its days. */
    {{"", "2026-02-24", "2026-03-02 00:00", "monthly", NULL, "utc"},
     "2026-12-25T00:00:00Z",
     "2026-12-24T00:00:00Z",
     "2027-01-02T00:00:00Z"},
    {{"", "2026-01-28", "2026-02-02 00:00", "monthly", NULL, "UTC"},
     "2027-02-25T00:00:00Z",
     "2027-02-28T00:00:00Z",
     "2027-03-02T00:00:00Z"},
    {{"", "2026-01-25", "2026-01-31 12:00", "monthly", NULL, "UTC"},
     "2027-02-20T00:00:00Z",
     "2027-02-25T00:00:00Z",
     "2027-03-01T00:00:00Z"},
    {{"", "2026-02-28 22:00", "2026-03-01 02:00", "monthly", NULL, "UTC"},
     "2027-03-20T00:00:00Z",
     "2027-03-28T22:00:00Z",
     "2027-03-29T02:00:00Z"},
    /* An occurrence that began last year, and the end of a series. */
    {{"", "2026-12-20", "2027-01-02 24:00", "yearly", NULL, "UTC"},
     "2028-01-02T23:00:00Z",
     "2027-12-20T00:00:00Z",
     "2028-01-03T00:00:00Z"},
    {{"", "2027-01-01 08:00", "2027-01-01 09:00", "daily", "2027-01-03", "UTC"},
     "2027-01-02T10:00:00Z",
     "2027-01-03T08:00:00Z",
     "2027-01-03T09:00:00Z"},
    {{"", "2027-01-01 08:00", "2027-01-01 09:00", "daily", "2027-01-03", "UTC"}, "2027-01-03T09:00:00Z"},
    {{"", "2027-01-01 08:00", "2027-01-01 09:00", "never", NULL, "UTC"}, "2027-01-01T09:00:00Z"},
};

static void occurrences_follow_the_wall_clock(void **state) {
    for (size_t i = 0; i < COUNT(cases); i++) {
        Period period;
        Error error;
        if (!period_parse(&cases[i].config, &period, &error))
            fail_msg("case %zu: %s", i, error.text);
        Span span = period_next(&period, time_parse(cases[i].now));
        if (span.start != time_parse(cases[i].start) || span.end != time_parse(cases[i].end))
            fail_msg("case %zu: %s to %s", i, time_text(span.start).text, time_text(span.end).text);
    }
}

static void a_freeze_overrules_a_window(void **state) {
    PeriodConfig window = {"", "2026-01-05 01:00", "2026-01-05 05:00", "daily", NULL, "UTC"};
    PeriodConfig freeze = {"", "2026-12-20", "2027-01-02 03:00", "yearly", NULL, "UTC"};
    Config config = {.windows = &window, .freezes = &freeze};
    Millis now = time_parse("2026-12-25T02:00:00Z");
    assert_int_equal(schedule_opens(&config, now), now);
    config.window_count = config.freeze_count = 1;
    assert_int_equal(schedule_opens(&config, now), time_parse("2027-01-02T03:00:00Z"));
    window.until = "2026-12-31";
    assert_int_equal(schedule_opens(&config, now), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(occurrences_follow_the_wall_clock),
        cmocka_unit_test(a_freeze_overrules_a_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
