/* What the GitHub Action tells the workflow: annotations, outputs and the step's summary. */
#pragma once

#include "cli/cli.h"

/* The few lines of a command's output that say how it went. */
typedef struct {
    char line[1024];
    size_t length;
    List lines;
} Highlights;

void highlights_feed(Highlights *highlights, const char *bytes, size_t count);
void highlights_clear(Highlights *highlights);
void action_report(const json_t *outcome, const Highlights *highlights, int code);
