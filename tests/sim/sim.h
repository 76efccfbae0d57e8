/* A fleet in one process, on a clock of its own. The supervisor, the coordinator, recovery and the operator's
 * commands are the shipping code. What lies under them is replaced when this is linked: a function of ours by
 * a second definition, which wins, and one of a library's by --wrap. See meson.build. */
#pragma once

#include "recovery/recovery.h"
#include "supervisor/supervisor.h"

#include <setjmp.h>
#include <ucontext.h>

#define RUNNERS 2
#define MODEL_LIMIT 64
#define FLEET_ID "/subscriptions/s/resourcegroups/g/providers/microsoft.compute/virtualmachinescalesets/f"
#define STATE_KEY "fleet.tfstate"

/* Declares the stand-in for a library's function, and the way to the real one. */
#define WRAP(name)                                                                                           \
    __typeof__(name) fake_##name __asm__("__wrap_" #name);                                                   \
    __typeof__(name) real_##name __asm__("__real_" #name)

/* Each case in which the checker lets a broken promise pass. excuse_names describes them. */
typedef enum {
    EXCUSE_NONE,
    EXCUSE_FORCE,
    EXCUSE_MUTE_SPARE,
    EXCUSE_DISK_REPLACED,
    EXCUSE_STOPPED_AND_UNPROTECTED,
    EXCUSE_EVICTION,
    EXCUSE_MEDDLING,
    EXCUSE_FROZEN_SIZER,
    EXCUSE_TWO_NEWCOMERS,
    EXCUSE_RESUMED,
    EXCUSE_NAMESAKE,
    EXCUSE_AFTER_NAMESAKE,
    EXCUSE_REQUEST_OUT,
    EXCUSE_LOST_MARKER,
    EXCUSE_FROZEN_COORDINATOR,
    EXCUSE_MACHINE_UNWELL,
    EXCUSE_CANNOT_START,
    EXCUSE_RESIZED,
    EXCUSE_PIN_UNSEEN,
    EXCUSE_GROUP_UNSEEN,
    EXCUSE_MODEL_UNSEEN,
    EXCUSE_COUNT,
} Excuse;

extern const char *const excuse_names[EXCUSE_COUNT];

typedef struct Machine Machine;
typedef struct Task Task;
typedef struct Apply Apply;

typedef struct {
    FleetServices services;
    Fleet fleet;
    Store store;
    StateBackend states, *state_list;
} Connection;

/* A thread. It gives way at each call to the world, so any two calls can interleave. */
struct Task {
    const char *name;
    Machine *machine; /* NULL outside the fleet */
    Task *process;    /* its first thread */
    Task *next;       /* on that machine */
    ProcessId id;
    pid_t group;
    void (*body)(Task *task);
    void (*ended)(Task *task); /* however it did, unless with its machine */
    void *data;
    bool ours; /* Launchpad's, so its allocations can fail */
    bool dead, killed, begun;
    const void *awaits;
    unsigned alarm, stirs, hasty;
    size_t point; /* the number of its latest call */
    Millis paused_until, step_began, died_at;
    Millis looked_at; /* at an instance, in this round of its work */
    json_t *loan;     /* shorthand.c */
    size_t lent;
    Connection *connection;
    Apply *apply;
    jmp_buf place;
    ucontext_t *context;
    void *stack;
};

typedef enum {
    MODEL_GOOD,
    MODEL_NO_RUNNERS,
    MODEL_BROKEN, /* its script fails before Launchpad is installed */
    MODEL_UNHEALTHY,
    MODEL_SCRIPT_FAILS, /* after Launchpad is installed, and before the runners are */
    MODEL_OTHER_GROUP,  /* its runners register elsewhere */
} ModelKind;

typedef struct {
    char *path, *text; /* `text` is NULL once it is removed */
    size_t length;
    Millis written_at;
} File;

typedef struct {
    int number, model;
    bool installed;
    bool removed;  /* Launchpad has been */
    bool reported; /* its supervisor has */
    bool marked;   /* for a request, at any time */
    bool plain;    /* its Launchpad knows no batches, as an older release does not */
    File *files;
    size_t file_count;
    Millis full_until, sick_until;
    Apply *runs;
} Disk;

