/* Starts, drains and restarts the runner. It outlives the runner, since the platform would take the runner's
 * end for a crash, and a run may still be going. */
#include "supervisor/app_parent.h"

#include "base/http_server.h"
#include "base/log.h"
#include "providers/gitlab/gitlab.h"
#include "run/folder.h"
#include "terraform/engine.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_GAP 500
#define RESTART_GAP (2 * SECOND)
#define PROVING_TIME (5 * SECOND)
#define HEALTH_COMMAND_TIMEOUT MINUTE
/* Of the platform's ten seconds. The rest is the runner's, to tell GitLab that its jobs have failed. */
#define SAVING_TIME (7 * SECOND)

typedef struct {
    AppThreads *threads;
    List command, environment;
    char *program;
    HttpServer readiness;
    int signals;
    pid_t child, checker;
    ProcessId manager, told; /* the manager may be the child of a script */
    Account account;
    Http *http;
    Millis start_at, check_at, stopping_since;
    bool healthy, ready, aborted;
} Parent;

static pid_t start(const Parent *parent, const char *program, const List *argv) {
    Error error;
    pid_t child =
        launch(&(Launch){program, -1, argv, &parent->environment, STDOUT_FILENO, STDERR_FILENO, -1}, &error);
    if (child < 0)
        say("%s", error.text);
    return MAX(child, 0);
}

static void reap(Parent *parent) {
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == parent->child) {
            say("the runner has ended with exit code %d", wait_status_code(status));
            parent->child = 0;
            parent->start_at = monotonic_now() + RESTART_GAP;
        } else if (pid == parent->checker) {
            if (status != 0)
                say("the health command has failed with exit code %d", wait_status_code(status));
            parent->checker = 0;
            parent->healthy = status == 0;
            parent->check_at = monotonic_now() + parent->threads->settings.poll_interval;
        }
    }
}

static void take_signals(Parent *parent) {
    struct signalfd_siginfo received;
    while (read(parent->signals, &received, sizeof(received)) > 0) {
        if (received.ssi_signo == SIGCHLD || parent->stopping_since)
            continue;
        parent->stopping_since = monotonic_now();
        size_t runs = run_processes_signal(SIGTERM);
        say("the platform is stopping this instance. Interrupted %zu run%s", runs, plural(runs));
    }
    reap(parent);
}

/* False if the processes cannot be listed. */
static bool find_manager(Parent *parent, size_t *children) {
    AUTO_FREE Process *processes = NULL;
    size_t count = 0;
    Error ignored;
    if (!process_list(&processes, &count, &ignored))
        return false;
    if (!process_alive(parent->manager)) {
        parent->manager = (ProcessId){0};
        parent->account = (Account){0};
    }
    for (const Process *each = processes; each < processes + count && !parent->manager.pid; each++)
        if (gitlab_is_manager(each))
            parent->manager = each->id;
    for (const Process *each = processes; each < processes + count && parent->manager.pid; each++)
        *children += each->parent == parent->manager.pid && !process_ended(each) &&
                     !text_after(each->name, "fleeting-");
    return true;
}

static bool is_connected(const Parent *parent) {
    return parent->manager.pid &&
           (*parent->account.address ? parent->account.connected
                                     : wall_now() - process_start_time(parent->manager) >= PROVING_TIME);
}

static void check_health(Parent *parent) {
    char *command = getenv("LAUNCHPAD_HEALTH_COMMAND");
    if (parent->checker && monotonic_now() > parent->check_at + HEALTH_COMMAND_TIMEOUT)
        kill(-parent->checker, SIGKILL);
    if (parent->healthy || parent->checker || !is_connected(parent) || monotonic_now() < parent->check_at)
        return;
    parent->healthy = text_empty(command);
    parent->check_at = monotonic_now();
    if (!parent->healthy)
        parent->checker = start(parent, "/bin/sh", &(List){(char *[]){"sh", "-c", command, NULL}, 3});
}

/* A manager that has been told to quit takes no more jobs, and ends after its last. */
static void steer(Parent *parent, bool open) {
    if (!open && parent->manager.pid && !process_same(parent->told, parent->manager) &&
        process_signal(parent->manager, SIGQUIT)) {
        parent->told = parent->manager;
        say("intake is closing: the runner takes no new job, and ends after its last");
    }
    if (open && !parent->child && !parent->manager.pid && monotonic_now() >= parent->start_at) {
        parent->child = start(parent, parent->program, &parent->command);
        parent->start_at = monotonic_now() + RESTART_GAP;
        say("intake is open");
    }
    bool late = parent->stopping_since && monotonic_now() - parent->stopping_since >= SAVING_TIME;
    if (parent->stopping_since && !parent->aborted && (late || !run_processes_signal(0))) {
        parent->aborted = true;
        if (!process_signal(parent->manager, SIGTERM) && parent->child)
            kill(-parent->child, SIGTERM);
    }
}

