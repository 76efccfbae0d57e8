/* Finds the managers and drains them. A manager that gets SIGQUIT exits after its last job, so a stopped unit
 * proves that no job is left, whatever was seen of them. */
#include "providers/gitlab/gitlab.h"

#include <signal.h>

/* With no account of its own, one that has lasted this long has at least read its configuration. */
#define PROVING_TIME (5 * SECOND)

typedef struct {
    Unit *units;
    Process *processes;
    size_t unit_count, process_count;
} Scene;

static void scene_clear(Scene *scene) {
    free(scene->units);
    free(scene->processes);
}

/* Not every gitlab-runner-*.service, since clean-up jobs and monitors have such names too. */
static bool list_units(GitLab *gitlab, Scene *scene, Error *error) {
    return systemd_list(gitlab->systemd, MANAGER_NAME "[.@]*service", &scene->units, &scene->unit_count,
                        error);
}

static Manager *remembered(GitLab *gitlab, const char *unit) {
    for (size_t i = 0; i < gitlab->manager_count; i++)
        if (text_equal(gitlab->managers[i].unit, unit))
            return &gitlab->managers[i];
    Manager *manager = APPEND(gitlab->managers, gitlab->manager_count);
    SET_TEXT(manager->unit, "%s", unit);
    return manager;
}

/* A manager is root as a rule, and starts each shell as its --user. */
static bool keeps_root(pid_t pid) {
    AUTO_LIST List arguments = {0};
    process_arguments(pid, &arguments);
    const char *user = environment_get(&arguments, "--user");
    for (size_t i = 0; i + 1 < arguments.count; i++)
        if (text_equal(arguments.items[i], "--user") || text_equal(arguments.items[i], "-u"))
            user = arguments.items[i + 1];
    return process_status(pid, "Uid", 10) == 0 && text_equal(text_or(user, "root"), "root");
}

/* Only a unit's main process gets its stop signal. */
static bool find_process(GitLab *gitlab, const Unit *unit, Manager *manager, Error *error) {
    if (process_alive(manager->process))
        return true;
    uint64_t pid = 0;
    Process process;
    if (!unit->stopped && !systemd_service_number(gitlab->systemd, unit, "MainPID", 'u', &pid, error))
        return false;
    manager->process =
        process_read((pid_t)pid, &process) && gitlab_is_manager(&process) ? process.id : (ProcessId){0};
    manager->account = (Account){0};
    manager->jobs_are_root = manager->process.pid && keeps_root(manager->process.pid);
    return true;
}

/* The shell and custom executors start a child for each stage. An autoscaler's plugin is always there. */
static void count_children(const Scene *scene, Runner *runner) {
    size_t children = 0;
    for (const Process *each = scene->processes; each < scene->processes + scene->process_count; each++) {
        if (each->parent != runner->listener.pid || process_ended(each) ||
            text_after(each->name, "fleeting-"))
            continue;
        children++;
        runner->worker = each->id;
    }
    runner->jobs = MAX(runner->jobs, children);
}

/* By descent, since su moves a job out of the unit. */
static bool descends_from(const Scene *scene, const Process *process, pid_t ancestor) {
    for (int depth = 0; process && process->parent != ancestor && depth < 8; depth++) {
        const Process *parent = NULL;
        for (size_t i = 0; !parent && i < scene->process_count; i++)
            parent = scene->processes[i].id.pid == process->parent ? &scene->processes[i] : NULL;
        process = parent;
    }
    return process && process->parent == ancestor;
}

/* A stage's shell sets the job's variables itself, so only what it starts has them. */
static void find_job_url(const Scene *scene, Runner *runner) {
    for (size_t i = 0; i < scene->process_count && runner->jobs && !*runner->job_url; i++) {
        AUTO_LIST List environment = {0};
        if (descends_from(scene, &scene->processes[i], runner->listener.pid))
            process_environment(scene->processes[i].id.pid, &environment);
        gitlab_job_url(&environment, runner->job_url, sizeof(runner->job_url));
    }
}

