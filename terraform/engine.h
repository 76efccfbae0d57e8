/* Finding and starting Terraform, OpenTofu or any other program. */
#pragma once

#include "base/process.h"

/* An absolute path: `name` looked up as a shell would. ERROR_USAGE if there is no such program.
 * Looks through setup-terraform's wrapper, which forwards no signals. */
char *program_find(const char *name, Error *error);
/* `chosen`, else terraform, else tofu. */
char *engine_find(const char *chosen, Error *error);
/* What an engine says that it is, since OpenTofu is often installed as "terraform". */
typedef struct {
    bool tofu;
    char version[48]; /* empty if it did not say */
} EngineIdentity;
/* From the output of its `version`. */
EngineIdentity engine_identity_read(const char *output);
bool engine_is_named(const char *path);
bool engine_is_process(const Process *process);
/* The oldest engine in a process group, whatever wraps it. Its pid is 0 if there is none. */
ProcessId engine_in_group(pid_t group);

typedef struct {
    const char *path;
    int held; /* the program, opened earlier, in case the path is gone by now; or -1 */
    const List *argv, *environment;
    int out, err;
    int plan; /* the child finds it at PLAN_PATH; or -1 */
} Launch;

#define PLAN_FD 9
#define PLAN_PATH "/proc/self/fd/9"

/* Starts it in its own process group, with no input. If it cannot run, it says why and exits 126 or 127. */
pid_t launch(const Launch *what, Error *error);
/* `environment` without the TF_CLI_ARGS variables of the subcommands that Launchpad composes. */
void engine_environment(const List *environment, List *out);
/* For a call whose output is Launchpad's alone. */
void engine_private_environment(const List *environment, List *out);
