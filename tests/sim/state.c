/* The state that manages the fleet, and its lock. With leases, as on Azure, a lock is described only after it
 * is taken, and no longer just before it is freed. */
#include "tests/sim/sim.h"

static struct {
    char *text;
    int version;
    char lease[64];
    StateLock lock; /* as it is described */
    const Task *holder;
    Millis locked_at;
} state;

static const char *backend_name(void) {
    return world.scenario.leases ? "azurerm:account/states" : "s3:states";
}

static void describe(const StateLock *description) {
    state.lock = description ? *description : (StateLock){0};
    state.lock.held = *state.lease != '\0';
    state.lock.is_lease = world.scenario.leases;
    snprintf(state.lock.state, sizeof(state.lock.state), "%s/" STATE_KEY, backend_name());
    snprintf(state.lock.version, sizeof(state.lock.version), "%d", ++state.version);
}

void state_reset(void) {
    memset(&state, 0, sizeof(state));
    state.text = own_copy("{\"version\":4,\"serial\":1,\"lineage\":\"line\",\"resources\":[]}");
    describe(NULL);
}

const StateLock *state_lock(void) {
    return &state.lock;
}

const Task *state_holder(void) {
    return state.holder;
}

Millis state_locked_at(void) {
    return state.locked_at;
}

const char *state_text(void) {
    return state.text;
}

static void lease(const char *id, const StateLock *description) {
    state.locked_at = *state.lease ? state.locked_at : world.now;
    state.holder = *id ? world.current : NULL;
    snprintf(state.lease, sizeof(state.lease), "%s", id);
    describe(description);
}

static void replace(const char *text) {
    free(state.text);
    state.text = own_copy(text);
    snprintf(state.lock.version, sizeof(state.lock.version), "%d", ++state.version);
}

static bool reach(void) {
    Error ignored;
    return call_out(SERVICE_STATE, &ignored);
}

bool terraform_lock(Apply *apply) {
    StateLock lock = {.operation = "OperationTypeApply", .created = wall_now()};
    SET_TEXT(lock.id, "%s", apply->lock_id);
    SET_TEXT(lock.who, "%s", apply->who);
    if (!reach() || *state.lease)
        return false;
    lease(lock.id, world.scenario.leases ? NULL : &lock);
    apply->has_locked = true;
    tell(apply->machine, "terraform: has lock %s", lock.id);
    if (world.scenario.leases && (!reach() || !text_equal(state.lease, lock.id)))
        return false;
    describe(&lock);
    return true;
}

bool terraform_unlock(Apply *apply) {
    for (int step = !world.scenario.leases; step < 2; step++) {
        if (!reach() || !text_equal(state.lease, apply->lock_id))
            return false;
        lease(step ? "" : apply->lock_id, NULL);
    }
    tell(apply->machine, "terraform: unlocks");
    return true;
}

bool terraform_read(char **text) {
    *text = reach() ? own_copy(state.text) : NULL;
    return *text != NULL;
}

/* Only a lease fences a writer. */
bool terraform_write(const Apply *apply, const char *text) {
    if (!reach() || (world.scenario.leases && !text_equal(state.lease, apply->lock_id)))
        return false;
    replace(text);
    return true;
}

static bool locks(StateBackend *backend, StateLocks *held, Error *error) {
    if (!call_out(SERVICE_STATE, error))
        return false;
    if (state.lock.held)
        *APPEND(held->items, held->count) = state.lock;
    return call_back(error);
}

static bool look(StateBackend *backend, const char *key, StateLock *lock, Error *error) {
    if (!call_out(SERVICE_STATE, error))
        return false;
    *lock = state.lock;
    return call_back(error);
}

static bool read_state(StateBackend *backend, const char *key, Stored *stored, Error *error) {
    stored_clear(stored);
    if (!call_out(SERVICE_STATE, error))
        return false;
    buf_add(&stored->body, state.text, strlen(state.text));
    SET_TEXT(stored->version, "%s", state.lock.version);
    return call_back(error);
}

static bool take(StateBackend *backend, const char *key, const StateLock *seen, const StateLock *ours,
                 Error *error) {
    if (!call_out(SERVICE_STATE, error))
        return false;
    bool as_seen = seen->held && (*seen->id ? text_equal(seen->id, state.lease)
                                            : text_equal(seen->version, state.lock.version));
    if (*state.lease && !as_seen && !text_equal(ours->id, state.lease))
        return FAIL(error, ERROR_CONFLICT, "someone else has locked the state");
    if (!*state.lease && seen->held)
        return FAIL(error, ERROR_CONFLICT, "the lock is gone");
    if (*state.lease)
        check_takeover(state.holder, &state.lock);
    tell(here(), "STATE: %s takes the lock, as %s", world.current->name, ours->id);
    lease(ours->id, ours);
    return call_back(error);
}

static bool write_state(StateBackend *backend, const char *key, const StateLock *ours, const char *body,
                        const char *version, Error *error) {
    if (!call_out(SERVICE_STATE, error))
        return false;
    bool locked = text_equal(ours->id, state.lease);
    if (!text_equal(version, state.lock.version) || (world.scenario.leases && !locked))
        return FAIL(error, ERROR_CONFLICT, "the state has changed");
    check_state_write(state.text, body, locked);
    tell(here(), "STATE: %s writes it", world.current->name);
    replace(body);
    return call_back(error);
}

static bool release(StateBackend *backend, const char *key, const StateLock *ours, Error *error) {
    if (!call_out(SERVICE_STATE, error))
        return false;
    if (!text_equal(ours->id, state.lease))
        return FAIL(error, ERROR_CONFLICT, "the lock is not ours");
    lease("", NULL);
    return call_back(error);
}

void state_connect(Connection *connection) {
    static const StateOperations operations = {locks,       look,    read_state,       take,
                                               write_state, release, ledger_store_open};
    connection->states.can = &operations;
    snprintf(connection->states.name, sizeof(connection->states.name), "%s", backend_name());
}
