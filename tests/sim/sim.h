/* A fleet in one process, on a clock of its own. The coordinator, the record and the operator's commands are
 * the shipping code. The cloud, the store, the machines and their supervisors are stand-ins. */
#pragma once

#include "rollout/control.h"
#include "rollout/coordinator.h"

#include <ucontext.h>

#define MACHINE_LIMIT 200
#define MODEL_LIMIT 64
#define RUNNERS 2
#define TICK (SECOND / 2)

typedef struct Machine Machine;

/* A process. It gives way at each call to the world, so any two calls can interleave. One that is killed runs
 * on to its end with every call failing, so that it has no effect and leaks nothing. */
typedef struct Task {
    Site site;
    Fleet fleet;
    Store store;
    Clock clock;
    StateBackend states, *state_list;
    Host host;
    Machine *machine; /* NULL for the operator */
    void (*body)(struct Task *task);
    ucontext_t context;
    void *stack;
    Millis wake_at, step_began, paused_until;
    bool killed, ended, dozing;
    struct Task *next;
} Task;

typedef enum {
    MODEL_GOOD,
    MODEL_NO_RUNNERS,
    MODEL_BROKEN, /* its script fails before Launchpad is installed */
} ModelKind;

typedef struct {
    int number, model;
    bool installed, closing, outdated;
    Marker marker;
} Disk;

struct Machine {
    Instance cloud;
    int model;
    bool exists, evicted;
    Disk disk;
    Millis boots_at, installs_at, evicted_until, skew;
    Millis job_ends[RUNNERS];
    bool up[RUNNERS];
    Reason waiting;
    Millis waiting_since;
    Task *supervisor, *coordinator;
    int operations;
    bool taken_out; /* by Launchpad, and not serving again yet */
    bool asked;     /* a request was prepared, and its coordinator has not reopened since */
    Millis closed_since, reported_at;
};

typedef struct {
    Call call;
    Machine *machine;
    int disk; /* the one that asked */
    Millis lands_at, ends_at;
    bool landed, fails;
    OperationState state;
    bool blind; /* for a spare that had never reported */
} Request;

typedef struct {
    char key[64], *body;
    int version;
} Document;

typedef struct {
    uint64_t seed, random;
    bool verbose, failed;
    Millis now, calm_at;
    Config config;
    Task *tasks, *current;
    unsigned fault_rate; /* in a thousand calls */
    Millis store_down_until, cloud_down_until, down_since;

    Machine *machines;
    size_t machine_count, size, capacity;
    ModelKind models[MODEL_LIMIT];
    int model, etag, disks;
    bool upgrade_wipes, delete_lowers_capacity, no_quota;
    Request *requests;
    size_t request_count;
    Document *documents;
    size_t document_count;
    int record_version;
    Machine *lock_holder;
    Millis locked_at;
    bool settled;
} World;

extern World world;
extern size_t *rows_reached;

/* scheduler.c */
unsigned below(unsigned limit);
static inline bool one_in(unsigned count) {
    return below(count) == 0;
}
static inline bool is_stormy(void) {
    return world.now < world.calm_at;
}
void tell(const Machine *machine, const char *format, ...) PRINTF(2, 3);
Task *task_start(Machine *machine, void (*body)(Task *task));
void task_sleep(Millis duration);
void task_kill(Task **task);
/* Runs every task that is due up to then. */
void tasks_run(Millis until);
/* The way to a service: takes time, and may fail with nothing done. */
bool travel(Millis down_until, Error *error);
/* The way back: the reply may be lost. */
bool come_back(Error *error);

/* storage.c */
void storage_connect(Task *task);

/* cloud.c */
void cloud_connect(Task *task);
Machine *cloud_add(void);
void cloud_delete(Machine *machine);
void cloud_tick(void);

/* machine.c */
void machine_connect(Task *task);
void machine_power_off(Machine *machine, Millis boots_in);
void machine_wipe(Machine *machine);
void machine_stop_coordinator(Machine *machine);
void machine_stir(Machine *machine);
void machine_tick(Machine *machine);
Local machine_local(const Machine *machine);

/* people.c */
void operate(Task *task);
void make_trouble(void);

/* checker.c */
void broken(const Machine *machine, const char *format, ...) PRINTF(2, 3);
void check_request(const Machine *machine, Call call);
void check_landing(const Request *request);
void check_tick(void);
void check_end(void);
