/* launchpadd as an app's start command. Its main thread is the runner's parent, and never waits on the
 * network. The steward, a second thread, speaks to the store and the platform. */
#pragma once

#include "container/app.h"

#include <pthread.h>

typedef enum {
    INTAKE_UNDECIDED, /* the record has not been read yet */
    INTAKE_OPEN,
    INTAKE_CLOSED,
} AppIntake;

typedef struct {
    /* The steward's. */
    AppIntake intake;
    char round[64];
    bool has_store;
    /* The parent's. */
    char closed_for[64]; /* the round, once no job is left and none can come */
    size_t jobs;
    char job_url[256];
    bool listening;
} Board;

typedef struct {
    pthread_mutex_t lock;
    Board board;
    AppSettings settings;
    Foundry *foundry; /* these two are the steward's */
    Store *store;
} Household;

/* parent.c. `command` starts the runner. */
int parent_main(char **command);
/* steward.c: a thread's body. */
void *steward_main(void *household);

/* readiness.c: the platform's readiness check. */
#define READINESS_CLIENTS 8
typedef struct {
    int listener;
    int clients[READINESS_CLIENTS];
    size_t next;
} Readiness;

MUST_USE bool readiness_listen(Readiness *readiness, const char *port, Error *error);
/* Answers whoever asks, until that has happened, `other` can be read, or the time is up. */
void readiness_serve(Readiness *readiness, bool ready, int other, Millis timeout);
