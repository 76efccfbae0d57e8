/* The keeper: the process that stays with a run, out of the job's reach, and records how it ended. */
#pragma once

#include "terraform/engine.h"

/* A run's order is JSON. The client writes:
 *   id, kind ("apply" or "run"), program, directory, job_url   for display
 *   command   packed: the directory, the program's path, then its arguments
 *   environment (packed), umask, merge_output, allow, stands_on, on_cancel, client, worker
 * Whoever starts the keeper adds: folder, fleet, credential_lifetime_ms, user if that is to change, and
 * platform in a container. */

/* An anonymous file that holds the order, for the keeper's standard input. -1 on failure. */
int order_file(const json_t *order, Error *error);
/* Standard input is the order, and standard output the run's locked events file. */
int keeper_main(const char *scribe_program);

typedef struct {
    json_t *order;
    List command, environment;
    int events, signals, program;
    int watched; /* the client, if its end is to interrupt the run */
    int worker;
    const char *scribe_program;
    pid_t scribe_pid;
    int scribe;     /* a socket, or -1 */
    int sentinel;   /* likewise */
    json_t *ground; /* what the container stands on */
    bool job_ended, interrupted;
    bool imported;              /* the objects over which the last apply failed */
    Millis credential_lifetime; /* 0 if the credentials outlive the job */
} Keeper;

/* Runs one program to its end, and returns its exit code. */
int keeper_step(Keeper *keeper, Launch *step);
/* Its two halves. Without a child, `code` is the run's. */
pid_t keeper_launch(Keeper *keeper, Launch *step, int *code);
int keeper_wait(Keeper *keeper, pid_t child);
/* True once `fd` can be read. `child`, unless 0, gets the interrupt of a cancel. 0 is no timeout. */
bool keeper_await(Keeper *keeper, int fd, pid_t child, Millis timeout);
/* Starts the scribe or the sentinel, with a socket as its standard input and `passed` from descriptor 3 on.
 * Returns our end of that socket, or -1. */
int keeper_spawn(const Keeper *keeper, const char *role, const int passed[static 2], pid_t *pid,
                 Error *error);
int keeper_apply(Keeper *keeper);
