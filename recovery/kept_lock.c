/* While a state lacks something, its lock is kept: a plain `terraform apply` would create it again. */
#include "recovery/recovery.h"

#include "base/encoding.h"

#include <unistd.h>

#define NAMED_LIMIT 3

/* Terraform refuses to create what exists, with no help from us. */
bool finding_is_open(const json_t *finding) {
    return !finding_is(finding, "exists");
}

size_t recovery_count_open(const Recovery *recovery) {
    size_t count = 0;
    JSON_EACH (finding, recovery->findings)
        count += finding_is_open(finding);
    return count;
}

bool recovery_is_kept(const Recovery *recovery) {
    return recovery->lock.held && state_lock_is_kept(recovery->lock.id) && recovery->holder.is == HOLDER_DEAD;
}

StateLock kept_lock_new(const Recovery *recovery, const char *after) {
    AUTO_FREE char *random = random_hex(16);
    StateLock lock = state_lock_kept(text_or(after, random));
    AUTO_BUF Buf names = {0};
    size_t count = 0;
    JSON_EACH (finding, recovery->findings)
        if (finding_is_open(finding) && count++ < NAMED_LIMIT)
            buf_printf(
                &names, "%s%s%.100s", names.length ? ", " : "",
                text_equal(json_text(finding, "run"), json_text(finding, "address"))
                    ? (finding_is(finding, "rescued-state") ? "the rescued state " : "the work of run ")
                    : "",
                json_text(finding, "address"));
    if (count > NAMED_LIMIT)
        buf_printf(&names, " and %zu more", count - NAMED_LIMIT);
    AUTO_FREE char *who = user_at_host(getuid());
    bool only_here = !recovery->state.beside && !recovery->state.shared;
    if (count)
        SET_TEXT(lock.info,
                 "Launchpad keeps this lock because an apply died and the state may lack %s. Applying now "
                 "could create duplicates. Do not force-unlock. Run%s%s: launchpadctl recover",
                 text_defuse(names.data), only_here ? " as " : "", only_here ? who : "");
    if (text_equal(lock.id, recovery->lock.id))
        lock.created = recovery->lock.created;
    return lock;
}

/* A kept lock that is gone though nobody lent it was freed by a person, and their word stands. */
bool kept_lock_is_due(Recovery *recovery) {
    if (recovery->lock.held || !recovery->looked || recovery->state.backend->keeps_no_lock)
        return false;
    JSON_EACH (finding, recovery->findings) {
        Claim claim = claim_find(recovery->state.ledger, json_text(finding, "run"));
        Proof proof;
        if (finding_is_open(finding) && claim.keeps_lock &&
            (claim.lent_to ? !other_recovery_is_active(&recovery->liveness, claim.lent_to, &proof)
                           : !claim.kept))
            return true;
    }
    return false;
}

static json_t *mark_open_claims(const Recovery *recovery, Claim *change) {
    json_t *patch = json_object();
    JSON_EACH (finding, recovery->findings)
        if (finding_is_open(finding) &&
            (change->id = claim_find(recovery->state.ledger, json_text(finding, "run")).id))
            claim_patch(patch, change);
    return patch;
}

bool kept_lock_take(Recovery *recovery, const StateLock *seen, Error *error) {
    StateBackend *backend = recovery->state.backend;
    StateLock ours = kept_lock_new(recovery, seen->held ? seen->id : NULL);
    /* Out of the sight of a release that would close them by its own rules. */
    json_t *patch = mark_open_claims(recovery, &(Claim){.keeps_lock = true});
    if (!ledger_entry(&recovery->state, "kept_locks", ours.id))
        json_put_time(patch_entry(patch, "kept_locks", ours.id), "at", wall_now());
    if (!ledger_merge(&recovery->state, patch, error) ||
        !backend->can->take(backend, recovery->state.key, seen, &ours, error))
        return false;
    SET_TEXT(ours.state, "%s", recovery->state.name);
    recovery->lock = ours;
    recovery->holder = (Proof){HOLDER_DEAD, KEPT_EVIDENCE};
    return true;
}

bool kept_lock_release(Recovery *recovery, Error *error) {
    StateBackend *backend = recovery->state.backend;
    if (!backend->can->release(backend, recovery->state.key, &recovery->lock, error))
        return false;
    state_lock_begin(backend, recovery->state.key, &recovery->lock);
    recovery->holder = (Proof){0};
    return true;
}

bool kept_lock_lend(Recovery *recovery, Error *error) {
    StateLock seen = recovery->lock;
    AUTO_JSON json_t *self = recovery_self(recovery);
    return !recovery_is_kept(recovery) ||
           (ledger_merge(&recovery->state, mark_open_claims(recovery, &(Claim){.lent_to = self}), error) &&
            kept_lock_take(recovery, &seen, error) && kept_lock_release(recovery, error));
}

bool kept_lock_take_back(Recovery *recovery, Error *error) {
    StateLock none = recovery->lock;
    return kept_lock_take(recovery, &none, error) ||
           FAIL_WITHIN(error, "cannot lock the state again. Run 'launchpadctl recover' before any apply");
}

void kept_lock_note(Recovery *recovery, const Claim *claim, bool open, Claim *change) {
    bool kept = open && recovery_is_kept(recovery);
    if (recovery->looked && (kept || claim->kept))
        change->kept = answer_of(kept);
    change->harmless = answer_of(!open);
    if (kept || !open)
        change->lent_to = json_null();
}
