#include "rollout/locks.h"

#include "rollout/warden.h"

bool locks_have(const json_t *locks, const char *state) {
    for (size_t i = 0; i < json_array_size(locks); i++)
        if (text_equal(json_text(json_array_get(locks, i), "state"), state))
            return true;
    return false;
}

bool locks_add(State *state, Witness witness, json_t *locks, Error *error) {
    AUTO(recovery_clear) Recovery recovery = {*state, witness};
    if (locks_have(locks, state->name))
        return true;
    if (!recovery_look(&recovery, error))
        return false;
    if (!recovery.lock.held)
        return true;
    json_t *lock = lock_to_json(&recovery.lock, &recovery.holder);
    json_put_text(lock, "job_url",
                  json_text(ledger_entry(&recovery.state, "claims", recovery.holder.claim), "job_url"));
    json_put_text(lock, "caution", state->backend->caution);
    json_array_append_new(locks, lock);
    return true;
}

bool locks_add_configured(Site *site, json_t *found, Error *error) {
    for (size_t i = 0; i < site->config->state_count; i++) {
        StateBackend *backend = site->states[i];
        StateLocks locks = {0};
        bool ok = backend->can->locks(backend, &locks, error);
        if (backend->looks_by_locking)
            state_lock_begin(backend, "", APPEND(locks.items, locks.count));
        for (size_t j = 0; ok && j < locks.count; j++) {
            State state;
            ok = !state_open_configured(site, locks.items[j].state, &state) ||
                 locks_add(&state, fleet_witness(site), found, error);
        }
        free(locks.items);
        if (!ok)
            return false;
    }
    return true;
}