static void describe(GitLab *gitlab, const Scene *scene, Manager *manager, Runner *runner) {
    Account *account = &manager->account;
    if (!gitlab->http)
        gitlab->http = http_new(&gitlab->network);
    account_update(account, manager->process, gitlab->http);
    runner->listener = manager->process;
    runner->stopped = false;
    runner->jobs_are_root = manager->jobs_are_root;
    if (*account->address) {
        runner->polled = true;
        runner->connected = account->connected;
        runner->jobs = account->jobs;
        SET_TEXT(runner->job_url, "%s", account->job_url);
        if (monotonic_now() < account->next_ask) /* it has stopped answering */
            count_children(scene, runner);
        return;
    }
    runner->connected = wall_now() - process_start_time(manager->process) >= PROVING_TIME;
    runner->doubt = "serves no metrics, so a job in a container or on another machine does not protect this "
                    "instance, and a bad token passes for healthy";
    runner->remedy =
        "put this at the top of config.toml, and restart the runner: listen_address = \"127.0.0.1:9252\"";
    count_children(scene, runner);
    find_job_url(scene, runner);
    if (*runner->job_url || !runner->jobs)
        SET_TEXT(account->job_url, "%s", runner->job_url);
    SET_TEXT(runner->job_url, "%s", account->job_url); /* kept for the gaps between a job's commands */
}

/* Between fork and exec, a child still looks like its parent. */
static bool is_stray(const Runners *runners, const Process *process) {
    for (size_t i = 0; i < runners->count; i++)
        if (runners->items[i].listener.pid && (runners->items[i].listener.pid == process->id.pid ||
                                               runners->items[i].listener.pid == process->parent))
            return false;
    return gitlab_is_manager(process) && process_alive(process->id);
}

static bool look(RunnerService *service, Runners *runners, Error *error) {
    GitLab *gitlab = (GitLab *)service;
    AUTO(scene_clear) Scene scene = {0};
    runners_clear(runners);
    if (!process_list(&scene.processes, &scene.process_count, error) || !list_units(gitlab, &scene, error))
        return false;
    for (const Unit *unit = scene.units; unit < scene.units + scene.unit_count; unit++) {
        Manager *manager = remembered(gitlab, unit->name);
        if (!find_process(gitlab, unit, manager, error))
            return false;
        Runner *runner = APPEND(runners->items, runners->count);
        SET_TEXT(runner->unit, "%s", unit->name);
        runner->stopped = unit->stopped;
        if (manager->process.pid)
            describe(gitlab, &scene, manager, runner);
        runner->listening = runner->connected && !unit->stopping;
    }
    for (const Process *each = scene.processes; each < scene.processes + scene.process_count; each++) {
        if (!is_stray(runners, each))
            continue;
        Runner *runner = APPEND(runners->items, runners->count);
        runner->listener = each->id;
        count_children(&scene, runner);
    }
    return true;
}

/* Our generator's drop-in sets these. Any other way to stop would abort the jobs. */
static bool check_drains(Systemd *systemd, const Unit *unit, Error *error) {
    uint64_t signal = 0, timeout = 0;
    AUTO_FREE char *mode = systemd_service_property(systemd, unit, "KillMode", error);
    if (!mode || !systemd_service_number(systemd, unit, "KillSignal", 'i', &signal, error) ||
        !systemd_service_number(systemd, unit, "TimeoutStopUSec", 't', &timeout, error))
        return false;
    return (signal == SIGQUIT && timeout == UINT64_MAX && text_equal(mode, "process")) ||
           FAIL(error, ERROR_FAILED,
                "stopping %s would abort its jobs. It needs KillSignal=SIGQUIT, KillMode=process and "
                "TimeoutStopSec=infinity. See what overrides them with: systemctl cat %s",
                unit->name, unit->name);
}

static bool stop_idle(RunnerService *service, Error *error) {
    GitLab *gitlab = (GitLab *)service;
    AUTO(scene_clear) Scene scene = {0};
    if (!list_units(gitlab, &scene, error))
        return false;
    /* Also one that is stopping: a start may be queued behind that. */
    for (const Unit *unit = scene.units; unit < scene.units + scene.unit_count; unit++)
        if (!unit->stopped &&
            !(check_drains(gitlab->systemd, unit, error) && systemd_stop(gitlab->systemd, unit->name, error)))
            return false;
    return true;
}

static Hooks hooks(RunnerService *service, const Runner *runner) {
    return HOOKS_IN_PIPELINE;
}

static void destroy(RunnerService *service) {
    GitLab *gitlab = (GitLab *)service;
    if (gitlab->http)
        gitlab->http->destroy(gitlab->http);
    free(gitlab->managers);
    free(gitlab);
}

RunnerService *gitlab_service_new(Systemd *systemd) {
    GitLab *gitlab = xcalloc(1, sizeof(*gitlab));
    *gitlab = (GitLab){{look, stop_idle, .hooks = hooks, .destroy = destroy}, systemd};
    return &gitlab->service;
}
