/* Finds the runners. The process table decides who is busy: GitHub's flag can be wrong, and hooks get
 * skipped. */
#include "base/file.h"
#include "base/paths.h"
#include "providers/github/github.h"

#include <fcntl.h>
#include <fnmatch.h>

#define SVC_UNITS "actions.runner.*.service"

typedef struct {
    Process *items;
    size_t count;
} Table;

Known *github_known(GitHub *github, const char *unit) {
    for (size_t i = 0; i < github->known_count; i++)
        if (text_equal(github->known[i].unit.name, unit))
            return &github->known[i];
    Known *known = APPEND(github->known, github->known_count);
    SET_TEXT(known->unit.name, "%s", unit);
    return known;
}

/* Only the Worker's steps and hooks have the job's variables, so the URL is kept between them. */
static void find_job_url(Known *known, Runner *runner, const Table *table) {
    if (!process_same(known->worker, runner->worker))
        *known->job_url = '\0';
    known->worker = runner->worker;
    for (size_t i = 0; i < table->count && runner->worker.pid && !*known->job_url; i++) {
        if (table->items[i].parent != runner->worker.pid)
            continue;
        AUTO_LIST List environment = {0};
        process_environment(table->items[i].id.pid, &environment);
        job_url_from(&environment, known->job_url, sizeof(known->job_url));
    }
    SET_TEXT(runner->job_url, "%s", known->job_url);
}

static bool has_ended_worker(const Table *table, pid_t listener) {
    for (const Process *process = table->items; process < table->items + table->count; process++)
        if (process->parent == listener && process_ended(process) && text_equal(process->name, WORKER_NAME))
            return true;
    return false;
}

static void read_log(Known *known, Runner *runner, const Table *table) {
    ListenerLog *log = &known->log;
    if (!runner->listener.pid) {
        *log = (ListenerLog){0};
        return;
    }
    bool readable = listener_log_update(log, runner->listener, known->memory.root);
    /* A frozen Listener can neither collect its Worker nor log the end of the job. */
    bool running = log->running && !has_ended_worker(table, runner->listener.pid);
    runner->listening = readable && listener_log_listening(log, wall_now());
    /* Without the log, nothing rules a job out. */
    runner->arriving =
        !runner->worker.pid && (!readable || listener_log_has_job_coming(log, wall_now()) || running);
}

static bool describe(GitHub *github, Runner *runner, const Table *table, Error *error) {
    Known *known = github_known(github, runner->unit);
    bool is_new = runner->listener.pid && !process_same(known->memory.settled, runner->listener);
    AUTO_FREE char *root = is_new ? listener_root(runner->listener.pid) : NULL;
    if (root)
        SET_TEXT(known->memory.root, "%s", root);
    find_job_url(known, runner, table);
    read_log(known, runner, table);
    /* A just-in-time Listener writes its settings as it starts, and a job can change them later. */
    if (is_new) {
        memory_read_settings(&known->memory, runner->listener.pid);
        known->memory.settled = known->log.connected ? runner->listener : (ProcessId){0};
    }
    SET_TEXT(runner->registration, "%s", known->memory.registration);
    if (!health_judge(github, known, runner, error))
        return false;
    memory_save(&known->memory, runner->unit);
    return true;
}

/* A process that no unit accounts for gets an entry of its own, so that it is never overlooked. */
static bool place(GitHub *github, const Process *process, Runners *runners, Error *error) {
    bool listener = text_equal(process->name, LISTENER_NAME);
    Runner *runner = NULL;
    for (Runner *each = runners->items; !runner && each < runners->items + runners->count; each++)
        if (*each->unit && !(listener ? each->listener : each->worker).pid &&
            process_in_unit(process->id.pid, each->unit))
            runner = each;
    if (!runner && !process_alive(process->id))
        return true;
    if (!runner)
        runner = APPEND(runners->items, runners->count);
    *(listener ? &runner->listener : &runner->worker) = process->id;
    runner->jobs_are_root |= listener && process_status(process->id.pid, "Uid", 10) == 0;
    runner->frozen |= listener && process->state == 'T' && process_frozen(process->id.pid);
    runner->stopped = false;
    return *runner->unit || !listener || own_unit_find(github, runner, error);
}

/* Between fork and exec, a child still bears its parent's name. */
static bool is_fork(const Table *table, const Process *process) {
    for (const Process *parent = table->items; parent < table->items + table->count; parent++)
        if (parent->id.pid == process->parent)
            return text_equal(parent->name, process->name);
    return false;
}

