/* Words as a shell reads and writes them. */
#pragma once

#include "base/error.h"

/* With quotes and backslashes, and no expansion: as Terraform reads TF_CLI_ARGS. `name` is for the error. */
MUST_USE bool words_split(const char *name, const char *text, List *words, Error *error);
/* Adds `word` so that a shell takes it as one word, and as nothing but text. */
void words_quote(Buf *script, const char *word);
