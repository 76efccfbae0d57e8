
#include "rollout/locks/lock_recovery.h"

bool locks_have(const json_t *locks, const char *state) {
    JSON_EACH (lock, locks)
        if (text_equal(json_text(lock, "state"), state))
            return true;
    return false;
}

bool locks_add(State *state, LivenessCheck liveness, json_t *locks, Error *error) {
    AUTO(recovery_clear) Recovery recovery = {*state, liveness};
    if (locks_have(locks, state->name))
        return true;
    if (!recovery_look(&recovery, error))
        return false;
    if (!recovery.lock.held)
        return true;
    json_t *lock = lock_to_json(&recovery.lock, &recovery.holder);
    json_put_text(lock, "job_url", claim_find(recovery.state.ledger, recovery.holder.claim).job_url);
    json_put_text(lock, "caution", state->backend->caution);
    json_array_append_new(locks, lock);
    return true;
}

bool locks_add_configured(FleetServices *services, json_t *found, Error *error) {
    for (size_t i = 0; i < services->config->state_count; i++) {
        StateBackend *backend = services->states[i];
        StateLocks locks = {0};
        bool ok = backend->can->locks(backend, &locks, error);
        if (backend->looks_by_locking)
            state_lock_begin(backend, "", APPEND(locks.items, locks.count));
        for (size_t j = 0; ok && j < locks.count; j++) {
            State state;
            ok = !state_open_configured(services, locks.items[j].state, &state) ||
                 locks_add(&state, fleet_liveness(services), found, error);
        }
        free(locks.items);
        if (!ok)
            return false;
    }
    return true;
}
