/* The fleet's store, and the lock on the state that manages the fleet. */
#include "tests/sim/sim.h"

static Document *find(const char *key) {
    for (size_t i = 0; i < world.document_count; i++)
        if (text_equal(world.documents[i].key, key))
            return &world.documents[i];
    Document *added = APPEND(world.documents, world.document_count);
    SET_TEXT(added->key, "%s", key);
    return added;
}

static bool get(Store *store, const char *key, Stored *stored, Error *error) {
    if (!travel(world.store_down_until, error))
        return false;
    const Document *document = find(key);
    stored->server_time = world.now / SECOND * SECOND;
    if (document->body) {
        buf_add(&stored->body, document->body, strlen(document->body));
        SET_TEXT(stored->version, "%d", document->version);
    }
    return true;
}

static bool put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    if (!travel(world.store_down_until, error))
        return false;
    Document *document = find(key);
    if (version && strtol(version, NULL, 10) != document->version)
        return FAIL(error, ERROR_CONFLICT, "someone else wrote first");
    free(document->body);
    document->body = xstrdup(body);
    document->version++;
    Machine *writer = world.current->machine;
    if (writer && !writer->reported_at && !text_equal(key, RECORD_KEY))
        writer->reported_at = world.now;
    if (text_equal(key, RECORD_KEY))
        for (size_t i = 0; i < world.machine_count; i++)
            machine_stir(&world.machines[i]);
    return come_back(error);
}

static bool locks(StateBackend *backend, StateLocks *held, Error *error) {
    if (!travel(world.store_down_until, error))
        return false;
    if (world.lock_holder)
        *APPEND(held->items, held->count) = (StateLock){true, "fleet.tfstate", "id", "someone@elsewhere"};
    return true;
}

void storage_connect(Task *task) {
    static const StateOperations operations = {locks};
    task->store = (Store){get, put};
    task->states.can = &operations;
}
