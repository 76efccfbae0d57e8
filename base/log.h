#pragma once

#include "base/error.h"

#include <syslog.h>

/* Under systemd, log_event writes to the journal with structured fields; otherwise to standard error. */
void log_to_journal(void);
/* `event` is a stable name, the journal's LAUNCHPAD_EVENT. `field` is "NAME=value" or NULL. */
void log_event(int priority, const char *event, const char *field, const char *format, ...) PRINTF(4, 5);
/* Logs a recurring failure only when it changes. `last` is the caller's memory; NULL `error` resets it. */
void log_trouble(Error *last, const char *event, const Error *error);

/* The GitHub Action sorts a run's lines by these. */
#define WARNING "warning: "
#define TO_DO "to do: "
#define NOTHING_APPLIED "nothing was applied"

/* One line for the person or job that ran the command, on standard error. */
void say(const char *format, ...) PRINTF(1, 2);
/* `return SAY_AND_EXIT(code, ...)`, in a function that returns an exit code. */
#define SAY_AND_EXIT(code, ...) (say(__VA_ARGS__), (code))
/* Says the error and returns its exit code. */
int say_error(const Error *error);
