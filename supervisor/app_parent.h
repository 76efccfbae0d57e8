/* launchpadd as an app's start command. Its main thread is the runner's parent, and never waits on the
 * network. The rollout loop, a second thread, speaks to the store and the platform. */
#pragma once

#include "rollout/app/app.h"

#include <pthread.h>

typedef enum {
    INTAKE_UNDECIDED, /* the record has not been read yet */
    INTAKE_OPEN,
    INTAKE_CLOSED,
} AppIntake;

typedef struct {
    /* The rollout loop's. */
    AppIntake intake;
    char round[64];
    bool has_store;
    /* The parent's. */
    char closed_for[64]; /* the round, once no job is left and none can come */
    size_t jobs;
    char job_url[256];
    bool listening;
} AppStatus;

typedef struct {
    pthread_mutex_t lock;
    AppStatus status;
    AppSettings settings;
    Foundry *foundry; /* these two are the rollout loop's */
    Store *store;
} AppThreads;

/* app_parent.c. `command` starts the runner. */
int parent_main(char **command);
/* app_rollout_loop.c: a thread's body. */
void *app_rollout_loop_main(void *threads);
