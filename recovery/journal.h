/* A run's journal: lines of JSON on the state's shelf, in segments of journals/RUN/N.jsonl.
 * The last segment is written again as it grows, so no write is large and none has to list. */
#pragma once

#include "recovery/ledger.h"
#include "terraform/output.h"

#define JOURNAL_FORMAT 1

typedef struct {
    State *state;
    const char *run;
    json_t *planned; /* by address; NULL if no plan is known */
    json_t *started;
    List secrets;                     /* values that the plan marks sensitive, and that an id might hold */
    size_t creates, segment, written; /* `written` counts segments */
    Buf text;
    bool unsent;
} JournalWriter;

/* Notes each planned create: the object that it replaces, and the names of the secrets that it will make. */
void journal_plan(JournalWriter *writer, const json_t *plan);
/* An OutputReader's visitor. */
void journal_event(void *writer, const OutputEvent *event);
/* "quiet": nothing has happened for a while. "end": nothing more will. */
void journal_mark(JournalWriter *writer, const char *mark);
MUST_USE bool journal_flush(JournalWriter *writer, Error *error);
void journal_writer_clear(JournalWriter *writer);

typedef struct {
    /* By address: planned, was, secrets, started, provisioning, done, id, withheld, destroyed, exists. */
    json_t *resources;
    size_t segments, events;
    bool quiet, sealed;
} Journal;

MUST_USE bool journal_add_segment(Journal *journal, const char *run, const Buf *text, const char *name,
                                  Error *error);
MUST_USE bool journal_load(State *state, const char *run, Journal *journal, Error *error);
void journal_remove(State *state, const char *run, size_t segments);
void journal_clear(Journal *journal);
