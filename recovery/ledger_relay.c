#include "recovery/ledger_relay.h"

#include "base/message.h"
#include "recovery/ledger.h"

typedef struct {
    Store store;
    char *state;
} Relay;

/* The kinds that an exit code does not tell apart. */
static const char *const kind_names[] = {[ERROR_UNAVAILABLE] = "unavailable",
                                         [ERROR_UNKNOWN] = "unknown",
                                         [ERROR_NOT_FOUND] = "not-found",
                                         [ERROR_CONFLICT] = "conflict"};

static json_t *ask(Store *store, const char *action, const char *key, const char *body, const char *version,
                   Error *error) {
    AUTO_JSON json_t *request = message_new("shelf");
    json_put_text(request, "state", ((Relay *)store)->state);
    json_put_text(request, "action", action);
    json_put_text(request, "key", key);
    json_put_text(request, "body", body);
    json_put_text(request, "version", version);
    AUTO_JSON json_t *reply = supervisor_ask(request, 2 * MINUTE, error);
    if (!json_text(reply, "failure"))
        return TAKE(reply);
    error_set(error, ERROR_FAILED, "%s", json_text(reply, "failure"));
    for (ErrorKind kind = 0; kind < COUNT(kind_names); kind++)
        if (text_equal(json_text(reply, "kind"), kind_names[kind]))
            error->kind = kind;
    return NULL;
}

static bool relay_get(Store *store, const char *key, Stored *stored, Error *error) {
    AUTO_JSON json_t *reply = ask(store, "get", key, NULL, NULL, error);
    stored_clear(stored);
    buf_printf(&stored->body, "%s", text_or(json_text(reply, "body"), ""));
    READ_TEXT(stored->version, reply, "version");
    stored->server_time = json_time(reply, "server_time");
    return reply != NULL;
}

static bool relay_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    AUTO_JSON json_t *reply = ask(store, "put", key, body, version, error);
    return reply != NULL;
}

static bool relay_remove(Store *store, const char *key, Error *error) {
    AUTO_JSON json_t *reply = ask(store, "remove", key, NULL, NULL, error);
    return reply != NULL;
}

static void relay_destroy(Store *store) {
    free(((Relay *)store)->state);
    free(store->where);
    free(store);
}

Store *ledger_relay_new(const char *state_name) {
    Relay *self = xcalloc(1, sizeof(*self));
    *self = (Relay){{relay_get, relay_put, relay_remove, relay_destroy, xstrdup("the fleet's store: ")},
                    xstrdup(state_name)};
    return &self->store;
}

static bool act(Store *ledger_store, const json_t *request, Stored *stored, Error *error) {
    const char *action = json_text(request, "action"), *key = json_text(request, "key");
    if (text_equal(action, "get"))
        return ledger_store->get(ledger_store, key, stored, error);
    if (text_equal(action, "put") && json_text(request, "body"))
        return ledger_store->put(ledger_store, key, json_text(request, "body"), json_text(request, "version"),
                                 error);
    return text_equal(action, "remove") ? ledger_store->remove(ledger_store, key, error)
                                        : FAIL(error, ERROR_USAGE, "the action is get, put or remove");
}

json_t *ledger_relay_serve(FleetServices *services, const json_t *request, Error *error) {
    const char *key = json_text(request, "key");
    AUTO(state_close) State state = {0};
    if (!state_open_configured(services, text_or(json_text(request, "state"), ""), &state) || !state.shared ||
        !text_is_word(key, "/._-") || strstr(key, "..") || store_key_is_bulk(key))
        return FAIL_NULL(error, ERROR_REFUSED,
                         "only the ledger and journals of a configured http state are served");
    AUTO(stored_clear) Stored stored = {0};
    json_t *reply = message_new("shelf");
    if (!act(state.ledger_store, request, &stored, error)) {
        json_put_text(reply, "failure", error->text);
        json_put_text(reply, "kind", error->kind < COUNT(kind_names) ? kind_names[error->kind] : NULL);
    }
    json_put_text(reply, "body", buf_text(&stored.body));
    json_put_text(reply, "version", stored.version);
    json_put_time(reply, "server_time", stored.server_time);
    return reply;
}
