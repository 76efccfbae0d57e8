/* How the fleet's commands reach the fleet, and how they show it. */
#pragma once

#include "cli/cli.h"
#include "rollout/control.h"

/* Through the supervisor, or with the caller's own credentials if there is none. */
typedef struct {
    const Options *options;
    bool supervised; /* the supervisor has answered before, so a silence is a restart */
    Config config;
    Control control;
} Link;

json_t *link_ask(Link *link, const json_t *request, Error *error);
/* Sends {"op": op} with --reason. */
json_t *link_ask_once(const Options *options, const char *op, Error *error);
void link_clear(Link *link);

void status_print(const json_t *report, FILE *out);

/* Redraws the table on a terminal. Elsewhere it prints a line for each change. */
typedef struct {
    bool json;
    size_t drawn_lines;
    char *last;
} Progress;

#define PROGRESS_POLL SECOND

void progress_show(Progress *progress, const json_t *report);
void progress_trouble(Progress *progress, const Error *error);
void progress_clear(Progress *progress);