typedef struct {
    bool up, parked, busy;
    Millis listens_at;
    Millis length; /* of its next job, or 0 for any */
} Slot;

struct Machine {
    Instance cloud;
    int model, boot;
    bool exists, installing, booting;
    bool unallocated, wiped_twice;
    Disk disk;
    Millis skew;
    bool takes_jobs;
    Slot runners[RUNNERS];
    Task *tasks, *supervisor, *coordinator, *releaser, *locks, *leaver, *sizer;
    bool coordinator_wanted, release_failed, look_failed;
    unsigned stirs;
    Supervisor *daemon;
    Millis down_until, blind_until; /* Launchpad cannot start; systemd does not answer */
    Eviction eviction;
    Millis evicted_at;
    Millis listed_until; /* the event that restarted it */
    bool awaits_successor;
    bool owed_successor;      /* also after a forced reimage, in a fleet that needs a refill */
    size_t earlier_instances; /* the machines that there were when the step that sent its request began */
    int operations;

    /* The checker's. */
    Millis pinned_at;               /* by the operator, who wants this disk kept */
    bool force_asked, force_landed; /* until it serves on a good disk */
    bool lost_marker;               /* with its disk, so only the record tells that a request is out */
    size_t first_twin;      /* of a successor that came beside other new machines: the first one's number */
    bool claims_protection; /* on the disk, or in memory if the disk refused */
    bool taken_out;         /* by Launchpad, and not serving again yet */
    bool unproven; /* by Launchpad, onto a disk that no health command has passed, and no operator has let go
                    */
    bool in_doubt; /* its marker says that a request may be out */
    bool settled;  /* its marker says that one has ended */
    bool asked;    /* a request may have been prepared, and the coordinator has not reopened since */
    bool retries;  /* on a newer model, after it failed on this disk */
    Millis halted_at; /* its failed health gate, until it or an operator has lifted that */
    Millis closed_since, closed_even_if_excused_since, reported_at, stumbled_at, booted_at;
};

/* One Terraform, with what surrounds it. */
struct Apply {
    Machine *machine; /* NULL on a laptop */
    Task *engine, *run, *recorder;
    Apply *next;
    char id[48], lock_id[64], who[64];
    json_t *facts; /* only a run has them */
    RunState state;
    bool plain; /* in an ordinary step */
    bool changes_model, destroys_fleet, has_provider, has_locked;
    ModelKind model;
    int code;  /* -1 until it ends */
    bool told; /* the recorder has been */
    bool loses_storage;

    Buf output;
};

typedef struct Request {
    Call call;
    Machine *machine;
    int disk; /* the one that asked */
    bool landed, fails, script_failed, superseded;
    bool blind;  /* for a spare that was stopped, or had never reported */
    bool forced; /* by an operator */
    bool keeps_disk;
    OperationState state;
} Request;

typedef enum {
    FAULT_NONE,
    FAULT_REFUSED,
    FAULT_REPLY_LOST,
    FAULT_KILLED,
    FAULT_KILLED_AFTER,
    FAULT_WIPED,
    FAULT_WIPED_AFTER,
    FAULT_NO_MEMORY,
} Fault;

typedef enum {
    SERVICE_CLOUD,
    SERVICE_STORE,
    SERVICE_STATE,
    SERVICE_COUNT,
} Service;

/* What a seed is about. Each leaves most things out, so that the rest can go deep. */
typedef struct {
    size_t size;
    Millis warm_up, storm, job_gap, job_length, operation, boot;
    unsigned fault_rate; /* in a thousand calls */
    bool applies, evictions, windows, meddling, bad_models, skew, throttling;
    bool replaces, needs_refill; /* as Fleet has them */
    bool batches, has_plain_disk;
    bool sick_disks; /* once the model is proved, a new disk may fail its health command for a while */
    bool upgrades_share_budget; /* with every write to the set. Microsoft's table does not say. */
    size_t zones, fault_domains;
    size_t quota;            /* the most instances that the cloud gives, or 0 */
    bool quota_is_mute;      /* it takes the size, and adds what it can */
    bool version_is_size;    /* as on AWS, so an earlier version can come back */
    bool lists_failures;     /* and lists the rest as failed */
    Millis operation_spread; /* by how much one may be shorter or longer */
    Millis read_time;        /* of all presences, beyond the usual */
    bool upgrade_wipes, delete_lowers_capacity, no_quota, leases;
    void (*script)(Task *task); /* in the place of the operator's whims */
    bool github_fails;
    /* Scripts that run again, errors that come back, cancelled requests, events that stay listed, runners in
     * other groups and instances that someone protects. The seeds without these replay as they always have.
     */
    bool harsh, script_fails_on_used_disk, pins;
    bool counts_points;
    Fault fault; /* strikes once, at that point */
    size_t point;
} Scenario;

