/* The policy, on the cases of actions-runner-controller's own tests, and on the edges of its rules. */
#include "tests/unit/unit.h"

#include "base/period.h"
#include "providers/github/demand.h"
#include "rollout/capacity/policy.h"

#define NOW DAY
#define JOBS "metric = jobs\nlabels = a\ngithub_repositories = o/r\ngithub_token_file = /t\n"

static void parse(Config *config, const char *keys) {
    AUTO_FREE char *text = xasprintf("[fleet]\nstore = https://a.example/c\n[capacity]\n%s", keys);
    Error error;
    if (!config_parse(config, BUF(text), "it", &error))
        fail_msg("%s", error.text);
}

static int64_t answer(const char *keys, int64_t base, int64_t busy, int64_t jobs, Terms terms) {
    AUTO(config_clear) Config config = {0};
    parse(&config, keys);
    terms.now = NOW;
    terms.minimum = config.capacity.min_runners;
    terms.suggested = policy_suggest(&config.capacity, terms.minimum, base, busy, jobs);
    return policy_answer(&config.capacity, &terms).runners;
}

/* One letter for each job: queued, in progress or completed. */
static int64_t count(const char *states, const char *wanted, const char *label) {
    AUTO_JSON json_t *jobs = json_array();
    for (; *states; states++)
        json_array_append_new(jobs, json_pack("{ss so}", "status",
                                              *states == 'q'   ? "queued"
                                              : *states == 'i' ? "in_progress"
                                                               : "completed",
                                              "labels", json_loads(wanted, 0, NULL)));
    Demand demand = {0};
    demand_add_jobs(&demand, jobs, &(List){(char *[]){(char *)label, NULL}, 1});
    return demand.queued + demand.running;
}

static void jobs_are_counted_by_label(void **state) {
    const char *plain = "[\"self-hosted\"]", *custom = "[\"self-hosted\", \"custom\"]";
    const char *three = JOBS "min_runners = 2\nmax_runners = 3",
               *ten = JOBS "min_runners = 2\nmax_runners = 10";
    assert_int_equal(answer(three, 1, 0, count("qii", plain, "a"), (Terms){0}), 3);
    assert_int_equal(answer(ten, 1, 0, count("qqqiic", plain, "a"), (Terms){0}), 5);
    assert_int_equal(answer(ten, 1, 0, count("qqqiic", custom, "custom2"), (Terms){0}), 2);
    assert_int_equal(answer(ten, 1, 0, count("qqqiic", custom, "custom"), (Terms){0}), 5);
    assert_int_equal(answer(JOBS "min_runners = 0\nmax_runners = 3", 1, 0, count("q", "[]", "a"), (Terms){0}),
                     0);
    assert_int_equal(answer(three, 1, 0, 0, (Terms){.previous = 3, .grew_at = NOW}), 3);
    assert_int_equal(answer(three, 1, 0, 0, (Terms){.previous = 3, .grew_at = NOW - 10 * MINUTE}), 2);
    assert_int_equal(answer(ten, 1, 0, JOBS_UNKNOWN, (Terms){.previous = 7}), 7);
}

static void the_busy_share_scales_by_factors_or_steps(void **state) {
    const char *factors = "max_runners = 100",
               *steps = "max_runners = 100\nscale_up_adjustment = 2\nscale_down_adjustment = 20";
    assert_int_equal(answer(factors, 10, 8, 0, (Terms){0}), 13);
    assert_int_equal(answer(factors, 10, 3, 0, (Terms){0}), 10);
    assert_int_equal(answer(factors, 10, 2, 0, (Terms){0}), 7);
    assert_int_equal(answer(factors, 90, 0, 0, (Terms){0}), 62);
    assert_int_equal(answer(steps, 10, 8, 0, (Terms){0}), 12);
    assert_int_equal(answer(steps, 10, 0, 0, (Terms){0}), 1);
    const char *both = "max_runners = 9\nmetric = busy-then-jobs\nlabels = a\ngithub_repositories = "
                       "o/r\ngithub_token_file = /t";
    assert_int_equal(answer(both, 4, 2, 8, (Terms){0}), 4);
    assert_int_equal(answer(both, 1, 0, 8, (Terms){0}), 8);
}

static void reservations_add_and_instances_round_up(void **state) {
    assert_int_equal(answer("metric = none\nmax_runners = 9", 1, 0, 0, (Terms){.reserved = 4}), 5);
    assert_int_equal(answer("metric = none\nmax_runners = 9", 1, 0, 0, (Terms){.reserved = 40}), 9);
    assert_int_equal(policy_instances(0, 5), 1);
    assert_int_equal(policy_instances(5, 5), 1);
    assert_int_equal(policy_instances(6, 5), 2);
}

static void the_first_override_that_holds_sets_the_minimum(void **state) {
    AUTO(config_clear) Config config = {0};
    parse(&config, "max_runners = 3\n[override mask]\nstart = 2021-05-15\nend = 2021-05-16 00:00\ntime_zone "
                   "= Asia/Tokyo\n"
                   "[override weekend]\nstart = 2021-05-01\nend = 2021-05-03 00:00\nrepeat = weekly\n"
                   "until = 2022-05-01 00:00\ntime_zone = Asia/Tokyo\nmin_runners = 8\n");
    static const struct {
        const char *now, *start, *end;
        int64_t minimum;
    } cases[] = {
        {"2021-05-08T00:00:00+09:00", "2021-05-08T00:00:00+09:00", "2021-05-10T00:00:00+09:00", 8},
        {"2021-05-10T00:00:00+09:00", "2021-05-15T00:00:00+09:00", "2021-05-17T00:00:00+09:00", 1},
        {"2021-05-15T12:00:00+09:00", "2021-05-15T00:00:00+09:00", "2021-05-17T00:00:00+09:00", 1},
        {"2022-05-01T23:59:59+09:00", "2022-04-30T00:00:00+09:00", "2022-05-02T00:00:00+09:00", 8},
        {"2022-05-02T00:00:00+09:00", "", "", 1},
    };
    Period period;
    Error error;
    assert_true(period_parse(&config.overrides[1], &period, &error));
    for (size_t i = 0; i < COUNT(cases); i++) {
        Millis now = time_parse(cases[i].now);
        assert_int_equal(period_next(&period, now).start, time_parse(cases[i].start));
        assert_int_equal(period_next(&period, now).end, time_parse(cases[i].end));
        assert_int_equal(policy_minimum(&config, policy_override(&config, now)), cases[i].minimum);
    }
    assert_int_equal(policy_answer(&config.capacity, &(Terms){NOW, .minimum = 8, .suggested = 2}).runners, 8);
    assert_int_equal(policy_answer(&config.capacity, &(Terms){NOW, .minimum = 8, .suggested = 9}).runners, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_are_counted_by_label),
        cmocka_unit_test(the_busy_share_scales_by_factors_or_steps),
        cmocka_unit_test(reservations_add_and_instances_round_up),
        cmocka_unit_test(the_first_override_that_holds_sets_the_minimum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
