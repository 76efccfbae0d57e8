/* A run on disk: a folder named by its id, with `events`, `stdout` and `stderr`.
 *
 * `events` is JSON lines, each adding fields to the ones before. Whoever starts a run locks that file and
 * hands the open descriptor to the run process, so a run is alive from its first moment until the run process
 * ends, however it ends, and no daemon has to remember it. */
#pragma once

#include "base/process.h"

#define RUN_FORMAT 1

typedef enum {
    RUN_RUNNING,
    RUN_ENDED,
    RUN_LOST, /* its run process or the machine died, so there is no exit code */
} RunState;

typedef struct {
    char id[48];
    char *folder;
    json_t *facts; /* all events, merged */
    RunState state;
} Run;

typedef struct {
    Run *items; /* oldest first */
    size_t count;
} Runs;

char *run_id_new(void);
bool run_id_valid(const char *id);
bool commit_id_valid(const char *id);

/* Makes the run's folder, with output that only `reader` can read. Returns the locked events file, or -1. */
int run_create(const char *runs_folder, const json_t *order, uid_t reader, Error *error);
/* Takes `event`. */
void run_record(int events, json_t *event);
/* Keeps room on the disk ahead of that output. `reserved` is where the room ends, or at first 0. False if the
 * output has got there meanwhile, and so may have lost lines. */
bool run_output_reserve(int fd, int64_t *reserved);
/* Whether that output has used up its room, and the disk is full. */
bool run_output_is_cut(int fd);

MUST_USE bool run_read(const char *runs_folder, const char *id, Run *run, Error *error);
/* Adds to `runs`. One that cannot be read is passed over unless it is alive. */
MUST_USE bool runs_read(const char *runs_folder, Runs *runs, Error *error);
void runs_prune(const char *runs_folder);
const char *run_state_name(RunState state);
void run_clear(Run *run);
void runs_clear(Runs *runs);
/* Sends the signal, or none for 0, to each run process in this container. Returns how many there are. */
size_t run_processes_signal(int signal);

/* What the fleet record still has to be told about a run: "started", "succeeded", "failed", "unchanged",
 * or NULL for nothing. */
const char *run_notice(const Run *run);
MUST_USE bool run_notice_delivered(const Run *run, const char *notice, Error *error);
