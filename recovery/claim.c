/* Proof of death. No verdict here compares two machines' clocks. */
#include "recovery/claim.h"

#include <unistd.h>

/* Terraform stamps its lock within this of its start. */
#define LOCKING_TIME (20 * SECOND)
/* Every step of a mend is conditional, so this only keeps two from getting in each other's way. */
#define MENDING_TIME (10 * MINUTE)
#define ANSWER_LASTS (10 * SECOND)

const char *liveness_name(Liveness liveness) {
    return (const char *const[]){"unknown", "alive", "dead"}[liveness];
}

json_t *claim_new(const Witness *witness, const char *kind, uid_t uid, ProcessId process, pid_t group,
                  Millis at) {
    json_t *claim =
        json_pack("{ss so si}", "kind", kind, "machine", json_deep_copy(witness->machine), "group", group);
    AUTO_FREE char *who = user_at_host(uid);
    json_put_text(claim, "who", who);
    json_put_process(claim, "process", process);
    json_put_time(claim, "at", at);
    return claim;
}

bool claim_fits(const json_t *claim, const StateLock *lock) {
    /* GitLab puts its own user name and time in their place. */
    return *lock->id && !state_lock_is_launchpads(lock->id) &&
           (!strchr(lock->who, '@') ||
            (text_equal(lock->who, json_text(claim, "who")) && lock->created >= json_time(claim, "at") - 20));
}

bool claim_same_process(const json_t *run, const json_t *step) {
    return text_equal(json_text(run, "machine.boot_id"), json_text(step, "machine.boot_id")) &&
           json_int(run, "group") > 0 && json_int(run, "group") == json_int(step, "member_of");
}

static bool same(const Witness *witness, const json_t *claim, const char *field) {
    return text_equal(json_text(witness->machine, field), json_text(json_at(claim, "machine"), field));
}

/* A node's containers share its boot, and it gives the number of a dead one's pid space to the next. */
static bool is_here(const Witness *witness, const json_t *claim) {
    const char *container = json_text(claim, "machine.container.id");
    return same(witness, claim, "boot_id") && same(witness, claim, "pid_space") &&
           (!container || same(witness, claim, "container.id"));
}

static Proof verdict(Liveness is, const char *format, ...) PRINTF(2, 3);
static Proof verdict(Liveness is, const char *format, ...) {
    Proof proof = {is};
    va_list args;
    va_start(args, format);
    text_vset(proof.evidence, sizeof(proof.evidence), format, args);
    va_end(args);
    text_defuse(proof.evidence);
    return proof;
}

/* The evidence that it has ended, or NULL. */
static const char *ask_about_boot(Witness *witness, const json_t *machine) {
    witness->answers = witness->answers ? witness->answers : json_object();
    json_t *answer = json_child(witness->answers, json_text(machine, "boot_id"));
    Proof proof = {0};
    if (witness->boot_ended && !json_at(answer, "evidence") &&
        monotonic_now() >= json_int(answer, "ask_at")) {
        json_put_text(answer, "evidence",
                      witness->boot_ended(witness, machine, &proof) ? proof.evidence : NULL);
        json_put_int(answer, "ask_at", monotonic_now() + ANSWER_LASTS);
    }
    return json_text(answer, "evidence");
}

Proof claim_judge(Witness *witness, const json_t *claim) {
    const char *host = text_or(json_text(claim, "machine.host"), "?"),
               *instance = json_text(claim, "machine.instance");
    int pid = json_process(claim, "process").pid;
    if (is_here(witness, claim)) {
        Liveness is = witness->process(claim);
        return verdict(is, "process %d on this machine %s", pid,
                       is == HOLDER_DEAD ? "has ended" : "is still running");
    }
    if (json_text(claim, "declared_dead"))
        return verdict(HOLDER_DEAD, "%s declared it dead", json_text(claim, "declared_dead"));
    if (json_at(claim, "ended_at"))
        return verdict(HOLDER_DEAD, "process %d on %s was seen to end", pid, host);
    Proof proof = verdict(HOLDER_UNKNOWN, "nothing shows that process %d on %s has ended", pid, host);
    if (witness->container && json_at(claim, "machine.container"))
        witness->container(witness, json_at(claim, "machine.container"), !json_flag(claim, "lock_gone"),
                           &proof);
    if (!same(witness, claim, "fleet") || !instance || !json_text(claim, "machine.boot_id") ||
        same(witness, claim, "boot_id"))
        return proof;
    if (same(witness, claim, "instance"))
        return verdict(HOLDER_DEAD, "this instance has %s since",
                       same(witness, claim, "install_id") ? "restarted" : "been reimaged");
    const char *evidence = ask_about_boot(witness, json_at(claim, "machine"));
    return evidence ? verdict(HOLDER_DEAD, "%s", evidence) : proof;
}

bool mender_at_work(Witness *witness, const json_t *ledger, Proof *proof) {
    return other_at_work(witness, json_at(ledger, "mender"), proof);
}

