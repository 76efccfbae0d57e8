#include "run/recorder_link.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

static int spawn(const RunProcess *run, const char *role, const int *from, pid_t *pid) {
    static const int to[] = {STDIN_FILENO, RECORDER_PLAN_FD, RECORDER_JSON_FD};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    int moved[COUNT(to)]; /* any of them may sit on a number that another is about to take */
    for (size_t i = 0; i < COUNT(to); i++)
        if ((moved[i] = fcntl(from[i], F_DUPFD_CLOEXEC, RECORDER_JSON_FD + 1)) >= 0)
            posix_spawn_file_actions_adddup2(&actions, moved[i], to[i]);
    AUTO_FREE char *name = xasprintf("launchpad-%s", role), *flag = xasprintf("--%s", role);
    int code = posix_spawn(pid, run->recorder_program, &actions, &attributes, (char *[]){name, flag, NULL},
                           run->environment.items);
    for (size_t i = 0; i < COUNT(to); i++)
        close_descriptor(&moved[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return code;
}

int run_spawn_helper(const RunProcess *run, const char *role, const int passed[static 2], pid_t *pid,
                     Error *error) {
    int pair[2] = {-1, -1};
    int code = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0
                   ? errno
                   : spawn(run, role, (int[]){pair[1], passed[0], passed[1]}, pid);
    close_descriptor(&pair[1]);
    if (code == 0)
        return pair[0];
    close_descriptor(&pair[0]);
    *pid = 0;
    error_set(error, ERROR_FAILED, "cannot run %s: %s", run->recorder_program, strerror(code));
    return -1;
}
