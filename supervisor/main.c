#include "supervisor/supervisor.h"

#include "base/file.h"
#include "base/log.h"
#include "base/paths.h"
#include "build_info.h"
#include "supervisor/app_parent.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static bool start(Supervisor *supervisor, Error *error) {
    /* The workers inherit the mask, so only the loop sees the signal. */
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
    if (sd_event_default(&supervisor->loop) < 0 ||
        sd_event_add_signal(supervisor->loop, NULL, SIGTERM, NULL, NULL) < 0)
        return FAIL(error, ERROR_FAILED, "cannot set up the event loop");
    if (!server_start(supervisor, error) || !config_load(&supervisor->config, CONFIG_PATH, error))
        return false;
    if (supervisor->config.fleet.id)
        return FAIL(error, ERROR_USAGE,
                    CONFIG_PATH ": 'id' in [fleet] is for machines outside the fleet. Remove it");
    return supervisor_start(supervisor, error);
}

/* A broken configuration leaves the rules as they are. */
static int isolate(void) {
    AUTO(config_clear) Config config = {0};
    Error error;
    if ((!file_exists(CONFIG_PATH) || config_load(&config, CONFIG_PATH, &error)) &&
        isolation_apply(&config, &error))
        return EXIT_DONE;
    return say_error(&error);
}

int main(int argc, char **argv) {
    if (argc == 2 && text_equal(argv[1], "--isolate"))
        return isolate();
    bool parents = argc > 2 && text_equal(argv[1], "--");
    if (argc > 1 && !parents) {
        puts("Usage: launchpadd [--isolate | -- gitlab-runner run ...]\n\nLaunchpad's supervisor. It runs as "
             "launchpad.service, and reads " CONFIG_PATH
             ".\nWith --isolate it only sets the firewall rules of isolate_identity.\nWith a command it is "
             "the start command of a runner manager on Cloud Foundry.");
        return text_equal(argv[1], "--help") ? EXIT_DONE : EXIT_USAGE;
    }
    mallopt(M_ARENA_MAX, 1);
    json_setup();
    http_setup();
    if (parents)
        return parent_main(argv + 2);
    log_to_journal();
    static Supervisor supervisor = {.lock = PTHREAD_MUTEX_INITIALIZER};
    Error error;
    if (!start(&supervisor, &error)) {
        log_event(LOG_ERR, "start-failed", NULL, "%s", error.text);
        sd_notifyf(0, "STATUS=%s", error.text);
        _exit(error_exit_code(&error));
    }
    log_event(LOG_INFO, "started", NULL, "launchpadd " LAUNCHPAD_VERSION " is ready");
    sd_notify(0, "READY=1");
    /* No orderly end: the workers may be in mid-request, and nothing here is kept in memory alone. */
    _exit(sd_event_loop(supervisor.loop) < 0 ? EXIT_FAILED : EXIT_DONE);
}
