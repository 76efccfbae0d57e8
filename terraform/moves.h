/* The moved blocks of a root module. */
#pragma once

#include "base/json.h"

/* Adds each block of that HCL text to `moves`, as FROM: TO. */
void moves_read(const char *text, json_t *moves);
/* Where the moves take a resource instance: to `address` itself, if nowhere. `moves` may be NULL. */
char *moves_follow(const json_t *moves, const char *address);
