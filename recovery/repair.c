/* The steps that need only the state's storage. The ledger learns of each one before it is taken. */
#include "recovery/recovery.h"

#include "base/hash.h"

#include <unistd.h>

#define OTHER_RECOVERY_WAIT MINUTE
#define TRIES 3

static bool yield_to_other(const Proof *proof, Error *error) {
    error_set(error, ERROR_UNAVAILABLE, "%s. Try again when it has finished", proof->evidence);
    error->cause = CAUSE_OTHER_RECOVERY;
    return false;
}

/* The last thing done also belongs in the fleet's history, as that event. */
static void note_event(Recovery *recovery, const char *event) {
    list_extend(&recovery->events,
                (char *[]){(char *)event, recovery->done.items[recovery->done.count - 1], NULL});
}

static bool is_free_to_recover(const json_t *ledger, void *context, Error *error) {
    Recovery *recovery = context;
    Proof proof;
    return !recovery_is_active(&recovery->liveness, ledger, &proof) ||
           (proof.is == HOLDER_UNKNOWN && recovery_is_named(recovery)) || yield_to_other(&proof, error);
}

json_t *recovery_self(const Recovery *recovery) {
    Claim self = claim_new(&recovery->liveness, "recover", getuid(), process_id(getpid()), wall_now());
    json_t *active = claim_to_json(&self);
    /* A merge would keep what an earlier recovery's machine has and this one lacks. */
    static const char *const optional[] = {"fleet", "instance", "install_id", "container"};
    for (size_t i = 0; i < COUNT(optional); i++)
        if (!json_at(json_at(active, "machine"), optional[i]))
            json_put_text(json_at(active, "machine"), optional[i], NULL);
    return active;
}

bool recovery_begin(Recovery *recovery, Error *error) {
    bool ok = ledger_merge_if(&recovery->state, json_pack("{so}", "mender", recovery_self(recovery)),
                              is_free_to_recover, recovery, error);
    recovery->active |= ok;
    return ok;
}

static bool is_ours(const json_t *ledger, void *context, Error *error) {
    return process_same(json_process(ledger, "mender.process"), process_id(getpid())) ||
           FAIL(error, ERROR_CONFLICT, "another recovery has begun");
}

void recovery_end(Recovery *recovery) {
    Error ignored;
    if (recovery->active &&
        ledger_merge_if(&recovery->state, json_pack("{sn}", "mender"), is_ours, NULL, &ignored))
        recovery->active = false;
}

bool recovery_back_up(Recovery *recovery, Error *error) {
    const Buf *body = &recovery->stored.body;
    if (!body->length)
        return true;
    char *place = state_back_up(&recovery->state, body, recovery->file.serial, error);
    if (place && !text_equal(place, recovery->backup))
        list_addf(&recovery->done, "backed the state up to %s", place);
    if (recovery->backup) /* the first is the one that undoes everything */
        free(place);
    else
        recovery->backup = place;
    return place != NULL;
}

/* Before the lock goes: it is the last sign that an apply died. */
static bool mark_claims(Recovery *recovery, Error *error) {
    const StateLock *lock = &recovery->lock;
    AUTO_FREE char *who = user_at_host(getuid());
    json_t *patch = json_object();
    for (Claim claim = {0}; claim_next(recovery->state.ledger, &claim);) {
        bool holder = text_equal(claim.id, recovery->holder.claim) || text_equal(claim.lock_id, lock->id);
        bool named = recovery_is_named(recovery) &&
                     claim_judge(&recovery->liveness, &claim).is == HOLDER_UNKNOWN &&
                     (holder || (!*recovery->holder.claim && !claim.lock_id && strchr(lock->who, '@') &&
                                 claim_fits(&claim, lock)));
        /* Its lock is this state's, so its work is too. */
        if (holder || named)
            claim_patch(
                patch, &(Claim){claim.id, .unlocked = ANSWER_YES, .seen_by = recovery->state.backend->account,
                                .lineage = !claim.lineage && claim.changes ? recovery->file.lineage : NULL,
                                .lock_id = lock->id, .declared_dead = named ? who : NULL});
    }
    return ledger_merge(&recovery->state, patch, error);
}

