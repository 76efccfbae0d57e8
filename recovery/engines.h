/* The Terraform and OpenTofu processes on this machine, whoever started them. */
#pragma once

#include "base/process.h"
#include "terraform/apply_args.h"

typedef struct {
    ProcessId id;
    uid_t uid;
    gid_t gid;
    int folder; /* its working directory, which stays open after its end */
    List environment;
    EngineOptions options;
} LocalEngine;

/* Adds those that are running. */
MUST_USE bool engines_list(ProcessId **engines, size_t *count, Error *error);
bool local_engine_open(ProcessId id, LocalEngine *engine);
void local_engine_clear(LocalEngine *engine);

typedef json_t *EngineTask(const LocalEngine *engine, const void *context);
/* Runs `task` in a child, in the engine's directory and as its user. NULL if that fails or hangs. */
json_t *local_engine_visit(const LocalEngine *engine, EngineTask *task, const void *context);
/* {"state", "table", "job_url"}, or NULL if its state is not known. */
json_t *local_engine_state(const LocalEngine *engine);

/* Terraform starts providers only once it has the lock, and stops them before it lets go. */
bool engine_has_child(ProcessId engine, bool provider);
bool other_engine_may_hold(ProcessId except, const char *state, Millis began);
/* LivenessCheck's other_engine. */
bool engines_may_hold(const char *state, Millis began);
