/* A run's journal: lines of JSON in the state's ledger store, in segments of journals/RUN/N.jsonl.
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
    bool ids_are_private; /* the journal has readers who cannot read the state */
} JournalWriter;

/* Notes each planned create: what it replaces, what it waits for, and whether it is safe to repeat. */
void journal_plan(JournalWriter *writer, const json_t *plan);
/* journal_planned.c. The part of a "planned" line that tells whether the create is safe to repeat. */
void journal_describe_create(const json_t *plan, const json_t *change, const json_t *creates, json_t *line);
/* What names the object in the cloud, as a short hash; or NULL if the plan does not know it yet. */
char *change_name_hash(const json_t *change, const char *attribute);
/* An OutputReader's visitor. */
void journal_event(void *writer, const OutputEvent *event);
/* "hole": events may be missing. "end": nothing more will happen. */
void journal_mark(JournalWriter *writer, const char *mark);
MUST_USE bool journal_flush(JournalWriter *writer, Error *error);
void journal_writer_clear(JournalWriter *writer);

typedef struct {
    /* By address: the fields of its "planned" line, and planned, started, provisioning, done, exists, id,
     * withheld, destroyed, deposing, and the position of its last start. */
    json_t *resources;
    size_t segments, events;
    size_t last_done;   /* the position among the events of the last "done" */
    int64_t unfinished; /* operations of any kind */
    Millis last_at;
    bool hole, sealed;
} Journal;

MUST_USE bool journal_add_segment(Journal *journal, const char *run, const Buf *text, const char *name,
                                  Error *error);
MUST_USE bool journal_load(State *state, const char *run, Journal *journal, Error *error);
void journal_remove(State *state, const char *run, size_t segments);
void journal_clear(Journal *journal);
