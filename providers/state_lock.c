/* What all backends share: names, settings, and Terraform's description of a lock. */
#include "providers/state.h"

#include "base/hash.h"
#include "base/process.h"
#include "build_info.h"

#include <unistd.h>

/* GitLab keeps nothing of a lock but its id, so the id itself must tell. */
#define TAKEOVER_PREFIX "1a0c4bad-7a4e-"
#define KEPT_PREFIX "1a0c4bad-4e97-"
#define ADVICE "If this lasts, run: launchpadctl recover"

char *state_name(const char *backend_name, const char *key) {
    return xasprintf("%s%s%s", backend_name, *key ? "/" : "", key);
}

const char *state_key(const StateBackend *backend, const char *name) {
    const char *rest = text_after(name, backend->name);
    if (backend->looks_by_locking) /* an address is one state */
        return text_equal(rest, "") ? rest : NULL;
    return text_after(rest, "/");
}

const char *state_setting(const json_t *config, const char *key, const List *environment,
                          const char *variable) {
    return text_or(key ? json_text(config, key) : NULL,
                   text_or(variable ? environment_get(environment, variable) : NULL, NULL));
}

bool state_switch(const json_t *config, const char *key, const List *environment, const char *variable) {
    return json_is_boolean(json_at(config, key))
               ? json_flag(config, key)
               : text_is_true(state_setting(config, key, environment, variable));
}

bool state_lists_no_locks(StateBackend *backend, StateLocks *locks, Error *error) {
    return true;
}

void state_lock_begin(const StateBackend *backend, const char *key, StateLock *lock) {
    AUTO_FREE char *name = state_name(backend->name, key);
    *lock = (StateLock){.is_lease = backend->locks_by_lease};
    SET_TEXT(lock->state, "%s", name);
}

void state_lock_parse(const char *info, StateLock *lock) {
    AUTO_JSON json_t *fields = json_loads(text_or(info, ""), 0, NULL);
    READ_TEXT(lock->id, fields, "ID");
    READ_TEXT(lock->who, fields, "Who");
    READ_TEXT(lock->operation, fields, "Operation");
    READ_TEXT(lock->info, fields, "Info");
    lock->created = json_time(fields, "Created");
}

char *state_lock_info(const StateLock *lock) {
    AUTO_JSON json_t *fields = json_object();
    json_put_text(fields, "ID", lock->id);
    json_put_text(fields, "Operation", lock->operation);
    json_put_text(fields, "Info", lock->info);
    json_put_text(fields, "Who", lock->who);
    json_put_text(fields, "Version", LAUNCHPAD_VERSION);
    json_put_text(fields, "Created", time_text(lock->created).text);
    json_put_text(fields, "Path", "");
    return json_dumps(fields, JSON_COMPACT);
}

bool state_lock_is_takeover(const char *id) {
    return text_after(id, TAKEOVER_PREFIX) != NULL;
}

bool state_lock_is_kept(const char *id) {
    return text_after(id, KEPT_PREFIX) != NULL;
}

bool state_lock_is_launchpads(const char *id) {
    return state_lock_is_takeover(id) || state_lock_is_kept(id);
}

static StateLock derive(const char *prefix, const char *id) {
    StateLock lock = {.held = true, .operation = "LaunchpadRecovery", .created = wall_now(), .info = ADVICE};
    Digest digest = sha256_text(id);
    if (text_after(id, prefix))
        SET_TEXT(lock.id, "%s", id);
    else
        SET_TEXT(lock.id, "%s%.4s-%.4s-%.12s", prefix, digest.hex, digest.hex + 4, digest.hex + 8);
    return lock;
}

StateLock state_lock_successor(const char *id) {
    StateLock lock = derive(TAKEOVER_PREFIX, id);
    char host[128] = "";
    gethostname(host, sizeof(host) - 1);
    SET_TEXT(lock.who, "launchpad@%s", host);
    return lock;
}

/* It names no host, since no process holds it and no rollout need wait for it. */
StateLock state_lock_kept(const char *id) {
    StateLock lock = derive(KEPT_PREFIX, id);
    SET_TEXT(lock.who, "launchpad@kept-lock");
    return lock;
}
