/* The arguments of `terraform apply`, sorted so that one command can become a plan and then an apply. */
#pragma once

#include "base/error.h"

typedef struct {
    char *chdir, *plan_file;
    bool approved;
    List planning;  /* for plan only: -target, -destroy */
    List variables; /* -var, -var-file */
    List shared;    /* for both: -lock-timeout, -no-color, and whatever we do not know */
    List applying;  /* for apply only: -backup */
} ApplyArgs;

/* Reads TF_CLI_ARGS and TF_CLI_ARGS_apply too, and refuses an apply that would stop to ask. */
MUST_USE bool apply_args_parse(const List *arguments, const List *environment, ApplyArgs *args, Error *error);
void apply_args_clear(ApplyArgs *args);