bool other_at_work(Witness *witness, const json_t *mender, Proof *proof) {
    if (!mender || (same(witness, mender, "boot_id") &&
                    (!json_at(mender, "machine.container") || is_here(witness, mender)) &&
                    process_same(json_process(mender, "process"), process_id(getpid()))))
        return false;
    *proof = claim_judge(witness, mender);
    bool recent = llabs(wall_now() - json_time(mender, "at")) < MENDING_TIME;
    *proof = verdict(proof->is, "%s is recovering this state", text_or(json_text(mender, "who"), "someone"));
    return proof->is == HOLDER_ALIVE || (proof->is == HOLDER_UNKNOWN && recent);
}

/* For a process that was killed before its lock was seen. Only its own machine can rule out the others there,
 * unless they have all died with their container. */
static bool took_it_unseen(Witness *witness, const json_t *claim, const StateLock *lock) {
    Millis end = json_time(claim, "at") + LOCKING_TIME;
    end = json_at(claim, "ended_at") ? MIN(end, json_time(claim, "ended_at")) : end;
    /* One whose request was stored, and whose reply was lost, gives up on its own lock. So does one that a
     * namesake has beaten to it, which is likely enough where host names are not a fleet's own. */
    bool gave_up = json_flag(claim, "lock_failed") && json_at(claim, "machine.instance") &&
                   is_here(witness, claim) && wall_now() - json_time(claim, "ended_at") >= CLAIMING_TIME;
    bool unlocked = json_flag(claim, "orderly") && !gave_up;
    if (json_at(claim, "lock_id") || unlocked || json_flag(claim, "lockless") ||
        json_flag(claim, "lock_gone") || !strchr(lock->who, '@') || !claim_fits(claim, lock) ||
        lock->created > end)
        return false;
    if (is_here(witness, claim))
        return !json_flag(claim, "waits") && !witness->other_engine(lock->state, lock->created);
    Proof proof = {0};
    if (witness->container && json_at(claim, "machine.container"))
        witness->container(witness, json_at(claim, "machine.container"), true, &proof);
    return proof.is == HOLDER_DEAD && !proof.namesake &&
           !(same(witness, claim, "host") && witness->other_engine(lock->state, lock->created));
}

/* A namesake's run may be the holder, and be about to say so. */
static bool has_rival(Witness *witness, json_t *claims, const StateLock *lock) {
    const char *id = NULL;
    json_t *claim = NULL;
    json_object_foreach (claims, id, claim)
        if (!json_at(claim, "lock_id") && !json_flag(claim, "lockless") && !is_here(witness, claim) &&
            claim_fits(claim, lock) && lock->created <= json_time(claim, "at") + LOCKING_TIME &&
            claim_judge(witness, claim).is != HOLDER_DEAD)
            return true;
    return false;
}

Proof lock_judge(Witness *witness, json_t *ledger, const StateLock *lock) {
    Proof result =
        verdict(HOLDER_UNKNOWN, "%s",
                *lock->id ? "no claim ties it to a process" : "the lock does not say who holds it");
    /* An http state's ledger may be on one machine alone, and any other would find nothing open. */
    if (state_lock_is_kept(lock->id))
        return json_object_get(json_at(ledger, "kept_locks"), lock->id)
                   ? verdict(HOLDER_DEAD, KEPT_EVIDENCE)
                   : verdict(HOLDER_UNKNOWN,
                             "Launchpad keeps it, but the record of what is open is not here. Run "
                             "'launchpadctl recover' as the user and on the machine of the apply that died");
    if (state_lock_is_takeover(lock->id))
        return mender_at_work(witness, ledger, &result)
                   ? result
                   : verdict(HOLDER_DEAD, "a recovery was cut short while it held the lock");
    const char *id = NULL;
    json_t *claim = NULL, *claims = json_at(ledger, "claims");
    bool claimed = false;
    /* Every claim on it must be dead. */
    json_object_foreach (claims, id, claim) {
        if (!text_equal(json_text(claim, "lock_id"), lock->id) || (claimed && result.is != HOLDER_DEAD))
            continue;
        claimed = true;
        result = claim_judge(witness, claim);
        SET_TEXT(result.claim, "%s", id);
    }
    json_object_foreach (claims, id, claim) {
        /* Terraform clears the description before it frees the lease, and only the lease's own id can move
         * it. */
        bool unlocking = !*lock->id && text_after(lock->state, "azurerm:") && json_text(claim, "lock_id") &&
                         !json_flag(claim, "lock_gone");
        if (claimed ||
            !(unlocking || (took_it_unseen(witness, claim, lock) && !has_rival(witness, claims, lock))))
            continue;
        Proof proof = claim_judge(witness, claim);
        if (proof.is != HOLDER_DEAD)
            continue;
        SET_TEXT(proof.claim, "%s", id);
        SET_TEXT(proof.lock_id, "%s", unlocking ? json_text(claim, "lock_id") : "");
        return proof;
    }
    return result;
}
