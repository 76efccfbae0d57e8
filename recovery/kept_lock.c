/* While a state lacks something, its lock is kept: a plain `terraform apply` would create that thing again.
 */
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
        const json_t *claim = ledger_entry(&recovery->state, "claims", json_text(finding, "run"));
        const json_t *lent = json_at(claim, "lent_to");
        Proof proof;
        if (finding_is_open(finding) && json_flag(claim, "keeps_lock") &&
            (lent ? !other_at_work(&recovery->witness, lent, &proof) : !json_at(claim, "kept")))
            return true;
    }
    return false;
}

/* Takes `value`. */
static json_t *mark_open_claims(const Recovery *recovery, const char *key, json_t *value) {
    json_t *patch = json_object();
    JSON_EACH (finding, recovery->findings)
        if (finding_is_open(finding) && ledger_entry(&recovery->state, "claims", json_text(finding, "run")))
            json_object_set(patch_entry(patch, "claims", json_text(finding, "run")), key, value);
    json_decref(value);
    return patch;
}

bool kept_lock_take(Recovery *recovery, const StateLock *seen, Error *error) {
    StateBackend *backend = recovery->state.backend;
    StateLock ours = kept_lock_new(recovery, seen->held ? seen->id : NULL);
    /* Out of the sight of a release that would close them by its own rules. */
    json_t *patch = mark_open_claims(recovery, "keeps_lock", json_true());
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
    return !recovery_is_kept(recovery) ||
           (ledger_merge(&recovery->state, mark_open_claims(recovery, "lent_to", recovery_self(recovery)),
                         error) &&
            kept_lock_take(recovery, &seen, error) && kept_lock_release(recovery, error));
}

bool kept_lock_take_back(Recovery *recovery, Error *error) {
    StateLock none = recovery->lock;
    return kept_lock_take(recovery, &none, error) ||
           FAIL_WITHIN(error, "cannot lock the state again. Run 'launchpadctl recover' before any apply");
}

void kept_lock_note(Recovery *recovery, const json_t *claim, bool open, json_t *entry) {
    bool kept = open && recovery_is_kept(recovery);
    if (recovery->looked && (kept || json_at(claim, "kept")))
        json_put_flag(entry, "kept", kept);
    json_put_flag(entry, "harmless", !open);
    if (kept || !open)
        json_put_text(entry, "lent_to", NULL);
}
