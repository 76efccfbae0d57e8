/* Terraform's local backend. The kernel holds the lock, so one that is held has a live holder. */
#include "providers/state_kinds.h"

#include "base/file.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

typedef struct {
    StateBackend backend;
    int held;
    StateLock ours;
} LocalState;

static char *path_of(const StateBackend *backend, const char *before, const char *key, const char *after) {
    return xasprintf("%s/%s%s%s", text_after(backend->name, "local:"), before, key, after);
}

static bool state_look(StateBackend *backend, const char *key, StateLock *lock, Error *error) {
    const LocalState *self = (LocalState *)backend;
    AUTO_FREE char *path = path_of(backend, "", key, "");
    AUTO_FREE char *info_path = path_of(backend, ".", key, ".lock.info");
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock found = {.l_type = F_WRLCK};
    state_lock_begin(backend, key, lock);
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &found) < 0)
        return errno == ENOENT || FAIL_ERRNO(error, "cannot read the lock of %s", path);
    lock->held = found.l_type != F_UNLCK;
    AUTO_FREE char *info = self->held >= 0 ? state_lock_info(&self->ours) : file_read_word(info_path);
    state_lock_parse(lock->held ? info : NULL, lock);
    return true;
}

static bool state_read(StateBackend *backend, const char *key, Stored *stored, Error *error) {
    AUTO_FREE char *path = path_of(backend, "", key, "");
    stored_clear(stored);
    if (!file_read(path, STATE_LIMIT, &stored->body, error))
        return error->kind == ERROR_NOT_FOUND;
    SET_TEXT(stored->version, "%s", sha256(stored->body.data, stored->body.length).hex);
    return true;
}

static bool state_take(StateBackend *backend, const char *key, const StateLock *seen, const StateLock *ours,
                       Error *error) {
    LocalState *self = (LocalState *)backend;
    if (self->held >= 0)
        return text_equal(self->ours.id, ours->id) || FAIL(error, ERROR_CONFLICT, "the state is locked");
    AUTO_FREE char *path = path_of(backend, "", key, "");
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot open %s", path);
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return FAIL(error, ERROR_CONFLICT, "a running process has locked %s, and only its end frees the lock",
                    path);
    self->held = take_descriptor(&fd);
    self->ours = *ours;
    return true;
}

/* In place: a Terraform that waits for the lock has this very file open. */
static bool state_write(StateBackend *backend, const char *key, const StateLock *ours, const char *body,
                        const char *version, Error *error) {
    const LocalState *self = (LocalState *)backend;
    AUTO(stored_clear) Stored stored = {0};
    if (!state_read(backend, key, &stored, error))
        return false;
    if (self->held < 0 || !text_equal(self->ours.id, ours->id) || !text_equal(stored.version, version))
        return FAIL(error, ERROR_CONFLICT, "the state or its lock has changed meanwhile");
    return (lseek(self->held, 0, SEEK_SET) == 0 && write_all(self->held, body, strlen(body)) &&
            ftruncate(self->held, (off_t)strlen(body)) == 0 && fsync(self->held) == 0) ||
           FAIL_ERRNO(error, "cannot write %s", key);
}

static bool state_release(StateBackend *backend, const char *key, const StateLock *ours, Error *error) {
    LocalState *self = (LocalState *)backend;
    if (self->held < 0 || !text_equal(self->ours.id, ours->id))
        return FAIL(error, ERROR_CONFLICT, "the lock is no longer ours");
    close_descriptor(&self->held);
    return true;
}

static Store *state_ledger_store(StateBackend *backend, const char *key) {
    AUTO_FREE char *folder = path_of(backend, "", key, ".launchpad");
    return folder_store_new(folder);
}

static void state_destroy(StateBackend *backend) {
    close_descriptor(&((LocalState *)backend)->held);
    free(backend);
}

static const char *locate(const json_t *config, const char *folder, const char *workspace,
                          const List *environment, StateSpot *spot) {
    AUTO_FREE char *named =
        workspace ? xasprintf("%s/%s/terraform.tfstate",
                              text_or(json_text(config, "workspace_dir"), "terraform.tfstate.d"), workspace)
                  : xstrdup(text_or(json_text(config, "path"), "terraform.tfstate"));
    AUTO_FREE char *here = realpath(folder, NULL);
    AUTO_FREE char *path = *named == '/' ? xstrdup(named) : xasprintf("%s/%s", text_or(here, folder), named);
    const char *name = strrchr(path, '/') + 1;
    spot->backend_name = xasprintf("local:%.*s", (int)(name - path) - 1, path);
    spot->key = xstrdup(name);
    return *name ? NULL : "path";
}

static StateBackend *open_backend(const StateSpot *spot, const List *environment, Error *error) {
    static const StateOperations operations = {state_lists_no_locks, state_look,   state_read,
                                               state_take,           state_write,  state_release,
                                               state_ledger_store,   state_destroy};
    LocalState *self = xcalloc(1, sizeof(*self));
    *self = (LocalState){{&operations, .keeps_no_lock = true, .lock_ends_with_holder = true}, -1};
    SET_TEXT(self->backend.name, "%s", spot->backend_name);
    return &self->backend;
}

static bool credentials_last(const json_t *config, const List *environment) {
    return true;
}

const StateKind local_state_kind = {"local", locate, open_backend, credentials_last};
