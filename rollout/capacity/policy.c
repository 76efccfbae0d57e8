#include "rollout/capacity/policy.h"

#include "base/period.h"

static double number(const char *text, const char *fallback) {
    return strtod(text_or(text, fallback), NULL);
}

/* In floating point, as the controller does it: seven tenths of 90 are 62. */
static int64_t by_share(const CapacityConfig *config, int64_t base, int64_t busy) {
    double share = base ? (double)busy / (double)base : 0;
    double grown = (double)base * number(config->scale_up_factor, "1.3");
    if (!base && !busy)
        return 0;
    if (!base || share >= number(config->scale_up_threshold, ""))
        return config->scale_up_adjustment ? base + (int64_t)number(config->scale_up_adjustment, "")
                                           : (int64_t)grown + (grown > (double)(int64_t)grown);
    if (share < number(config->scale_down_threshold, ""))
        return config->scale_down_adjustment
                   ? base - (int64_t)number(config->scale_down_adjustment, "")
                   : (int64_t)((double)base * number(config->scale_down_factor, "0.7"));
    return base;
}

int64_t policy_suggest(const CapacityConfig *config, int64_t minimum, int64_t base, int64_t busy,
                       int64_t jobs) {
    if (text_ends(config->metric, "jobs") && jobs == JOBS_UNKNOWN)
        return JOBS_UNKNOWN;
    int64_t first = text_after(config->metric, "busy")   ? by_share(config, base, busy)
                    : text_equal(config->metric, "jobs") ? jobs
                                                         : 0;
    if (first > 0)
        return first;
    return text_equal(config->metric, "busy-then-jobs") ? jobs : minimum;
}

Answer policy_answer(const CapacityConfig *config, const Terms *terms) {
    bool blind = terms->suggested == JOBS_UNKNOWN;
    int64_t sum = (blind ? MAX(terms->last_known, terms->minimum) : terms->suggested) + terms->reserved;
    /* The minimum comes first, so an override can exceed the maximum. */
    Answer answer = {sum < terms->minimum ? terms->minimum
                                          : MIN(sum, MAX(config->max_runners, terms->minimum)),
                     .grew_at = terms->grew_at};
    bool delayed = terms->grew_at && terms->now < terms->grew_at + config->scale_down_delay;
    answer.runners = blind || delayed ? MAX(answer.bounded, terms->previous) : answer.bounded;
    if (answer.runners > MAX(terms->previous, !terms->grew_at && !terms->previous))
        answer.grew_at = terms->now;
    return answer;
}

int64_t policy_instances(int64_t runners, int64_t each) {
    return MAX((runners + each - 1) / each, 1);
}

const PeriodConfig *policy_override(const Config *config, Millis now) {
    for (const PeriodConfig *each = config->overrides; each < config->overrides + config->override_count;
         each++) {
        Period period;
        Error ignored;
        Span span = period_parse(each, &period, &ignored) ? period_next(&period, now) : (Span){0};
        if (span.end && span.start <= now)
            return each;
    }
    return NULL;
}

/* One with no minimum of its own still masks those after it. */
int64_t policy_minimum(const Config *config, const PeriodConfig *override) {
    return override && override->min_runners ? (int64_t)number(override->min_runners, "")
                                             : config->capacity.min_runners;
}
