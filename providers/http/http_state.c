/* Terraform's http backend, GitLab's included. No request reads the lock: the only way to see it is to try
 * for it. Nor can a lock change hands, so a takeover is an unlock by id and a new lock.
 *
 * Some servers, such as TFstate.dev, refuse with an echo of the request, unlock whoever holds the lock, and
 * fail on an id that they have seen before. So only a 2xx is a grant, and each id is asked for once. */
#include "providers/state_kinds.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/http.h"

typedef struct {
    StateBackend backend;
    json_t *config;
    const List *environment;
    NetworkConfig network;
    Http *http;
    List asked;        /* the ids that take has sent */
    StateLock granted; /* until we unlock it, or see that it is gone */
    bool echoes;       /* the last refusal named the probe itself */
} HttpState;

static const char *get(const HttpState *self, const char *key, const char *variable) {
    return state_setting(self->config, key, self->environment, variable);
}

static bool call(HttpState *self, const char *method, const char *url, const char *body, HttpReply *reply,
                 Error *error) {
    AUTO_LIST List headers = {0};
    const char *user = get(self, "username", "TF_HTTP_USERNAME"), *file = get(self, "password_file", NULL);
    AUTO_FREE char *saved = file ? secret_read_line(file, error) : NULL;
    if (file && !saved)
        return FAIL_WITHIN(error, "password_file");
    if (user) {
        const char *password = text_or(saved, get(self, "password", "TF_HTTP_PASSWORD"));
        AUTO_FREE char *pair = xasprintf("%s:%s", user, text_or(password, ""));
        AUTO_FREE char *encoded = base64_encode(pair, strlen(pair));
        list_addf(&headers, "Authorization: Basic %s", encoded);
    }
    const char *name = NULL;
    json_t *value = NULL, *own = json_at(self->config, "headers"); /* OpenTofu's */
    json_object_foreach (own, name, value)
        list_addf(&headers, "%s: %s", name, text_or(json_string_value(value), ""));
    if (body) {
        Digest digest = md5(body, strlen(body));
        AUTO_FREE char *sum = base64_encode(digest.bytes, digest.length);
        list_addf(&headers, "Content-MD5: %s", sum);
        list_add(&headers, "Content-Type: application/json");
    }
    HttpTls tls = {get(self, "client_ca_certificate_pem", "TF_HTTP_CLIENT_CA_CERTIFICATE_PEM"),
                   get(self, "client_certificate_pem", "TF_HTTP_CLIENT_CERTIFICATE_PEM"),
                   get(self, "client_private_key_pem", "TF_HTTP_CLIENT_PRIVATE_KEY_PEM"),
                   json_flag(self->config, "skip_cert_verification")};
    if (!text_is_word(method, ""))
        return FAIL(error, ERROR_USAGE, "'%s' is not an HTTP method", method);
    HttpRequest request = {method,
                           url,
                           &headers,
                           body,
                           .direct = url_is_loopback(url),
                           .once = body != NULL,
                           .bulk = !body || strlen(body) > MIB,
                           .tls = &tls};
    if (!self->http->send(self->http, &request, reply, error))
        return false;
    ErrorKind kind = reply->status >= 500 ? ERROR_UNKNOWN : ERROR_FAILED;
    return reply->status / 100 == 2 ||
           FAIL(error, reply->status == 409 || reply->status == 423 ? ERROR_CONFLICT : kind,
                "%s answered %ld to %s%s", self->backend.name, reply->status, method,
                reply->status == 401 || reply->status == 403 ? ". Check the user name and password" : "");
}

static const char *lock_url(const HttpState *self) {
    return get(self, "lock_address", "TF_HTTP_LOCK_ADDRESS");
}

/* On ERROR_CONFLICT, `named` is what the refusal says. */
static bool try_lock(HttpState *self, const StateLock *ours, StateLock *named, Error *error) {
    AUTO_FREE char *info = state_lock_info(ours);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (call(self, text_or(get(self, "lock_method", "TF_HTTP_LOCK_METHOD"), "LOCK"), lock_url(self), info,
             &reply, error))
        return true;
    state_lock_parse(reply.body.data, named);
    return false;
}

static bool unlock(HttpState *self, const StateLock *lock, Error *error) {
    const char *url = get(self, "unlock_address", "TF_HTTP_UNLOCK_ADDRESS");
    AUTO_FREE char *info = *lock->id ? state_lock_info(lock) : NULL;
    AUTO(http_reply_clear) HttpReply reply = {0};
    return call(self, text_or(get(self, "unlock_method", "TF_HTTP_UNLOCK_METHOD"), "UNLOCK"),
                text_or(url, lock_url(self)), text_or(info, ""), &reply, error);
}

static bool warn_of_probe(const StateLock *probe, Error *error) {
    return FAIL(
        error, error->kind,
        "%s. Looking may have left lock %s behind. If the state stays locked, run: launchpadctl recover",
        error->text, probe->id);
}