static bool push(Recovery *recovery, const json_t *rescue, const StateLock *ours, Error *error) {
    State *state = &recovery->state;
    AUTO_BUF Buf body = {0};
    recovery->read = false;
    if (!rescue_body(recovery, rescue, &body, error) || !recovery_read_state(recovery, error))
        return false;
    const Stored *stored = &recovery->stored;
    if (!text_equal(sha256(stored->body.data, stored->body.length).hex, json_text(rescue, "base")))
        return true; /* the next weighing says why not */
    if (!state->backend->can->write(state->backend, state->key, ours, body.data, stored->version, error))
        return FAIL_WITHIN(error, "cannot push the rescued state, so the lock is kept");
    recovery->changed = true;
    recovery->read = false;
    list_addf(&recovery->done, "pushed the rescued state %s, serial %lld. Its errored.tfstate can be deleted",
              json_text(rescue, "id"), (long long)json_int(rescue, "serial"));
    note_event(recovery, "state-pushed");
    return rescue_settle(recovery, rescue, false, error);
}

/* A journal or a state that cannot be read may hide anything, so it counts as open. `damage` says why. */
static bool weigh_claims(Recovery *recovery, Error *damage, Error *error) {
    *damage = (Error){0};
    if (recovery_weigh_claims(recovery, error))
        return true;
    if (error->kind != ERROR_REFUSED)
        return false;
    *damage = *error;
    const char *run = text_or(recovery->holder.claim, "unknown");
    json_array_append_new(recovery->findings, finding_new(run, run, "unchecked", "%s", error->text));
    return true;
}

/* An operator must be able to unlock a state that is damaged, if only to restore it. */
static bool prepare(Recovery *recovery, Error *error) {
    if (!recovery_read_state(recovery, error) &&
        !(recovery_is_named(recovery) && error->kind == ERROR_REFUSED))
        return false;
    return recovery_back_up(recovery, error) && mark_claims(recovery, error);
}

static bool take(Recovery *recovery, Error *error) {
    StateLock seen = recovery->lock;
    bool guessed = *recovery->holder.lock_id && !recovery_is_named(recovery);
    if (guessed)
        SET_TEXT(seen.id, "%s", recovery->holder.lock_id);
    if (kept_lock_take(recovery, &seen, error))
        return true;
    json_t *patch = json_object();
    /* The lease is someone else's, so that process had given its own lock back. */
    if (guessed && error->kind == ERROR_CONFLICT)
        claim_patch(patch, &(Claim){recovery->holder.claim, .lock_gone = true, .unlocked = ANSWER_NO});
    Error second;
    if (!ledger_merge(&recovery->state, patch, &second))
        *error = second;
    return FAIL_WITHIN(error, "cannot take the lock");
}

static bool release(Recovery *recovery, const StateLock *was, const char *why, Error *error) {
    if (!kept_lock_release(recovery, error))
        return false;
    recovery->released |= was->held;
    recovery->kept = false;
    if (was->held) {
        list_addf(&recovery->done, "released lock %s of %s: %s", text_or(was->id, "(anonymous)"),
                  text_or(was->who, "an unknown holder"), why);
        note_event(recovery, "lock-released");
    }
    if (recovery->torn)
        list_add(&recovery->done, "corrected the state's digest");
    recovery->torn = false;
    return true;
}

static bool weigh_again(Recovery *recovery, Error *damage, Error *error) {
    return recovery_weigh_rescues(recovery, error) && weigh_claims(recovery, damage, error);
}

