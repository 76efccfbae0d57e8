/* A Listener takes its hooks from the .env file in its folder, and else from its unit's environment. */
#include "providers/github/github.h"

#include "base/file.h"
#include "base/paths.h"

#include <fcntl.h>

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
