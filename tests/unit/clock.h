/* A clock that moves only when the test sets it, or something sleeps. */
#pragma once

#include "base/clock.h"

static Millis test_now;

static Millis read_clock(Clock *clock) {
    return test_now;
}

static void let_pass(Clock *clock, Millis duration) {
    test_now += duration;
}

static Clock test_clock = {read_clock, let_pass};
