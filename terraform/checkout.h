/* The Git checkout that a run comes from. */
#pragma once

#include "base/json.h"

typedef struct {
    struct git_repository *repository; /* NULL outside a checkout */
    char commit[65];
} Checkout;

void checkout_open(const char *folder, Checkout *checkout);
/* No tracked file has changed, and no configuration file is untracked. */
bool checkout_is_clean(const Checkout *checkout);
/* Adds the nearest ancestors of `commit` that are known here. A shallow clone knows its parents' ids. */
void checkout_ancestors(const Checkout *checkout, const char *commit, size_t limit, List *ancestors);
void checkout_close(Checkout *checkout);
