/* How many runners there should be, as in actions-runner-controller's HorizontalRunnerAutoscaler. Pure. */
#pragma once

#include "base/config.h"

#define JOBS_UNKNOWN (-1)

typedef struct {
    Millis now;
    int64_t minimum;   /* min_runners, or an override's */
    int64_t suggested; /* by the metric, or JOBS_UNKNOWN */
    int64_t reserved;
    int64_t previous; /* the last answer, or 0 */
    Millis grew_at;
    int64_t last_known; /* suggestion */
} Terms;

typedef struct {
    int64_t bounded; /* before the delay */
    int64_t runners;
    Millis grew_at;
} Answer;

/* What the metric suggests, which is `minimum` if it says nothing. `busy` is a share of `base`. */
int64_t policy_suggest(const CapacityConfig *config, int64_t minimum, int64_t base, int64_t busy,
                       int64_t jobs);
Answer policy_answer(const CapacityConfig *config, const Terms *terms);
/* At least one, since something has to watch. */
int64_t policy_instances(int64_t runners, int64_t each);
/* The first override that holds at `now`, or NULL. Not for a program with threads. */
const PeriodConfig *policy_override(const Config *config, Millis now);
int64_t policy_minimum(const Config *config, const PeriodConfig *override);
