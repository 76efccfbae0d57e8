/* Asks the az CLI for its logged-in user's token, as Terraform does. */
#include "providers/azure/azure.h"

#include "base/file.h"
#include "base/process.h"
#include "base/unconfined.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static bool spawn_az(const List *argv, const List *environment, int out, int err, int *status, Error *error) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err, STDERR_FILENO);
    pid_t child = 0;
    int code = posix_spawnp(&child, "az", &actions, NULL, argv->items, environment->items);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0)
        return FAIL(error, ERROR_USAGE,
                    "cannot run az: %s. Install it, or set the ARM_ variables that 'terraform plan' has",
                    strerror(code));
    AUTO_CLOSE int watch = process_watch(process_id(child));
    if (watch >= 0 && poll(&(struct pollfd){watch, POLLIN, 0}, 1, (int)MINUTE) == 0)
        kill(child, SIGKILL);
    waitpid(child, status, 0);
    return true;
}

static bool run_az(const List *argv, const List *environment, int out, int err, Error *error) {
    int status = 0;
    if (!(process_is_confined()
              ? unconfined_run(&(Unconfined){"az", argv, environment, out, err, MINUTE}, &status, error)
              : spawn_az(argv, environment, out, err, &status, error)))
        return false;
    char said[300] = "";
    return status == 0 ||
           FAIL(error, ERROR_FAILED, "az gave no token (%s). Run: az login",
                pread(err, said, sizeof(said) - 1, 0) > 0 ? text_trim(said) : "no reason given");
}

json_t *azure_ask_cli(Azure *azure, const char *resource, Error *error) {
    const char *subscription = environment_get(azure->environment, "ARM_SUBSCRIPTION_ID");
    const char *tenant = environment_get(azure->environment, "ARM_TENANT_ID");
    AUTO_LIST List argv = {0};
    list_extend(&argv, (char *[]){"az", "account", "get-access-token", "--output=json", NULL});
    list_addf(&argv, "--scope=%s.default", resource);
    /* az takes one of the two. */
    if (!text_empty(subscription) || !text_empty(tenant))
        list_addf(&argv, "--%s=%s", text_empty(subscription) ? "tenant" : "subscription",
                  text_or(subscription, tenant));
    AUTO_CLOSE int out = memfd_create("az-out", MFD_CLOEXEC);
    AUTO_CLOSE int err = memfd_create("az-err", MFD_CLOEXEC);
    AUTO_BUF Buf text = {0};
    if (!run_az(&argv, azure->environment, out, err, error) || lseek(out, 0, SEEK_SET) < 0 ||
        !file_read_fd(out, "az's reply", MIB, &text, error))
        return NULL;
    json_t *reply = json_parse(&text, "az's reply", error);
    if (!reply)
        return NULL;
    READ_TEXT(azure->login_subscription, reply, "subscription");
    json_put_text(reply, "access_token", json_text(reply, "accessToken"));
    /* Older versions give only a local time, but none hands out a token with under five minutes left. */
    json_put_int(reply, "expires_in", 300);
    return reply;
}
