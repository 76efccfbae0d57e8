#include "terraform/keeper.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/paths.h"
#include "terraform/apply_args.h"
#include "terraform/guard.h"
#include "terraform/run.h"
#include "terraform/scribe_link.h"
#include "terraform/sentinel_link.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int order_file(const json_t *order, Error *error) {
    AUTO_FREE char *text = json_line(order);
    AUTO_CLOSE int fd = memfd_create("launchpad-order", MFD_CLOEXEC);
    if (fd >= 0 && write_all(fd, text, strlen(text)) && lseek(fd, 0, SEEK_SET) == 0)
        return take_descriptor(&fd);
    error_set_errno(error, "cannot pass the run to its keeper");
    return -1;
}

static bool read_order(Keeper *keeper, Error *error) {
    AUTO_BUF Buf text = {0};
    if (!file_read_fd(STDIN_FILENO, "the order", 2 * MESSAGE_LIMIT, &text, error) ||
        !(keeper->order = json_parse(&text, "the order", error)))
        return false;
    /* systemd keeps this file open, and it holds the job's secrets. */
    if (ftruncate(STDIN_FILENO, 0) < 0)
        return FAIL_ERRNO(error, "cannot erase the order");
    return true;
}

static bool redirect(const Keeper *keeper, const char *name, int target, Error *error) {
    AUTO_FREE char *path = xasprintf("%s/%s", json_text(keeper->order, "folder"), name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    return (fd >= 0 && dup2(fd, target) >= 0) || FAIL_ERRNO(error, "cannot open %s", path);
}

/* The caller's own ids as the kernel reported them, which may be fewer than the user database grants. */
static bool become_user(const json_t *user, Error *error) {
    const json_t *listed = json_at(user, "groups");
    AUTO_FREE gid_t *groups = xcalloc(json_array_size(listed), sizeof(gid_t));
    for (size_t i = 0; i < json_array_size(listed); i++)
        groups[i] = (gid_t)json_integer_value(json_array_get(listed, i));
    uid_t uid = (uid_t)json_int(user, "uid");
    gid_t gid = (gid_t)json_int(user, "gid");
    if (setgroups(json_array_size(listed), groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0 ||
        (json_flag(user, "no_new_privileges") && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0))
        return FAIL_ERRNO(error, "cannot become user %u", uid);
    return true;
}

static bool settle_in(Keeper *keeper, Error *error) {
    const json_t *order = keeper->order;
    if (!redirect(keeper, "stdout", STDOUT_FILENO, error) ||
        !redirect(keeper, json_flag(order, "merge_output") ? "stdout" : "stderr", STDERR_FILENO, error) ||
        (json_at(order, "user") && !become_user(json_at(order, "user"), error)))
        return false;
    /* Root's part ends here. The user can signal this process but not trace it, so `events` stays ours. */
    prctl(PR_SET_DUMPABLE, 0);
    AUTO_LIST List variables = {0};
    if (!list_unpack(json_text(order, "command"), &keeper->command) || keeper->command.count < 2 ||
        !list_unpack(json_text(order, "environment"), &variables))
        return FAIL(error, ERROR_USAGE, "the request holds no readable command and environment");
    /* The runner kills whatever bears its tracking id when the job ends. */
    for (size_t i = 0; i < variables.count; i++)
        if (!text_after(variables.items[i], "RUNNER_TRACKING_ID=") &&
            !text_after(variables.items[i], "LAUNCHPAD_RUN_ID="))
            list_add(&keeper->environment, variables.items[i]);
    list_addf(&keeper->environment, "LAUNCHPAD_RUN_ID=%s", json_text(order, "id"));
    umask((mode_t)json_int(order, "umask") & 0777);
    if (chdir(keeper->command.items[0]) < 0)
        return FAIL_ERRNO(error, "cannot enter %s", keeper->command.items[0]);
    keeper->program = open(keeper->command.items[1], O_PATH | O_CLOEXEC);
    return true;
}

/* For a command whose state is not known. The scribe tells for an apply. */
static bool credentials_outlive_job(const List *environment, const char *fleet) {
    static const char *const lasting[] = {
        "ARM_CLIENT_SECRET", "ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_SECRET_FILE_PATH",
        "ARM_CLIENT_CERTIFICATE_PATH"}; /* a file is read once, at the start */
    if (text_is_true(environment_get(environment, "ARM_USE_OIDC")) ||
        !text_empty(environment_get(environment, "AWS_SESSION_TOKEN")) ||
        !text_empty(environment_get(environment, "AWS_WEB_IDENTITY_TOKEN_FILE")))
        return false;
    for (size_t i = 0; i < COUNT(lasting); i++)
        if (!text_empty(environment_get(environment, lasting[i])))
            return true;
    return text_after(fleet, "arn:") || text_is_true(environment_get(environment, "ARM_USE_MSI"));
}

static void watch_job(Keeper *keeper) {
    ProcessId worker = json_process(keeper->order, "worker");
    keeper->worker = process_watch(worker);
    keeper->job_ended = worker.pid && keeper->worker < 0;
    if (!credentials_outlive_job(&keeper->environment, json_text(keeper->order, "fleet")))
        keeper->credential_lifetime = json_int(keeper->order, "credential_lifetime_ms");
    if (!text_equal(json_text(keeper->order, "on_cancel"), "interrupt"))
        return;
    run_record(keeper->events, json_pack("{ss}", "on_cancel", "interrupt"));
    keeper->watched = process_watch(json_process(keeper->order, "client"));
    keeper->interrupted = keeper->watched < 0;
}

/* A wrapper that forwards signals would turn one sent to the whole group into two. */
static pid_t whom_to_interrupt(const Keeper *keeper, pid_t child) {
    if (text_ends(keeper->command.items[1], "/terragrunt"))
        return child;
    ProcessId engine = engine_in_group(child);
    bool wrapped = engine.pid && engine.pid != child && text_equal(json_text(keeper->order, "kind"), "apply");
    return wrapped ? engine.pid : -child;
}

/* Once only: a second interrupt makes Terraform drop its lock and exit without saving. */
static void interrupt(Keeper *keeper, pid_t child, const char *cause) {
    if (keeper->interrupted)
        return;
    keeper->interrupted = true;
    run_record(keeper->events, json_pack("{ss}", "interrupted", cause));
    say("interrupting the run, because %s", cause);
    if (child > 0)
        kill(whom_to_interrupt(keeper, child), SIGINT);
}

/* Handles whatever happens within `timeout`, the child's end included. True if `fd` can be read. */
static bool attend(Keeper *keeper, pid_t child, int fd, Millis timeout) {
    struct pollfd waits[] = {{keeper->signals, POLLIN, 0},
                             {keeper->watched, POLLIN, 0},
                             {keeper->worker, POLLIN, 0},
                             {fd, POLLIN, 0}};
    poll(waits, COUNT(waits), (int)MIN(timeout, HOUR));
    struct signalfd_siginfo received;
    while (read(keeper->signals, &received, sizeof(received)) > 0)
        if (received.ssi_signo != SIGCHLD)
            interrupt(keeper, child,
                      received.ssi_signo == SIGINT ? "it was cancelled"
                      : file_exists(EVICTION_PATH) ? "the cloud is about to take this instance away"
                                                   : "it was told to stop");
    if (waits[2].revents) {
        close_descriptor(&keeper->worker);
        keeper->job_ended = true;
    }
    if (waits[1].revents || (keeper->watched >= 0 && keeper->job_ended)) {
        close_descriptor(&keeper->watched);
        interrupt(keeper, child, "its caller is gone and --on-cancel is interrupt");
    }
    return waits[3].revents != 0;
}

bool keeper_await(Keeper *keeper, int fd, pid_t child, Millis timeout) {
    for (Millis end = monotonic_now() + timeout; !timeout || monotonic_now() < end;)
        if (attend(keeper, child, fd, timeout ? MAX(end - monotonic_now(), 0) : HOUR))
            return true;
    return false;
}

pid_t keeper_launch(Keeper *keeper, Launch *step, int *code) {
    attend(keeper, 0, -1, 0);
    *code = EXIT_FAILED;
    if (keeper->interrupted)
        return 0;
    step->path = keeper->command.items[1];
    step->held = keeper->program;
    Error error;
    pid_t child = launch(step, &error);
    if (child < 0) {
        *code = say_error(&error);
        return 0;
    }
    json_t *event = json_object();
    json_put_process(event, "child", process_id(child));
    run_record(keeper->events, event);
    return child;
}

int keeper_wait(Keeper *keeper, pid_t child) {
    /* Terraform got its tokens after this moment, and cannot renew them once the job has ended. */
    Millis expiry = monotonic_now() + keeper->credential_lifetime;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        bool expiring = keeper->job_ended && keeper->credential_lifetime && !keeper->interrupted;
        if (expiring && monotonic_now() >= expiry)
            interrupt(keeper, child, "its job has ended, and its credentials may expire before it can save");
        else
            attend(keeper, child, -1, expiring ? MAX(expiry - monotonic_now(), 0) : HOUR);
    }
    return wait_status_code(status);
}

int keeper_step(Keeper *keeper, Launch *step) {
    int code = 0;
    pid_t child = keeper_launch(keeper, step, &code);
    return child > 0 ? keeper_wait(keeper, child) : code;
}

/* In a container, a job's plan is the first to meet the lock that a dead one left. */
static int run_plan(Keeper *keeper, Launch *step, const List *words) {
    json_t *order = scribe_order(keeper, words);
    /* It applies nothing. */
    json_object_set_new(order, "allow", json_pack("[ss]", RULE_OLDER_COMMIT, RULE_NO_JOURNAL));
    scribe_start(keeper, order, -1, -1);
    AUTO_JSON json_t *mended = scribe_ask(keeper, "mend");
    return json_int(mended, "code") ? (int)json_int(mended, "code") : scribe_plan_step(keeper, step);
}

static int run_command(Keeper *keeper) {
    List argv = {keeper->command.items + 1, keeper->command.count - 1};
    Launch step = {.argv = &argv,
                   .environment = &keeper->environment,
                   .out = STDOUT_FILENO,
                   .err = STDERR_FILENO,
                   .plan = -1};
    EngineOptions options = engine_options(&argv, &keeper->environment);
    List words = {argv.items + 1, argv.count - 1};
    if (keeper->ground && engine_is_named(argv.items[0]) && text_equal(options.subcommand, "plan"))
        return run_plan(keeper, &step, &words);
    if (!engine_is_named(argv.items[0]) ||
        !text_in(options.subcommand, (const char *const[]){"apply", "destroy", NULL}))
        return keeper_step(keeper, &step);
    bool touched = false;
    scribe_start(keeper, scribe_order(keeper, &words), -1, -1);
    int code = scribe_clear_to_start(keeper, "unplanned", &keeper->environment, NULL);
    return code ? code : scribe_step(keeper, &step, &touched);
}

static int keep(Keeper *keeper) {
    Error error;
    if (!read_order(keeper, &error) || !settle_in(keeper, &error))
        return say_error(&error);
    watch_job(keeper);
    int code = sentinel_start(keeper);
    if (code == 0)
        code = text_equal(json_text(keeper->order, "kind"), "apply") ? keeper_apply(keeper)
                                                                     : run_command(keeper);
    sentinel_stop(keeper);
    return code;
}

int keeper_main(const char *scribe_program) {
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_SETMASK, &handled, NULL);
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    Keeper keeper = {
        .events = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3),
        .signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK),
        .program = -1,
        .watched = -1,
        .worker = -1,
        .scribe_program = scribe_program,
        .scribe = -1,
        .sentinel = -1,
    };
    json_t *event = json_object();
    json_put_process(event, "keeper", process_id(getpid()));
    run_record(keeper.events, event);

    event = json_pack("{si}", "exit_code", keep(&keeper));
    json_put_time(event, "ended_at", wall_now());
    if (run_output_is_cut(STDOUT_FILENO) || run_output_is_cut(STDERR_FILENO))
        json_put_flag(event, "output_cut", true);
    run_record(keeper.events, event);
    supervisor_nudge();
    json_decref(keeper.order);
    list_clear(&keeper.command);
    list_clear(&keeper.environment);
    return EXIT_DONE;
}