static bool state_look(StateBackend *backend, const char *key, StateLock *lock, Error *error) {
    HttpState *self = (HttpState *)backend;
    state_lock_begin(backend, key, lock);
    if (!lock_url(self))
        return true;
    AUTO_FREE char *random = random_hex(16);
    StateLock probe = state_lock_successor(random), named = *lock;
    if (try_lock(self, &probe, &named, error)) {
        self->granted = (StateLock){0};
        return unlock(self, &probe, error) || warn_of_probe(&probe, error);
    }
    /* Without a reply the lock may be anyone's, so it is not unlocked. */
    if (error->kind != ERROR_CONFLICT)
        return error->kind == ERROR_UNKNOWN && warn_of_probe(&probe, error);
    self->echoes = text_equal(named.id, probe.id);
    if (!self->echoes)
        *lock = named;
    lock->held = true;
    /* GitLab echoes the operation that was asked for. */
    if (!state_lock_is_launchpads(lock->id) && text_equal(lock->operation, probe.operation))
        *lock->operation = '\0';
    if (text_equal(lock->info, probe.info))
        *lock->info = '\0';
    if (*lock->id && !text_equal(lock->id, self->granted.id))
        self->granted = (StateLock){0};
    return true;
}

/* Where the holder does not show, a grant to this process is all there is to go by. */
static bool is_ours(const HttpState *self, const StateLock *holder, const StateLock *ours) {
    return holder->held && text_equal(text_or(holder->id, self->granted.id), ours->id);
}

static bool acquire(HttpState *self, const char *key, const StateLock *ours, Error *error) {
    StateLock holder = {0};
    bool granted = try_lock(self, ours, &holder, error);
    if (granted || error->kind != ERROR_UNAVAILABLE)
        list_add(&self->asked, ours->id);
    if (granted) {
        self->granted = *ours;
        return true;
    }
    /* A probe tells an echo from a lock that is ours already, and a lost grant from a lost request. */
    Error ignored;
    bool unsure = error->kind == ERROR_UNKNOWN || text_equal(holder.id, ours->id);
    if (unsure && state_look(&self->backend, key, &holder, &ignored) && is_ours(self, &holder, ours))
        return true;
    return error->kind == ERROR_CONFLICT && FAIL(error, ERROR_CONFLICT, "someone else has locked the state");
}

static bool state_take(StateBackend *backend, const char *key, const StateLock *seen, const StateLock *ours,
                       Error *error) {
    HttpState *self = (HttpState *)backend;
    StateLock holder;
    if (!lock_url(self))
        return true;
    bool spent = list_has(&self->asked, ours->id) || (seen->held && text_equal(seen->id, ours->id));
    if (!seen->held && !spent)
        return acquire(self, key, ours, error);
    /* Some servers unlock whatever id they are sent, so the holder is checked at the last moment. */
    if (!state_look(backend, key, &holder, error))
        return false;
    if (is_ours(self, &holder, ours))
        return true;
    if (spent)
        return FAIL(error, ERROR_CONFLICT, "lock %s is gone, or cannot be told from another's", ours->id);
    /* Behind an echo there is nothing to compare, and the caller's word stands. */
    if (holder.held && !self->echoes && !text_equal(holder.id, seen->id))
        return FAIL(error, ERROR_CONFLICT, "someone else has locked the state");
    return (!holder.held || unlock(self, self->echoes ? seen : &holder, error)) &&
           acquire(self, key, ours, error);
}

static bool state_read(StateBackend *backend, const char *key, Stored *stored, Error *error) {
    HttpState *self = (HttpState *)backend;
    AUTO(http_reply_clear) HttpReply reply = {0};
    stored_clear(stored);
    if (!call(self, "GET", get(self, "address", "TF_HTTP_ADDRESS"), NULL, &reply, error))
        return reply.status == 404;
    if (reply.body.length)
        SET_TEXT(stored->version, "%s", sha256(reply.body.data, reply.body.length).hex);
    stored->body = reply.body;
    reply.body = (Buf){0};
    return true;
}

static bool state_write(StateBackend *backend, const char *key, const StateLock *ours, const char *body,
                        const char *version, Error *error) {
    HttpState *self = (HttpState *)backend;
    AUTO(stored_clear) Stored stored = {0};
    StateLock holder;
    if (!state_read(backend, key, &stored, error) || !state_look(backend, key, &holder, error))
        return false;
    if (!text_equal(stored.version, version) || (lock_url(self) && !is_ours(self, &holder, ours)))
        return FAIL(error, ERROR_CONFLICT, "the state or its lock has changed meanwhile");
    const char *address = get(self, "address", "TF_HTTP_ADDRESS");
    AUTO_FREE char *url = lock_url(self)
                              ? xasprintf("%s%cID=%s", address, strchr(address, '?') ? '&' : '?', ours->id)
                              : xstrdup(address);
    AUTO(http_reply_clear) HttpReply reply = {0};
    return call(self, text_or(get(self, "update_method", "TF_HTTP_UPDATE_METHOD"), "POST"), url, body, &reply,
                error);
}

