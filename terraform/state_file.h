/* The contents of a state. */
#pragma once

#include "terraform/address.h"

typedef struct {
    bool empty;     /* never written */
    bool encrypted; /* by OpenTofu: only the serial and the lineage can be read */
    int64_t serial;
    char lineage[64];
    json_t *document;
    const Buf *text; /* borrowed, and needed only to compare two states */
} StateFile;

/* ERROR_REFUSED for anything but a whole state or an empty file. */
MUST_USE bool state_file_parse(const Buf *text, const char *name, StateFile *file, Error *error);
void state_file_clear(StateFile *file);

/* Whether `whole` has every object and output of `part`, unchanged. False if either is encrypted. */
bool state_file_covers(const StateFile *whole, const StateFile *part);
/* False if either is encrypted. */
bool state_file_same_resources(const StateFile *a, const StateFile *b);

/* {"objects": {IDENTITY: {"current": ID or "", "tainted", "deposed"}}, "ids": {"TYPE id": N}, "parked"} */
json_t *state_file_index(const StateFile *file);
const json_t *state_index_object(const json_t *index, const Address *address);
/* How many objects have that id. */
int64_t state_index_count(const json_t *index, const char *type, const char *id);

/* Terraform imports only to an address that holds nothing. These edits make room, and each returns the next
 * state, or NULL if `plain` is not one. `forget` drops what the addresses hold, and `park` sets it aside. */
char *state_make_room(const Buf *plain, const List *forget, const List *park);
/* Puts parked objects back: as deposed where a new object has been imported, else as they were. */
char *state_unpark(const Buf *plain);

/* numbers.c. Long numbers become strings, which the second turns back in any text that quotes them. */
json_t *numbers_parse_exactly(const Buf *plain, const char *name, Error *error);
char *numbers_restore(const char *text);