/* Returns whether anything of a job, or a runner that could take one, is left. */
static bool look(Parent *parent) {
    AppThreads *threads = parent->threads;
    pthread_mutex_lock(&threads->lock);
    AppStatus orders = threads->status;
    pthread_mutex_unlock(&threads->lock);
    size_t children = 0;
    if (!find_manager(parent, &children))
        return true;
    if (parent->manager.pid && !parent->stopping_since)
        account_update(&parent->account, parent->manager, parent->http);
    steer(parent, orders.intake == INTAKE_OPEN && !parent->stopping_since);
    check_health(parent);
    /* It stays ready while it drains, or the platform would count it as lost. */
    parent->ready = parent->healthy && orders.has_store;
    size_t runs = run_processes_signal(0);
    bool left = parent->child || parent->manager.pid || runs;
    pthread_mutex_lock(&threads->lock);
    AppStatus *status = &threads->status;
    SET_TEXT(status->closed_for, "%s", orders.intake == INTAKE_CLOSED && !left ? orders.round : "");
    SET_TEXT(status->job_url, "%s", parent->account.job_url);
    status->jobs = MAX(MAX(parent->account.jobs, children), runs);
    status->listening = is_connected(parent) && !process_same(parent->told, parent->manager);
    pthread_mutex_unlock(&threads->lock);
    return left;
}

static const char *answer_readiness(void *parent, Buf *body) {
    return ((Parent *)parent)->ready ? "200 OK" : "503 Service Unavailable";
}

static bool listen_for_readiness_checks(Parent *parent, Error *error) {
    static const HttpRoute routes[] = {{"GET", READY_PATH, NULL, answer_readiness}, {NULL}};
    int64_t port = 0;
    if (!text_to_number(getenv("PORT"), &port) || port < 1 || port > 65535)
        return FAIL(error, ERROR_USAGE, "PORT is not a port. The platform sets it for an app's web process");
    parent->readiness = (HttpServer){routes, parent};
    return http_server_listen(&parent->readiness, &(struct sockaddr_in){AF_INET, htons((uint16_t)port)}) ||
           FAIL_ERRNO(error, "cannot listen on port %d, for the readiness check", (int)port);
}

static bool set_up(Parent *parent, char **command, Error *error) {
    AppThreads *threads = parent->threads;
    if (!getenv("VCAP_APPLICATION") || !foundry_is_guid(getenv("CF_INSTANCE_GUID")))
        return FAIL(error, ERROR_USAGE,
                    "with a command, launchpadd must be the start command of an app on Cloud Foundry");
    setenv(APP_VARIABLE, "self", 1); /* for the jobs */
    list_extend(&parent->command, command);
    list_extend(&parent->environment, environ);
    if (!app_settings_read(&threads->settings, error) || !(parent->program = program_find(*command, error)) ||
        !(threads->foundry = (Foundry *)foundry_open(NULL, error)) ||
        !(threads->store = foundry_app_store(threads->foundry, error)) ||
        !listen_for_readiness_checks(parent, error))
        return false;
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    parent->signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    parent->http = http_new(&threads->foundry->network);
    pthread_t thread;
    return (parent->signals >= 0 && pthread_create(&thread, NULL, app_rollout_loop_main, threads) == 0) ||
           FAIL(error, ERROR_FAILED, "cannot start a thread");
}

int parent_main(char **command) {
    static AppThreads threads = {PTHREAD_MUTEX_INITIALIZER};
    static Parent parent = {&threads};
    Error error;
    if (!set_up(&parent, command, &error))
        return say_error(&error);
    struct pollfd waits[] = {{parent.readiness.events, POLLIN, 0}, {parent.signals, POLLIN, 0}};
    for (Millis look_at = 0;; poll(waits, COUNT(waits), (int)MAX(look_at - monotonic_now(), 0))) {
        http_server_serve(&parent.readiness, 0);
        take_signals(&parent);
        if (monotonic_now() < look_at)
            continue;
        if (!look(&parent) && parent.stopping_since)
            _exit(EXIT_DONE); /* the rollout loop may be in mid-request */
        look_at = monotonic_now() + (parent.stopping_since ? LOOK_GAP / 5 : LOOK_GAP);
    }
}
