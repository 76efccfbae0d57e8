/* The commits that have been applied to a state, so that a re-run of an old job does not undo a newer one. */
#pragma once

#include "recovery/ledger.h"
#include "terraform/checkout.h"

/* ERROR_REFUSED if the checkout is known to be older than the last commit applied. */
MUST_USE bool commit_check(const State *state, const char *lineage, const Checkout *checkout, Error *error);
void commit_record(const Checkout *checkout, const Claim *claim, json_t *patch);