/* The lock is never free in between: the dead one becomes a kept one, which goes once nothing is open. */
static bool take_over(Recovery *recovery, Error *damage, Error *error) {
    StateLock was = recovery->lock;
    bool kept = recovery_is_kept(recovery), named = recovery_is_named(recovery);
    bool due = kept_lock_is_due(recovery);
    Proof holder = recovery->holder;
    if (((was.held && !kept) || rescue_to_push(recovery)) &&
        (!prepare(recovery, error) || !weigh_again(recovery, damage, error)))
        return false;
    bool unreadable = named && *damage->text && !recovery->read;
    if (!take(recovery, error))
        return false;
    recovery->read &= was.held;
    const json_t *rescue = rescue_to_push(recovery);
    if ((rescue && !push(recovery, rescue, &recovery->lock, error)) || !weigh_again(recovery, damage, error))
        return false;
    bool keeps = recovery_count_open(recovery) && (was.held || due) &&
                 !(named && state_lock_is_kept(was.id)) && !unreadable &&
                 !recovery->state.backend->keeps_no_lock;
    if (!keeps)
        return release(recovery, &was,
                       named && (kept || holder.is != HOLDER_DEAD) ? "an operator named it"
                       : kept                                      ? "nothing is left to recover"
                                                                   : holder.evidence,
                       error);
    recovery->kept |= !kept;
    if (was.held && !kept)
        list_addf(&recovery->done, "took over lock %s of %s: %s", text_or(was.id, "(anonymous)"),
                  text_or(was.who, "an unknown holder"),
                  holder.is == HOLDER_DEAD ? holder.evidence : "an operator named it");
    if (!kept)
        list_addf(&recovery->done, "kept the state locked, as %s", recovery->lock.id);
    return true;
}

static bool has_work(Recovery *recovery) {
    if (!recovery->lock.held)
        return rescue_to_push(recovery) || recovery->torn || kept_lock_is_due(recovery);
    if (!recovery_is_kept(recovery))
        return recovery_may_take(recovery);
    return rescue_to_push(recovery) || recovery_is_named(recovery) || !recovery_count_open(recovery);
}

/* A damaged journal is no reason to leave a rescued state on this disk, so those come first. */
static bool look_for_work(Recovery *recovery, Error *damage, Error *error) {
    *damage = (Error){0};
    if (!recovery_look(recovery, error) || !recovery_weigh_rescues(recovery, error) ||
        !rescues_save(recovery, error))
        return false;
    /* A dead lock's claims are weighed as it is taken over. */
    return (recovery_may_take(recovery) && !recovery_is_kept(recovery)) ||
           weigh_claims(recovery, damage, error);
}

/* With no look: on an http backend that takes the lock, which the other may need at any moment. */
static bool await_other_recovery(Recovery *recovery, Millis end, Error *error) {
    Proof proof;
    for (; ledger_load(&recovery->state, error); sleep_for(200)) {
        if (!recovery_is_active(&recovery->liveness, recovery->state.ledger, &proof))
            return true;
        if (monotonic_now() >= end)
            return yield_to_other(&proof, error);
    }
    return false;
}

static bool repair_storage(Recovery *recovery, Error *damage, Error *error) {
    Millis end = monotonic_now() + (recovery->unattended ? 0 : OTHER_RECOVERY_WAIT);
    for (int conflicts = 0; look_for_work(recovery, damage, error);) {
        Proof proof;
        if (!recovery_is_named(recovery) &&
            recovery_is_active(&recovery->liveness, recovery->state.ledger, &proof)) {
            if (!await_other_recovery(recovery, end, error))
                return false;
            continue;
        }
        if (!has_work(recovery))
            return true;
        /* What was seen before we had the state to ourselves is looked at again. */
        bool takes = recovery->active;
        bool ok = takes ? take_over(recovery, damage, error) : recovery_begin(recovery, error);
        bool raced =
            !ok && (error->kind == ERROR_CONFLICT || (!recovery->active && error->kind == ERROR_UNAVAILABLE));
        if (ok ? takes && !rescue_to_push(recovery) : !raced)
            return ok;
        if (++conflicts > 2 * TRIES)
            return ok && FAIL(error, ERROR_UNAVAILABLE, "the state keeps changing. Run this again");
    }
    return false;
}

