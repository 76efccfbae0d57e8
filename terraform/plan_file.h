/* What a saved plan says of its state, which `show -json` leaves out. */
#pragma once

#include "base/json.h"

typedef struct {
    json_t *backend; /* {"type", "config"}, as `terraform init` saves it. It can hold secrets. */
    char *workspace;
    char lineage[64]; /* empty if there was no state yet */
    size_t state_size;
} PlanFile;

/* False for a plan that OpenTofu has encrypted, and for whatever is no plan. */
bool plan_file_read(int fd, PlanFile *plan);
/* The same from the protocol buffer inside it. */
bool plan_file_read_backend(const Buf *message, PlanFile *plan);
void plan_file_clear(PlanFile *plan);
