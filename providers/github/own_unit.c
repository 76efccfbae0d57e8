/* Whether a unit of any name is a runner's own, and so may be stopped and started. A job can put a process
 * named like a Listener into other units, such as cron's. So it takes root's word, in the unit's settings. */
#include "base/file.h"
#include "providers/github/github.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#define SCRIPT_LIMIT (256 * KIB)

char *listener_root(pid_t listener) {
    AUTO_FREE char *program = process_program(listener);
    const char *root = program ? dirname(dirname(program)) : NULL;
    return root && *root == '/' && root[1] ? xstrdup(root) : NULL;
}

static bool is_roots(const struct stat *file) {
    return file->st_uid == 0 && !(file->st_mode & S_IWOTH) &&
           (!(file->st_mode & S_IWGRP) || file->st_gid == 0);
}

/* When the file was last changed, or 0 unless only root can change it. */
static Millis changed_by_root(const char *path) {
    struct stat file;
    if (text_empty(path) || stat(path, &file) < 0 || !is_roots(&file))
        return 0;
    return MAX(file.st_mtim.tv_sec * SECOND + file.st_mtim.tv_nsec / 1000000, 1);
}

bool own_unit_is_unchanged(const Memory *memory) {
    return memory->unit_file_changed && changed_by_root(memory->unit_file) == memory->unit_file_changed;
}

static bool descends_from(pid_t pid, pid_t ancestor) {
    Process process;
    for (int depth = 0; depth < 16 && process_read(pid, &process); depth++, pid = process.parent)
        if (pid == ancestor)
            return true;
    return false;
}

/* The unit's command, and the scripts that it names, read with the rights of the process that runs them. One
 * that a job can write counts only if the unit runs as the job's user, who could end it anyway. */
static void read_command(const ServiceFacts *service, pid_t listener, Buf *text) {
    bool same_user = process_status(service->main_pid, "Uid", 10) == process_status(listener, "Uid", 10);
    for (size_t i = 0; i < service->command.count; i++) {
        const char *word = service->command.items[i];
        AUTO_CLOSE int fd = *word == '/' ? process_open_as(service->main_pid, word, O_NOFOLLOW) : -1;
        AUTO_BUF Buf script = {0};
        struct stat file;
        Error ignored;
        buf_printf(text, "%s\n", word);
        if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && (same_user || is_roots(&file)) &&
            file_read_fd(fd, word, SCRIPT_LIMIT, &script, &ignored) &&
            (text_after(script.data, "#!") || text_ends(word, ".sh")))
            buf_printf(text, "%s\n", buf_text(&script));
    }
}

static bool is_for_runner(const ServiceFacts *service, pid_t listener, const char *root) {
    /* systemd puts a mark before a folder that may be missing. */
    const char *given = text_or(service->folder, "");
    AUTO_FREE char *folder = realpath(given + strspn(given, "!-"), NULL);
    AUTO_BUF Buf command = {0};
    read_command(service, listener, &command);
    const char *text = buf_text(&command);
    bool starts = strstr(text, "run.sh") || strstr(text, "runsvc.sh") || strstr(text, LISTENER_NAME);
    return text_equal(folder, root) ||
           (starts && (strstr(text, root) || strstr(text, "--jitconfig") || strstr(text, "config.sh")));
}

/* NULL if there is none. */
static const char *objection(const ServiceFacts *service, pid_t listener, const char *root) {
    if (service->transient)
        return "which has no file to start it from";
    if (!changed_by_root(service->file))
        return "whose file others than root can change";
    if (text_equal(service->type, "oneshot") || !descends_from(listener, service->main_pid))
        return "which has only left it running";
    return is_for_runner(service, listener, root) ? NULL : "whose settings do not name this runner";
}

bool own_unit_find(GitHub *github, Runner *runner, Error *error) {
    pid_t listener = runner->listener.pid;
    AUTO_FREE char *root = listener_root(listener);
    AUTO(service_facts_clear) ServiceFacts service = {0};
    Unit unit;
    if (!root)
        return true;
    if (!systemd_unit_of(github->systemd, listener, &unit, error))
        return error->kind == ERROR_NOT_FOUND || !process_alive(runner->listener);
    if (!text_ends(unit.name, ".service") || !process_in_unit(listener, unit.name))
        return true;
    if (!systemd_describe(github->systemd, &unit, &service, error))
        return false;
    Known *known = github_known(github, unit.name);
    const char *why = known->listed ? "which holds another runner" : objection(&service, listener, root);
    if (why) {
        SET_TEXT(runner->stray_reason, "is in %s, %s", unit.name, why);
        SET_TEXT(
            runner->stray_remedy,
            "stop it once it is idle, and install it with svc.sh, or in a unit of its own that root owns and "
            "that has WorkingDirectory=%s",
            root);
        text_defuse(runner->stray_remedy);
        return true;
    }
    memory_load(&known->memory, unit.name);
    SET_TEXT(known->memory.unit_file, "%s", service.file);
    known->memory.unit_file_changed = changed_by_root(service.file);
    known->unit = unit;
    known->listed = true;
    SET_TEXT(runner->unit, "%s", unit.name);
    return true;
}
