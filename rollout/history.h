/* What a fleet's record and an app's have in common: notes, the pause, the history, and the replies about
 * them. */
#pragma once

#include "base/json.h"

#define REPORT_FORMAT 1

/* Something that was done to the fleet. Absent when `at` is 0. */
typedef struct {
    Millis at;
    char by[160];
    char reason[1024];
} Note;

Note note_make(Millis at, const char *by, const char *reason);
/* False if the note is there but has no time. */
bool note_read(const json_t *document, const char *key, Note *note);
/* Returns its object, or NULL for an absent note, which is removed. */
json_t *note_write(json_t *document, const char *key, const Note *note);

/* Returns the new entry. */
json_t *history_add(json_t *document, Millis now, const char *event, const char *instance,
                    const char *detail);
/* Sets `pause` to `request`, and logs that. An earlier pause stands. */
void history_pause(json_t *document, Note *pause, const Note *request);
/* The reply to the request "history", "pause" or "resume", once that is carried out. */
json_t *history_reply(const char *op, const char *fleet, const json_t *document);
