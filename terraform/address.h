/* The address of a managed resource's instance, as Terraform prints it. */
#pragma once

#include "base/json.h"

typedef struct {
    char *module; /* as written, or "" */
    char *type, *name;
    json_t *key; /* a number, a string or NULL */
} Address;

/* Returns what follows the address at the start of `text`, or NULL. What it accepts is safe to put in HCL. */
const char *address_read(const char *text, Address *address);
bool address_parse(const char *text, Address *address);
/* The same for an address and for its instance in a state, however its key is escaped. */
char *address_identity(const char *module, const char *type, const char *name, const json_t *key);
/* The address of a resource, with no instance key. */
char *address_resource(const char *module, const char *type, const char *name);
void address_clear(Address *address);

/* JSON text as HCL, in which ${ and %{ stay text. */
char *hcl_from_json(const json_t *value);
char *import_block(const char *address, const char *id);

/* moves.c. The moved blocks of a root module. */
/* Adds each block of that HCL text to `moves`, as FROM: TO. */
void moves_read(const char *text, json_t *moves);
/* Where the moves take a resource instance: to `address` itself, if nowhere. `moves` may be NULL. */
char *moves_follow(const json_t *moves, const char *address);
