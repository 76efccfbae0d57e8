#include "recovery/rescue.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/paths.h"
#include "recovery/proof.h"
#include "terraform/workspace.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEPTH_LIMIT 12

static char *spool_folder(void) {
    return file_exists(RESCUED_FOLDER) ? xstrdup(RESCUED_FOLDER) : own_folder("rescued");
}

/* Anyone can write to the spool, so root must not be led to another file. */
static bool read_plain(const char *path, size_t limit, Buf *body, Error *error) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return FAIL_ERRNO(error, "cannot open %s", path);
    if (!S_ISREG(file.st_mode) || file.st_nlink != 1 || (size_t)file.st_size > limit)
        return FAIL(error, ERROR_REFUSED, "%s is not a plain file of at most %zu MiB", path, limit / MIB);
    return file_read_fd(fd, path, limit, body, error);
}

bool rescue_read(const json_t *rescue, Buf *body, Error *error) {
    return read_plain(json_text(rescue, "path"), STATE_LIMIT, body, error);
}

json_t *rescue_describe(const char *folder, const List *environment, Millis since) {
    AUTO_FREE char *path = xasprintf("%s/" ERRORED_STATE, folder);
    AUTO_BUF Buf body = {0};
    AUTO(state_spot_clear) StateSpot spot = {0};
    struct stat file;
    Error ignored;
    if (lstat(path, &file) < 0)
        return NULL;
    Millis at = file.st_mtim.tv_sec * SECOND + file.st_mtim.tv_nsec / 1000000;
    if (at < since - 20 || !read_plain(path, STATE_LIMIT, &body, &ignored))
        return NULL;
    AUTO_FREE char *name = workspace_locate(folder, environment, &spot, &ignored)
                               ? state_name(spot.backend_name, spot.key)
                               : NULL;
    AUTO_FREE char *id = xstrndup(sha256(body.data, body.length).hex, 16);
    AUTO_FREE char *who = user_at_host(file.st_uid);
    json_t *rescue = json_pack("{si ss}", "format", RESCUE_FORMAT, "id", id);
    json_put_text(rescue, "state", name);
    json_put_text(rescue, "table", text_or(json_text(spot.saved, "config.dynamodb_table"), ""));
    json_put_text(rescue, "who", who);
    json_put_time(rescue, "at", at);
    json_put_text(rescue, "path", path);
    return rescue;
}

static json_t *read_note(const char *path) {
    AUTO_BUF Buf text = {0};
    Error ignored;
    AUTO_JSON json_t *note =
        read_plain(path, MIB, &text, &ignored) ? json_parse(&text, path, &ignored) : NULL;
    return note && json_check_format(note, RESCUE_FORMAT, path, &ignored) && json_time(note, "at")
               ? TAKE(note)
               : NULL;
}

bool rescue_spool(json_t *rescue, Error *error) {
    AUTO_FREE char *folder = spool_folder();
    if (!folder)
        return FAIL(error, ERROR_FAILED, "there is no place for it. Set HOME or XDG_STATE_HOME");
    AUTO_FREE char *copy = xasprintf("%s/%s.tfstate", folder, json_text(rescue, "id"));
    AUTO_FREE char *note_path = xasprintf("%s/%s.json", folder, json_text(rescue, "id"));
    AUTO_JSON json_t *note = read_note(note_path);
    AUTO_BUF Buf body = {0};
    if (!note && (!folder_make(folder, 0700, error) || !rescue_read(rescue, &body, error) ||
                  !file_write(copy, buf_text(&body), 0600, error)))
        return false;
    json_put_text(rescue, "path", copy);
    note = note ? note : json_object();
    /* A hook lacks the step's variables, so whoever watched the process knows better which state this is. */
    if (json_flag(rescue, "watched"))
        json_object_update(note, rescue);
    else
        json_object_update_missing(note, rescue);
    return json_write_file(note_path, note, 0600, error);
}

bool rescue_is_spooled(const json_t *rescue) {
    return file_exists(json_text(rescue, "path"));
}

static void search(const char *folder, const List *environment, Millis since, int depth) {
    AUTO_JSON json_t *rescue = rescue_describe(folder, environment, since);
    AUTO_LIST List names = {0};
    Error error;
    if (rescue && rescue_spool(rescue, &error))
        say("kept a copy of %s/" ERRORED_STATE " as %s", folder, json_text(rescue, "path"));
    else if (rescue)
        say("cannot keep a copy of %s/" ERRORED_STATE ": %s", folder, error.text);
    if (depth == DEPTH_LIMIT || !folder_list(folder, &names, &error))
        return;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, names.items[i]);
        struct stat file;
        if (!text_equal(names.items[i], "node_modules") && lstat(path, &file) == 0 && S_ISDIR(file.st_mode))
            search(path, environment, since, depth + 1);
    }
}

void rescue_tree(const char *folder, const List *environment, Millis since) {
    search(folder, environment, since, 0);
}

static void list_notes(const char *folder, List *ids) {
    AUTO_LIST List names = {0};
    Error ignored;
    if (!folder || !folder_list(folder, &names, &ignored))
        return;
    for (size_t i = 0; i < names.count; i++)
        if (strspn(names.items[i], "0123456789abcdef") == 16 && text_equal(names.items[i] + 16, ".json"))
            list_addf(ids, "%.16s", names.items[i]);
}

size_t rescues_count(void) {
    AUTO_LIST List ids = {0};
    list_notes(RESCUED_FOLDER, &ids);
    return ids.count;
}

json_t *rescues_spooled(void) {
    AUTO_FREE char *folder = spool_folder();
    AUTO_LIST List ids = {0};
    list_notes(folder, &ids);
    json_t *rescues = json_object();
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_FREE char *note_path = xasprintf("%s/%s.json", folder, ids.items[i]);
        AUTO_FREE char *copy = xasprintf("%s/%s.tfstate", folder, ids.items[i]);
        json_t *note = read_note(note_path);
        if (!note)
            continue;
        json_put_text(note, "id", ids.items[i]);
        json_put_text(note, "path", copy);
        json_put_flag(note, "spooled", true);
        json_object_set_new(rescues, ids.items[i], note);
    }
    return rescues;
}

void rescue_unspool(const json_t *rescue, bool keep) {
    const char *copy = json_text(rescue, "path");
    if (!json_flag(rescue, "spooled"))
        return;
    AUTO_FREE char *note_path = xasprintf("%.*s.json", (int)(strlen(copy) - strlen(".tfstate")), copy);
    AUTO_FREE char *kept = xasprintf("%s.dismissed", copy);
    unlink(note_path);
    if (keep)
        rename(copy, kept);
    else
        unlink(copy);
}
