/* A claim ties a process, on one boot of one machine, to a state and, once that is certain, to a lock's id.
 * A lock's own "user@host" proves nothing: host names repeat. */
#pragma once

#include "base/process.h"
#include "providers/state.h"

/* A machine with Launchpad has claimed its lock within this. */
#define CLAIMING_TIME (7 * SECOND)
#define KEPT_EVIDENCE "Launchpad keeps it until the state is recovered"

typedef enum {
    HOLDER_UNKNOWN,
    HOLDER_ALIVE,
    HOLDER_DEAD,
} Liveness;

typedef struct {
    Liveness is;
    char evidence[400];
    char claim[64];   /* the id of the claim on a lock, if there is one */
    char lock_id[64]; /* for a lease that does not show its id: the one to try */
    bool namesake;    /* another container has its host name now */
} Proof;

/* What the one who judges can find out. The functions may be NULL. */
typedef struct Witness {
    json_t *machine; /* this one */
    Liveness (*process)(const json_t *claim);
    /* Whether an engine that runs here, and began by `began`, may be working on the state. */
    bool (*other_engine)(const char *state, Millis began);
    /* Words the evidence if that boot of another instance of this fleet has ended. */
    bool (*boot_ended)(struct Witness *witness, const json_t *machine, Proof *proof);
    /* Fills `proof` for a container other than this one. It takes no longer than a look unless `may_wait`. */
    void (*container)(struct Witness *witness, const json_t *container, bool may_wait, Proof *proof);
    bool patient; /* it may wait for a container that is going */
    struct Platform *platform;
    void *context;
    json_t *answers; /* by boot or container: each costs a call or a listing of the fleet */
} Witness;

/* This machine, with the supervisor to ask about the others. */
Witness witness_here(void);
/* witness_platform.c. In a container, adds it to `machine`, and the platform as the one to ask. */
void witness_join_platform(Witness *witness);
void witness_clear(Witness *witness);
char *user_at_host(uid_t uid);

/* `group` is 0, or the process group in which any engine counts as the process. */
json_t *claim_new(const Witness *witness, const char *kind, uid_t uid, ProcessId process, pid_t group,
                  Millis at);
/* Whether that process could have made this lock. */
bool claim_fits(const json_t *claim, const StateLock *lock);
/* Whether a step's claim is for the engine of that run. */
bool claim_same_process(const json_t *run, const json_t *step);
Proof claim_judge(Witness *witness, const json_t *claim);
/* Whether whoever is mending the state, by the ledger, may still be at it. */
bool mender_at_work(Witness *witness, const json_t *ledger, Proof *proof);
/* The same for any recovering process but this one. */
bool other_at_work(Witness *witness, const json_t *mender, Proof *proof);
Proof lock_judge(Witness *witness, json_t *ledger, const StateLock *lock);
const char *liveness_name(Liveness liveness);