typedef struct {
    json_t *document;
    bool constant;
    Record *record; /* as it was first read, if it is one */
} Shorthand;

typedef struct {
    char name[64];
    uint64_t random, digest;
    bool verbose, failed, settled, resuming;
    Millis now, began_at, calm_at;
    Scenario scenario;
    Config config, plain_config;
    Task *current;
    int own_allocations; /* while it is up, the simulation's own memory is being taken */
    pid_t pids;
    size_t calls, allocations;
    Shorthand *texts;
    size_t text_count;
    Millis down_until[SERVICE_COUNT], down_since[SERVICE_COUNT];

    Machine **machines;
    size_t machine_count, size, capacity;
    ModelKind models[MODEL_LIMIT];
    int model, etag, disks, boots, resources;
    Millis automatic_until, model_changed_at;
    bool proved[MODEL_LIMIT]; /* an instance has come back healthy on it */
    size_t largest_capacity;
    bool has_strangers; /* instances that are neither its first, nor spares, nor successors */
    Request **requests;
    size_t request_count, requests_out;
    int64_t queued; /* jobs, as GitHub tells */
    bool excused[EXCUSE_COUNT];
    bool group_unseen;    /* a turn began while no runner of the fleet had been seen */
    bool moves_need_word; /* no runners have been in the other group before, and no operator has resumed */
    bool resized;         /* by someone else, so a spare may have come to count */
} World;

extern World world;
extern size_t *rows_reached;

#define EACH_MACHINE(each)                                                                                   \
    for (Machine **at_ = world.machines, **end_ = at_ + world.machine_count, *(each); at_ < end_; at_++)     \
        if (((each) = *at_)->exists)

/* scheduler.c */
typedef void Event(void *subject);
unsigned below(Millis limit);
static inline bool one_in(unsigned count) {
    return below(count) == 0;
}
static inline bool is_stormy(void) {
    return world.now < world.calm_at;
}
void tell(const Machine *machine, const char *format, ...) PRINTF(2, 3);
/* With a machine, it is forgotten when that loses power. */
void after(Millis delay, const Machine *machine, Event *event, void *subject);
Task *task_start(Machine *machine, const char *name, void (*body)(Task *task), void *data);
void task_sleep(Millis duration);
/* True if task_signal ended the wait. */
bool task_await(const void *condition, Millis timeout);
void task_signal(const Machine *machine, const void *condition);
void task_wake(Task *task);
/* With all its threads. The caller may be among them, and goes on until task_check. */
void task_kill(Task *task);
void task_check(void);
void scheduler_run(Millis until);
void scheduler_reset(void);
static inline bool is_alive(const Task *task) {
    return task && !task->dead;
}
static inline Machine *here(void) {
    return world.current->machine;
}

/* heap.c. A killed process frees nothing, so each seed has a heap that is dropped whole. */
void heap_reset(void);
void *own_zeroed(size_t size);
char *own_copy(const char *text);
#define OWN_APPEND(array, count) ((array) = own_grow((array), (count), sizeof(*(array))), &(array)[(count)++])
void *own_grow(void *array, size_t count, size_t size);

/* shorthand.c */
/* For a text that the store no longer holds, or has refused. */
void shorthand_retire(const char *text);

/* faults.c. A call to the outside takes time, and can fail on its way there or back. */
bool call_out(Service service, Error *error);
bool call_back(Error *error);
/* One that stays on the machine. */
bool call_local(Error *error);
void call_local_done(void);
void make_trouble(void *unused);

