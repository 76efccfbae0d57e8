/* Lets the contract suite call the working directory's state backend: a line of JSON in, a line out. */
#include "base/log.h"
#include "terraform/workspace.h"

#include <stdio.h>
#include <unistd.h>

typedef struct {
    StateBackend *backend;
    const char *key;
    Store *ledger_store;
    StateLock seen;
} Driver;

static json_t *describe(const StateLock *lock) {
    return json_pack("{sb ss ss ss}", "held", lock->held, "id", lock->id, "who", lock->who, "state",
                     lock->state);
}

static bool use_ledger_store(Store *ledger_store, const char *op, const json_t *request, Stored *stored,
                             Error *error) {
    const char *name = json_text(request, "name");
    if (!ledger_store)
        return FAIL(error, ERROR_NOT_FOUND, "no room");
    if (text_equal(op, "ledger-put"))
        return ledger_store->put(ledger_store, name, json_text(request, "body"),
                                 json_text(request, "version"), error);
    return text_equal(op, "ledger-get") ? ledger_store->get(ledger_store, name, stored, error)
                                        : ledger_store->remove(ledger_store, name, error);
}

static bool list_locks(StateBackend *backend, json_t *reply, Error *error) {
    StateLocks locks = {0};
    bool ok = backend->can->locks(backend, &locks, error);
    json_object_set_new(reply, "locks", json_array());
    for (size_t i = 0; i < locks.count; i++)
        json_array_append_new(json_at(reply, "locks"), describe(&locks.items[i]));
    free(locks.items);
    return ok;
}

static bool serve(Driver *driver, const json_t *request, json_t *reply, Stored *stored, Error *error) {
    StateBackend *backend = driver->backend;
    const char *op = json_text(request, "op");
    StateLock ours = state_lock_successor(text_or(json_text(request, "after"), driver->seen.id));
    json_put_text(reply, "ours", ours.id);
    if (text_equal(op, "look")) {
        bool ok = backend->can->look(backend, driver->key, &driver->seen, error);
        json_object_set_new(reply, "lock", describe(&driver->seen));
        return ok;
    }
    if (text_equal(op, "locks"))
        return list_locks(backend, reply, error);
    if (text_equal(op, "read"))
        return backend->can->read(backend, driver->key, stored, error);
    if (text_equal(op, "take"))
        return backend->can->take(backend, driver->key, &driver->seen, &ours, error);
    if (text_equal(op, "write"))
        return backend->can->write(backend, driver->key, &ours, json_text(request, "body"),
                                   json_text(request, "version"), error);
    if (text_equal(op, "release"))
        return backend->can->release(backend, driver->key, &ours, error);
    return use_ledger_store(driver->ledger_store, op, request, stored, error);
}

int main(void) {
    AUTO_LIST List environment = {0};
    AUTO(state_spot_clear) StateSpot spot = {0};
    Driver driver = {0};
    Error error;
    json_setup();
    list_extend(&environment, environ);
    if (!workspace_locate(".", &environment, &spot, &error) ||
        !(driver.backend = state_backend_open(&spot, &environment, &error)))
        return say_error(&error);
    driver.key = spot.key;
    driver.ledger_store = driver.backend->can->ledger_store(driver.backend, spot.key);
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(request)) {
        AUTO_JSON json_t *reply = json_object();
        AUTO(stored_clear) Stored stored = {0};
        bool ok = serve(&driver, request, reply, &stored, &error);
        json_put_text(reply, "error", ok ? NULL : error.kind == ERROR_CONFLICT ? "conflict" : error.text);
        json_put_text(reply, "body", buf_text(&stored.body));
        json_put_text(reply, "version", stored.version);
        AUTO_FREE char *line = json_line(reply);
        fputs(line, stdout);
        fflush(stdout);
    }
    if (driver.ledger_store)
        driver.ledger_store->destroy(driver.ledger_store);
    driver.backend->can->destroy(driver.backend);
    return EXIT_DONE;
}
