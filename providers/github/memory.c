#include "providers/github/memory.h"

#include "base/file.h"
#include "base/paths.h"

#include <fcntl.h>

#define MEMORY_FORMAT 1

bool memory_units(List *units, Error *error) {
    return folder_list(RUNNERS_FOLDER, units, error);
}

void memory_load(Memory *memory, const char *unit) {
    AUTO_FREE char *path = xasprintf(RUNNERS_FOLDER "/%s", unit);
    Error ignored;
    AUTO_JSON json_t *stored = json_read_file(path, MEMORY_FORMAT, &ignored);
    if (!stored || json_equal(stored, memory->stored))
        return;
    SET_TEXT(memory->root, "%s", text_or(json_text(stored, "root"), ""));
    READ_TEXT(memory->registration, stored, "registration");
    memory->ephemeral = json_flag(stored, "ephemeral");
    SET_TEXT(memory->unit_file, "%s", text_or(json_text(stored, "unit_file"), ""));
    memory->unit_file_changed = json_time(stored, "unit_file_changed");
    memory->connected = json_flag(stored, "connected");
    memory->settled = json_process(stored, "settled");
    memory->used = json_flag(stored, "used");
    memory->took_job = json_flag(stored, "took_job");
    memory->finished_at = json_time(stored, "finished_at");
    json_decref(memory->stored);
    memory->stored = TAKE(stored);
}

void memory_save(Memory *memory, const char *unit) {
    AUTO_JSON json_t *document = json_pack("{si}", "format", MEMORY_FORMAT);
    json_put_text(document, "root", memory->root);
    json_put_text(document, "registration", memory->registration);
    json_put_flag(document, "ephemeral", memory->ephemeral);
    json_put_text(document, "unit_file", memory->unit_file);
    json_put_time(document, "unit_file_changed", memory->unit_file_changed);
    json_put_flag(document, "connected", memory->connected);
    json_put_process(document, "settled", memory->settled);
    json_put_flag(document, "used", memory->used);
    json_put_flag(document, "took_job", memory->took_job);
    json_put_time(document, "finished_at", memory->finished_at);
    AUTO_FREE char *path = xasprintf(RUNNERS_FOLDER "/%s", unit);
    Error ignored;
    if (json_equal(document, memory->stored) || !folder_make(RUNNERS_FOLDER, 0755, &ignored) ||
        !json_write_file(path, document, 0644, &ignored))
        return;
    json_decref(memory->stored);
    memory->stored = TAKE(document);
}

/* The runner reads its keys in any case, and numbers and flags as text too. */
static json_t *read_settings(pid_t listener, const char *root) {
    AUTO_FREE char *path = xasprintf("%s/.runner", root);
    AUTO_CLOSE int fd = process_open_as(listener, path, 0);
    AUTO_BUF Buf text = {0};
    Error ignored;
    if (fd < 0 || !file_read_fd(fd, path, 64 * KIB, &text, &ignored) ||
        !file_check_text(&text, path, &ignored))
        return NULL;
    AUTO_JSON json_t *given = json_parse(&text, path, &ignored);
    json_t *settings = given ? json_object() : NULL, *value = NULL;
    const char *key = NULL;
    json_object_foreach (given, key, value) {
        AUTO_FREE char *lower = text_lower(xstrdup(key));
        json_object_set(settings, lower, value);
    }
    return settings;
}

void memory_read_settings(Memory *memory, pid_t listener) {
    AUTO_JSON json_t *settings = read_settings(listener, memory->root);
    if (!settings)
        return;
    AUTO_LIST List arguments = {0};
    process_arguments(listener, &arguments);
    memory->ephemeral = list_has(&arguments, "--once") || json_flag(settings, "ephemeral") ||
                        text_is_true(json_text(settings, "ephemeral"));
    /* GitHub takes its addresses in any case, and with a slash at the end. */
    AUTO_FREE char *url = text_lower(xstrdup(text_or(json_text(settings, "githuburl"), "github")));
    const char *group = json_text(settings, "poolname");
    AUTO_FREE char *number = xasprintf("number %lld", (long long)json_int(settings, "poolid"));
    SET_TEXT(memory->registration, "%.*s in group %s", (int)strlen(url) - text_ends(url, "/"), url,
             text_or(group, number));
    text_defuse(memory->registration);
}
