#include "recovery/engines.h"

#include "providers/runner.h"
#include "terraform/engine.h"
#include "terraform/workspace.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define VISIT_TIMEOUT (20 * SECOND)

bool engines_list(ProcessId **engines, size_t *count, Error *error) {
    AUTO_FREE Process *processes = NULL;
    size_t total = 0;
    if (!process_list(&processes, &total, error))
        return false;
    for (size_t i = 0; i < total; i++)
        if (engine_is_process(&processes[i]))
            *APPEND(*engines, *count) = processes[i].id;
    return true;
}

bool local_engine_open(ProcessId id, LocalEngine *engine) {
    AUTO_FREE char *link = xasprintf("/proc/%d/cwd", id.pid);
    AUTO_LIST List argv = {0};
    int64_t uid = process_status(id.pid, "Uid", 10), gid = process_status(id.pid, "Gid", 10);
    *engine = (LocalEngine){id, (uid_t)uid, (gid_t)gid, open(link, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    process_environment(id.pid, &engine->environment);
    process_arguments(id.pid, &argv);
    engine->options = engine_options(&argv, &engine->environment);
    return uid >= 0 && gid >= 0 && engine->folder >= 0 && process_alive(id);
}

void local_engine_clear(LocalEngine *engine) {
    close_descriptor(&engine->folder);
    list_clear(&engine->environment);
}

static bool become_its_user(const LocalEngine *engine) {
    const struct passwd *user = getpwuid(engine->uid);
    if (geteuid() != 0)
        return true;
    return (user ? initgroups(user->pw_name, engine->gid) : setgroups(0, NULL)) == 0 &&
           setresgid(engine->gid, engine->gid, engine->gid) == 0 &&
           setresuid(engine->uid, engine->uid, engine->uid) == 0 &&
           prctl(PR_SET_DUMPABLE, 0) == 0; /* its memory holds root's tokens */
}

json_t *local_engine_visit(const LocalEngine *engine, EngineTask *task, const void *context) {
    AUTO_CLOSE int out = memfd_create("launchpad-visit", MFD_CLOEXEC);
    pid_t child = out >= 0 ? fork() : -1;
    if (child == 0) {
        json_t *result =
            become_its_user(engine) && fchdir(engine->folder) == 0 ? task(engine, context) : NULL;
        _exit(!result || json_dumpfd(result, out, JSON_COMPACT) != 0);
    }
    AUTO_CLOSE int watch = child > 0 ? process_watch(process_id(child)) : -1;
    if (watch >= 0 && poll(&(struct pollfd){watch, POLLIN, 0}, 1, (int)VISIT_TIMEOUT) == 0)
        kill(child, SIGKILL);
    int status = 1;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0 || lseek(out, 0, SEEK_SET) < 0)
        return NULL;
    return json_loadfd(out, 0, NULL);
}

static json_t *locate(const LocalEngine *engine, const void *context) {
    AUTO(state_spot_clear) StateSpot spot = {0};
    Error ignored;
    AUTO(plan_file_clear) PlanFile plan = {0};
    AUTO_CLOSE int saved = open(engine->options.plan_file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (engine->options.elsewhere ||
        !(plan_file_read(saved, &plan) ? workspace_locate_plan(&plan, &engine->environment, &spot, &ignored)
                                       : workspace_locate(".", &engine->environment, &spot, &ignored)))
        return NULL;
    AUTO_FREE char *name = state_name(spot.backend_name, spot.key);
    char job_url[256] = "";
    job_url_from(&engine->environment, job_url, sizeof(job_url));
    json_t *result = json_object();
    json_put_text(result, "state", name);
    json_put_text(result, "table", text_or(json_text(spot.saved, "config.dynamodb_table"), ""));
    json_put_text(result, "job_url", text_or(job_url, NULL));
    return result;
}

json_t *local_engine_state(const LocalEngine *engine) {
    return local_engine_visit(engine, locate, NULL);
}

bool engine_has_child(ProcessId engine, bool provider) {
    AUTO_FREE Process *processes = NULL;
    size_t count = 0;
    Error ignored;
    if (!process_list(&processes, &count, &ignored))
        return false;
    for (const Process *each = processes; each < processes + count; each++)
        if (each->parent == engine.pid && !process_ended(each) &&
            (!provider || text_after(each->name, "terraform-provi")))
            return process_alive(engine);
    return false;
}

bool other_engine_may_hold(ProcessId except, const char *state, Millis began) {
    AUTO_FREE ProcessId *engines = NULL;
    size_t count = 0;
    Error ignored;
    if (!engines_list(&engines, &count, &ignored))
        return true;
    for (size_t i = 0; i < count; i++) {
        if (process_same(engines[i], except) || process_start_time(engines[i]) > began + 20)
            continue;
        AUTO(local_engine_clear) LocalEngine engine = {.folder = -1};
        AUTO_JSON json_t *where = local_engine_open(engines[i], &engine) ? local_engine_state(&engine) : NULL;
        if (process_alive(engines[i]) && (!where || text_equal(json_text(where, "state"), state)))
            return true;
    }
    return false;
}

bool engines_may_hold(const char *state, Millis began) {
    return other_engine_may_hold((ProcessId){0}, state, began);
}