/* disk.c */
File *disk_find(const Machine *machine, const char *path);
void disk_put(Machine *machine, const char *path, const char *text);
void disk_remove(Machine *machine, const char *prefix);

/* documents.c */
void documents_connect(Connection *connection);
Store *ledger_store_open(StateBackend *backend, const char *key);
bool documents_have(const char *prefix, const char *body);
void documents_reset(void);

/* state.c */
void state_connect(Connection *connection);
void state_reset(void);
/* As Terraform uses the storage. */
bool terraform_lock(Apply *apply);
bool terraform_unlock(Apply *apply);
bool terraform_read(char **text);
bool terraform_write(const Apply *apply, const char *text);
const StateLock *state_lock(void);
const Task *state_holder(void);
Millis state_locked_at(void);
const char *state_text(void);

/* cloud.c */
void cloud_connect(Connection *connection);
Machine *cloud_add(void);
/* Adds instances, up to the size and the quota. */
void cloud_fill(void);
void cloud_delete(Machine *machine);
void cloud_change_model(ModelKind kind);
ModelKind cloud_bad_model(void);
bool cloud_has_failed_script(void);
void cloud_give_notice(Machine *machine);

/* budget.c */
typedef enum {
    BUDGET_SET,
    BUDGET_LIST,
    BUDGET_INSTANCE,
    BUDGET_WRITE,
    BUDGET_POLL,
    BUDGET_ALL_READS,
    BUDGET_ALL_WRITES,
    BUDGET_COUNT,
} Budget;
/* `machine` is NULL for a budget of the fleet's. */
bool budget_spend(Budget budget, const Machine *machine, Error *error);
void budget_reset(void);
/* Returns whether the calls stayed within half of each budget. */
bool budget_report(json_t *report);

/* machine.c */
FleetServices *services_here(void);
const Config *config_of(const Machine *machine);
void machine_boot(void *machine);
void machine_power_off(Machine *machine, Millis boots_in);
void machine_wipe(Machine *machine);
/* Whoever watches the machine has something new to see. */
void machine_stir(Machine *machine);

/* units.c */
void units_start(Machine *machine);
void units_leave(Machine *machine);

/* runners.c */
void runner_start(Machine *machine, size_t index);
void runners_start(Machine *machine);
size_t runners_installed(const Machine *machine);
size_t runners_listening(const Machine *machine);
size_t runners_busy(const Machine *machine);
bool runners_closed(const Machine *machine);
void job_start(Machine *machine, Slot *slot, Apply *apply);

/* terraform.c */
Apply *apply_new(Machine *machine, bool changes_model);
void apply_start_engine(Apply *apply);

/* run_process.c */
/* The body of a job that applies: through `launchpadctl apply`, or in an ordinary step. */
void apply_job(Task *task);

/* people.c */
void operate(Task *task);
void ask(const char *op, const char *flag);

/* scenario.c */
void scenario_draw(void);
void scenario_add_capacity(void);
void scenario_add_harshness(void);
void scenario_add_batches(void);
void scenario_rollout(void);
void scenario_recovery(void);
void scenario_budget(size_t size);
void roll_unattended(Task *task);

/* speed.c */
void scenario_speed(size_t size, uint64_t jobs, Millis operation, Millis spread);
void speed_report(json_t *report);

/* day.c */
void scenario_day(size_t size, const char *metric);
void day_report(json_t *report);

/* checker.c */
void broken(const Machine *machine, const char *format, ...) PRINTF(2, 3);
bool excused(Excuse excuse, bool applies);
void check_marker(Machine *machine, const char *text);
void check_notice(const Machine *machine, const char *text);
void check_closing(const Machine *machine);
void check_request(const Request *request);
void check_claim(Machine *machine);
void check_growth(void);
void check_pin(Machine *machine, const char *act);
void check_landing(const Request *request);
void check_takeover(const Task *holder, const StateLock *lock);
void check_state_write(const char *before, const char *text, bool locked);
void check_discard(const char *text);
void check_intake(void *unused);
void check_end(void);

/* checker_batch.c */
/* Whether more than one instance may be out of service. */
bool batches_are_allowed(void);
void check_batch_size(const Machine *machine, const char *act);
void check_batch_request(const Request *request);
