/* errored.tfstate: the state that Terraform could not store. A copy goes at once to a spool on this disk, out
 * of the next checkout's reach, as ID.tfstate and ID.json. The id is the start of the state's hash. */
#pragma once

#include "base/json.h"

#define RESCUE_FORMAT 1
#define ERRORED_STATE "errored.tfstate"

/* Describes the errored state in `folder`, if it is as new as `since`: id, state, table, who, at, path. */
json_t *rescue_describe(const char *folder, const List *environment, Millis since);
/* Spools it. If that is done already, only adds the fields that it lacks. */
MUST_USE bool rescue_spool(json_t *rescue, Error *error);
/* Still there: someone else may have saved it by now. */
bool rescue_is_spooled(const json_t *rescue);
/* Describes and spools every one under `folder`. */
void rescue_tree(const char *folder, const List *environment, Millis since);

/* Those in the spool that the caller can read, by id. Each has the "path" of its state. */
json_t *rescues_spooled(void);
size_t rescues_count(void);
MUST_USE bool rescue_read(const json_t *rescue, Buf *body, Error *error);
/* With `keep`, the state stays on the disk under another name. */
void rescue_unspool(const json_t *rescue, bool keep);
