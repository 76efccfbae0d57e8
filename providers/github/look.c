/* Finds the runners. The process table decides who is busy: GitHub's flag can be wrong, and hooks get
 * skipped. */
#include "base/file.h"
#include "base/paths.h"
#include "providers/github/github.h"
#include <fcntl.h>

typedef struct {
    Process *items;
    size_t count;
} Table;

Known *github_known(GitHub *github, const char *unit) {
    for (size_t i = 0; i < github->known_count; i++)
        if (text_equal(github->known[i].unit, unit))
            return &github->known[i];
    Known *known = APPEND(github->known, github->known_count);
    SET_TEXT(known->unit, "%s", unit);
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
    if (!runner->listener.pid)
        return;
    ListenerLog *log = &known->log;
    bool readable = listener_log_update(log, runner->listener, known->root);
    /* A frozen Listener can neither collect its Worker nor log the end of the job. */
    bool running = log->running && !has_ended_worker(table, runner->listener.pid);
    runner->connected = log->connected;
    runner->listening = readable && listener_log_listening(log, wall_now());
    /* Without the log, nothing rules a job out. */
    runner->arriving = !runner->worker.pid && (!readable || log->acknowledged || log->received || running);
}

/* A just-in-time Listener writes its settings as it starts, and a job can change them later. */
static void remember(Known *known, Runner *runner) {
    memory_load(&known->memory, known->unit);
    SET_TEXT(known->memory.root, "%s", known->root);
    if (runner->listener.pid && !process_same(known->settled, runner->listener)) {
        memory_read_settings(&known->memory, runner->listener.pid);
        known->settled = runner->connected ? runner->listener : (ProcessId){0};
        memory_save(&known->memory, known->unit);
    }
    SET_TEXT(runner->registration, "%s", known->memory.registration);
}

/* A process that no unit accounts for gets an entry of its own, so that it is never overlooked. */
static void place(const Process *process, Runners *runners) {
    bool listener = text_equal(process->name, LISTENER_NAME);
    Runner *runner = NULL;
    for (Runner *each = runners->items; !runner && each < runners->items + runners->count; each++)
        if (*each->unit && !(listener ? each->listener : each->worker).pid &&
            process_in_unit(process->id.pid, each->unit))
            runner = each;
    if (!runner && !process_alive(process->id))
        return;
    if (!runner)
        runner = APPEND(runners->items, runners->count);
    *(listener ? &runner->listener : &runner->worker) = process->id;
    runner->jobs_are_root |= listener && process_status(process->id.pid, "Uid", 10) == 0;
    runner->frozen |= listener && process->state == 'T';
    runner->stopped = false;
}

/* Between fork and exec, a child still bears its parent's name. */
static bool is_fork(const Table *table, const Process *process) {
    for (const Process *parent = table->items; parent < table->items + table->count; parent++)
        if (parent->id.pid == process->parent)
            return text_equal(parent->name, process->name);
    return false;
}

static bool add_units(GitHub *github, Runners *runners, Error *error) {
    AUTO_FREE Unit *units = NULL;
    size_t count = 0;
    if (!systemd_list(github->systemd, "actions.runner.*.service", &units, &count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        Known *known = github_known(github, units[i].name);
        if (!known->root)
            known->root = systemd_service_property(github->systemd, &units[i], "WorkingDirectory", error);
        if (!known->root)
            return false;
        Runner *runner = APPEND(runners->items, runners->count);
        SET_TEXT(runner->unit, "%s", units[i].name);
        runner->stopped = units[i].stopped;
    }
    return true;
}

bool github_look(RunnerService *service, Runners *runners, Error *error) {
    GitHub *github = (GitHub *)service;
    runners_clear(runners);
    AUTO_FREE Process *processes = NULL;
    size_t count = 0;
    if (!add_units(github, runners, error) || !process_list(&processes, &count, error))
        return false;
    Table table = {processes, count};
    for (const Process *process = processes; process < processes + count; process++)
        if ((text_equal(process->name, LISTENER_NAME) || text_equal(process->name, WORKER_NAME)) &&
            !process_ended(process) && !is_fork(&table, process))
            place(process, runners);
    /* The log is read last: a job that has no Worker in the table yet is then sure to show in it. */
    for (Runner *runner = runners->items; runner < runners->items + runners->count; runner++) {
        Known unknown = {0};
        Known *known = *runner->unit ? github_known(github, runner->unit) : &unknown;
        find_job_url(known, runner, &table);
        if (*runner->unit) {
            read_log(known, runner, &table);
            remember(known, runner);
        }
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
    read_dot_env(runner->listener.pid, github_known((GitHub *)service, runner->unit)->root, &variables);
    size_t from_file = variables.count;
    process_environment(runner->listener.pid, &variables);
    if (variables.count == from_file)
        return HOOKS_UNKNOWN;
    Hooks started = whose(&variables, "ACTIONS_RUNNER_HOOK_JOB_STARTED", HOOKS_FOLDER "/job-started.sh");
    Hooks completed =
        whose(&variables, "ACTIONS_RUNNER_HOOK_JOB_COMPLETED", HOOKS_FOLDER "/job-completed.sh");
    return MAX(started, completed);
}
