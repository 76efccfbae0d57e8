/* The store interface on a folder that only its owner can read. A document's version is its hash. */
#include "providers/state.h"

#include "base/file.h"
#include "base/hash.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>

static bool folder_get(Store *store, const char *key, Stored *stored, Error *error) {
    AUTO_FREE char *path = xasprintf("%s%s", store->where, key);
    stored_clear(stored);
    if (!file_read(path, STATE_LIMIT, &stored->body, error))
        return error->kind == ERROR_NOT_FOUND;
    SET_TEXT(stored->version, "%s", sha256(stored->body.data, stored->body.length).hex);
    return true;
}

static bool folder_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    AUTO_FREE char *path = xasprintf("%s%s", store->where, key);
    AUTO_FREE char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    if (!folder_make(parent, 0700, error))
        return false;
    AUTO_CLOSE int lock = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(stored_clear) Stored stored = {0};
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return FAIL_ERRNO(error, "cannot lock %s", parent);
    if (version && !folder_get(store, key, &stored, error))
        return false;
    if (version && !text_equal(version, stored.version))
        return FAIL(error, ERROR_CONFLICT, "%s has changed meanwhile", path);
    return file_write(path, body, 0600, error);
}

static bool folder_drop(Store *store, const char *key, Error *error) {
    AUTO_FREE char *path = xasprintf("%s%s", store->where, key);
    return file_remove(path, error);
}

void store_free(Store *store) {
    free(store->where);
    free(store);
}

Store *folder_store_new(const char *folder) {
    Store *store = xcalloc(1, sizeof(*store));
    *store = (Store){folder_get, folder_put, folder_drop, store_free, xasprintf("%s/", folder)};
    return store;
}