static bool add_units(GitHub *github, const char *pattern, Runners *runners, Error *error) {
    AUTO_FREE Unit *units = NULL;
    size_t count = 0;
    if (!systemd_list(github->systemd, pattern, &units, &count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        Known *known = github_known(github, units[i].name);
        memory_load(&known->memory, units[i].name);
        if (!*known->memory.root) {
            AUTO_FREE char *root =
                systemd_service_property(github->systemd, &units[i], "WorkingDirectory", error);
            if (!root)
                return false;
            SET_TEXT(known->memory.root, "%s", root);
        }
        known->unit = units[i];
        known->listed = true;
        Runner *runner = APPEND(runners->items, runners->count);
        SET_TEXT(runner->unit, "%s", units[i].name);
        runner->stopped = units[i].stopped;
    }
    return true;
}

/* Those that svc.sh has named, and those of other names that have held a runner. */
static bool add_known_units(GitHub *github, Runners *runners, Error *error) {
    AUTO_LIST List stored = {0};
    if (!memory_units(&stored, error))
        return false;
    for (size_t i = 0; i < stored.count; i++)
        if (text_ends(stored.items[i], ".service") && fnmatch(SVC_UNITS, stored.items[i], 0) != 0)
            memory_load(&github_known(github, stored.items[i])->memory, stored.items[i]);
    AUTO_LIST List patterns = {0};
    list_add(&patterns, SVC_UNITS);
    for (Known *known = github->known; known < github->known + github->known_count; known++) {
        known->listed = false;
        if (own_unit_is_unchanged(&known->memory) && fnmatch(SVC_UNITS, known->unit.name, 0) != 0)
            list_add(&patterns, known->unit.name);
    }
    for (size_t i = 0; i < patterns.count; i++)
        if (!add_units(github, patterns.items[i], runners, error))
            return false;
    return true;
}

/* Listeners first, since a Worker's unit may be known only by its Listener. */
static bool place_all(GitHub *github, const Table *table, Runners *runners, Error *error) {
    const char *names[] = {LISTENER_NAME, WORKER_NAME};
    for (size_t i = 0; i < COUNT(names); i++)
        for (const Process *process = table->items; process < table->items + table->count; process++)
            if (text_equal(process->name, names[i]) && !process_ended(process) && !is_fork(table, process) &&
                !place(github, process, runners, error))
                return false;
    return true;
}

bool github_look(RunnerService *service, Runners *runners, Error *error) {
    GitHub *github = (GitHub *)service;
    runners_clear(runners);
    AUTO_FREE Process *processes = NULL;
    size_t count = 0;
    if (!add_known_units(github, runners, error) || !process_list(&processes, &count, error))
        return false;
    Table table = {processes, count};
    if (!place_all(github, &table, runners, error))
        return false;
    /* The log is read last: a job that has no Worker in the table yet is then sure to show in it. */
    for (Runner *runner = runners->items; runner < runners->items + runners->count; runner++) {
        if (!*runner->unit)
            find_job_url(&(Known){0}, runner, &table);
        else if (!describe(github, runner, &table, error))
            return false;
    }
    return true;
}

/* A Listener takes its hooks from the .env file in its folder, and else from its unit's environment. */
static void read_dot_env(pid_t listener, const char *root, List *variables) {
    AUTO_FREE char *path = xasprintf("%s/.env", root);
    AUTO_CLOSE int fd = process_open_as(listener, path, O_NOFOLLOW);
    AUTO_BUF Buf text = {0};
    Error ignored;
    if (fd < 0 || !file_read_fd(fd, path, 256 * KIB, &text, &ignored))
        return;
    char *rest = NULL;
    for (char *line = strtok_r(text.data, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
        list_add(variables, line);
}

static Hooks whose(const List *variables, const char *name, const char *ours) {
    const char *path = environment_get(variables, name);
    if (text_empty(path))
        return HOOKS_NONE;
    return text_equal(path, ours) ? HOOKS_OURS : HOOKS_FOREIGN;
}

Hooks github_hooks(RunnerService *service, const Runner *runner) {
    AUTO_LIST List variables = {0};
    read_dot_env(runner->listener.pid, github_known((GitHub *)service, runner->unit)->memory.root,
                 &variables);
    size_t from_file = variables.count;
    process_environment(runner->listener.pid, &variables);
    if (variables.count == from_file)
        return HOOKS_UNKNOWN;
    Hooks started = whose(&variables, "ACTIONS_RUNNER_HOOK_JOB_STARTED", HOOKS_FOLDER "/job-started.sh");
    Hooks completed =
        whose(&variables, "ACTIONS_RUNNER_HOOK_JOB_COMPLETED", HOOKS_FOLDER "/job-completed.sh");
    return MAX(started, completed);
}