static bool close_claims(Recovery *recovery, Error *error) {
    State *state = &recovery->state;
    json_t *patch = json_object(), *facts = NULL;
    const char *id = NULL;
    json_object_foreach (recovery->over, id, facts) {
        Claim claim = claim_find(state->ledger, id);
        if (json_flag(facts, "holds") || !claim.id || rescue_to_push(recovery))
            continue;
        AUTO_JSON json_t *open = json_array(), *stored_early = json_object();
        bool unchecked = false, harmful = false;
        JSON_EACH (finding, recovery->findings) {
            if (!text_equal(json_text(finding, "run"), id))
                continue;
            json_array_append(open, json_at(finding, "address"));
            unchecked |= finding_is(finding, "unchecked") || finding_is(finding, "other-state");
            harmful |= finding_is_open(finding);
            json_object_set(stored_early, json_text(finding, "address"), json_at(finding, "stored_early"));
        }
        JSON_EACH (repeat, recovery->repeats)
            if (text_equal(json_text(repeat, "run"), id))
                json_array_append(open, json_at(repeat, "address"));
        if (!json_array_size(open)) {
            patch_remove(patch, "claims", id);
            continue;
        }
        /* What the state holds today is settled, whatever later applies do to it. */
        Claim change = {id, .lock_gone = true,
                        .stored_early = json_object_size(stored_early) ? stored_early : NULL};
        kept_lock_note(recovery, &claim, harmful, &change);
        if (!unchecked && claim.journal) {
            change.open = open;
            change.weighed_events = json_at(facts, "events");
        }
        if (text_equal(recovery->release, id) && !claim.declared_dead)
            change.declared_dead = "an operator";
        claim_patch(patch, &change);
    }
    Proof proof;
    if (!recovery->active && !recovery_is_active(&recovery->liveness, state->ledger, &proof) &&
        json_at(state->ledger, "mender")) {
        json_decref(patch); /* one that was cut short: taking its place is the safe way to remove it */
        return recovery_begin(recovery, error) && close_claims(recovery, error);
    }
    if (!ledger_merge(state, patch, error))
        return false;
    json_object_foreach (recovery->over, id, facts)
        if (!ledger_entry(state, "claims", id))
            journal_remove(state, id, (size_t)json_int(facts, "segments"));
    return true;
}

bool recovery_repair(Recovery *recovery, Error *error) {
    Error damage;
    if (!repair_storage(recovery, &damage, error))
        return false;
    if (*damage.text)
        *error = damage;
    return !*damage.text && close_claims(recovery, error);
}

bool recovery_take_turn(Recovery *recovery, Error *error) {
    if (recovery->active)
        return true;
    for (Millis end = monotonic_now() + OTHER_RECOVERY_WAIT; !recovery_begin(recovery, error);)
        if (error->kind != ERROR_UNAVAILABLE || monotonic_now() >= end ||
            !await_other_recovery(recovery, end, error))
            return false;
    return recovery_repair(recovery, error);
}

bool recovery_conclude(Recovery *recovery, Error *error) {
    StateLock was = recovery->lock;
    bool frees = recovery_is_kept(recovery) && !recovery_count_open(recovery);
    bool retells = recovery_is_kept(recovery) && !recovery->state.backend->looks_by_locking &&
                   !text_equal(was.info, kept_lock_new(recovery, was.id).info);
    return (!(frees || retells) || kept_lock_take(recovery, &was, error)) &&
           (!frees || release(recovery, &was, "nothing is left to recover", error)) &&
           close_claims(recovery, error);
}
