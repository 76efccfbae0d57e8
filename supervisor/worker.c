/* A thread that does its rounds and answers the requests queued for it. */
#include "supervisor/supervisor.h"

#include <unistd.h>

#define STUCK_AFTER (15 * MINUTE)

void worker_wake(Worker *worker) {
    pthread_mutex_lock(&worker->supervisor->lock);
    worker->woken = true;
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->supervisor->lock);
}

bool worker_enqueue(Worker *worker, const QueuedRequest *asked, Error *error) {
    pthread_mutex_lock(&worker->supervisor->lock);
    bool room = worker->queued < QUEUE_LIMIT;
    if (room) {
        worker->queue[worker->queued] = *asked;
        worker->queue[worker->queued++].request = json_deep_copy(asked->request);
    }
    pthread_mutex_unlock(&worker->supervisor->lock);
    worker_wake(worker);
    return room ||
           FAIL(error, ERROR_FAILED, "%d requests already wait for the cloud. Try again", QUEUE_LIMIT);
}

bool worker_is_stuck(Worker *worker) {
    pthread_mutex_lock(&worker->supervisor->lock);
    Millis since = worker->working_since;
    pthread_mutex_unlock(&worker->supervisor->lock);
    return since && monotonic_now() - since > STUCK_AFTER;
}

bool worker_connect(Worker *worker, Error *error) {
    const Config *config = &worker->supervisor->config;
    if (!worker->services)
        worker->services = services_open(config, environ, clock_system(), http_new(&config->network), error);
    return worker->services != NULL;
}

/* Returns a queued request, with fd -1 if the wait ended for another reason. */
static QueuedRequest await_work(Worker *worker, Millis pause, Local *local) {
    Millis end = monotonic_now() + pause;
    struct timespec deadline = {.tv_sec = end / SECOND, .tv_nsec = end % SECOND * 1000000};
    pthread_mutex_t *lock = &worker->supervisor->lock;
    pthread_mutex_lock(lock);
    worker->working_since = 0;
    while (!worker->woken && !worker->queued &&
           pthread_cond_clockwait(&worker->wake, lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    worker->woken = false;
    worker->working_since = monotonic_now();
    QueuedRequest asked = {.fd = -1};
    if (worker->queued) {
        asked = worker->queue[0];
        memmove(worker->queue, worker->queue + 1, --worker->queued * sizeof(QueuedRequest));
    }
    *local = worker->supervisor->local;
    pthread_mutex_unlock(lock);
    return asked;
}

static void *run(void *context) {
    Worker *worker = context;
    pthread_setname_np(pthread_self(), worker->name);
    for (Millis pause = 0;;) {
        Local local;
        QueuedRequest asked = await_work(worker, pause, &local);
        if (asked.fd >= 0) {
            Error error;
            server_reply(asked.fd,
                         worker_connect(worker, &error) ? worker->serve(worker, &asked, &error) : NULL,
                         &error);
            json_decref(asked.request);
        }
        pause = worker->work(worker, &local);
    }
    return NULL;
}

bool worker_start(Worker *worker, Error *error) {
    pthread_t thread;
    int code = pthread_create(&thread, NULL, run, worker);
    return code == 0 || FAIL(error, ERROR_FAILED, "cannot start a thread: %s", strerror(code));
}