static bool state_release(StateBackend *backend, const char *key, const StateLock *ours, Error *error) {
    HttpState *self = (HttpState *)backend;
    StateLock holder;
    if (!lock_url(self))
        return true;
    if (!state_look(backend, key, &holder, error))
        return false;
    if (!is_ours(self, &holder, ours))
        return !holder.held || FAIL(error, ERROR_CONFLICT, "the lock is no longer ours");
    bool unlocked = unlock(self, ours, error);
    /* If that may have arrived, the next hidden holder may be someone else. */
    if (unlocked || error->kind == ERROR_UNKNOWN)
        self->granted = (StateLock){0};
    return unlocked;
}

static Store *state_ledger_store(StateBackend *backend, const char *key) {
    return NULL;
}

static void state_destroy(StateBackend *backend) {
    HttpState *self = (HttpState *)backend;
    self->http->destroy(self->http);
    json_decref(self->config);
    list_clear(&self->asked);
    free(self);
}

/* A password, or a token in the query, must not reach a log or a record. */
static char *name_of(const char *address) {
    const char *host = strstr(address, "://") + 3, *path = url_path(address);
    const char *user_end = memrchr(host, '@', (size_t)(path - host)), *query = strchr(path, '?');
    const char *rest = user_end ? user_end + 1 : host;
    size_t length = strcspn(rest, "?");
    return xasprintf("http:%.*s%.*s%s%.8s", (int)(host - address), address,
                     (int)(length - (rest[length - 1] == '/')), rest, query ? "#" : "",
                     query ? sha256_text(query).hex : "");
}

static const char *locate(const json_t *config, const char *folder, const char *workspace,
                          const List *environment, StateSpot *spot) {
    const char *address = state_setting(config, "address", environment, "TF_HTTP_ADDRESS");
    if (text_empty(text_after(address, "https://")) && text_empty(text_after(address, "http://")))
        return "address (TF_HTTP_ADDRESS)";
    spot->backend_name = name_of(address);
    spot->key = xstrdup("");
    return NULL;
}

/* Takes `config`. */
static StateBackend *state_new(json_t *config, const List *environment, NetworkConfig network) {
    static const StateOperations operations = {state_lists_no_locks, state_look,   state_read,
                                               state_take,           state_write,  state_release,
                                               state_ledger_store,   state_destroy};
    HttpState *self = xcalloc(1, sizeof(*self));
    *self = (HttpState){
        {&operations, .looks_by_locking = true}, config, environment, network, http_new(&self->network)};
    self->backend.caution = "an http backend shows its lock only to one who tries to take it, and may not "
                            "stop a holder that is still alive from writing the state";
    AUTO_FREE char *name = name_of(get(self, "address", "TF_HTTP_ADDRESS"));
    SET_TEXT(self->backend.name, "%s", name);
    SET_TEXT(self->backend.account, "%.16s",
             sha256_text(text_or(get(self, "username", "TF_HTTP_USERNAME"), "")).hex);
    self->backend.address = text_after(self->backend.name, "http:");
    self->backend.keeps_no_lock = !lock_url(self);
    return &self->backend;
}

static StateBackend *open_backend(const StateSpot *spot, const List *environment, Error *error) {
    return state_new(json_incref(json_at(spot->saved, "config")), environment, (NetworkConfig){0});
}

StateBackend *http_state_configured(const StateConfig *state, const NetworkConfig *network) {
    static const List no_variables = {0};
    bool gitlab = strstr(state->url, "/terraform/state/") != NULL;
    AUTO_FREE char *usual = xasprintf("%s%s", state->url, gitlab ? "/lock" : "");
    const char *const settings[][2] = {
        {"address", state->url},
        {"lock_address", text_or(state->lock_url, usual)},
        {"unlock_address", state->unlock_url},
        {"lock_method", text_or(state->lock_method, gitlab ? "POST" : NULL)},
        {"unlock_method", text_or(state->unlock_method, gitlab ? "DELETE" : NULL)},
        {"update_method", state->update_method},
        {"username", state->username},
        {"password_file", state->password_file},
    };
    json_t *config = json_object();
    for (size_t i = 0; i < COUNT(settings); i++)
        json_put_text(config, settings[i][0], settings[i][1]);
    return state_new(config, &no_variables, *network);
}

/* A password lasts, unless it is one of the job's own tokens. */
static bool credentials_last(const json_t *config, const List *environment) {
    const char *password = state_setting(config, "password", environment, "TF_HTTP_PASSWORD");
    return !text_equal(password, state_setting(config, NULL, environment, "CI_JOB_TOKEN")) &&
           !text_after(password, "ghs_") && !text_after(password, "eyJ");
}

const StateKind http_state_kind = {"http", locate, open_backend, credentials_last};
