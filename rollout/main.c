/* launchpad-rollout, the coordinator. */
#include "base/file.h"
#include "base/log.h"
#include "base/paths.h"
#include "rollout/capacity/sizer.h"
#include "rollout/control.h"
#include "rollout/coordinator.h"
#include "rollout/intake.h"
#include "rollout/locks/lock_recovery.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Two coordinators on one machine would each trust a marker that the other is changing. */
static int lock_machine(Error *error) {
    AUTO_CLOSE int fd = open(COORDINATOR_LOCK_PATH, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return take_descriptor(&fd);
    error_set_errno(error, "cannot lock " COORDINATOR_LOCK_PATH ", as the only coordinator and as root");
    return -1;
}

static bool release(char **operands, Error *error) {
    AUTO_CLOSE int lock = lock_machine(error);
    Systemd systemd = {0};
    RunnerService *service = runner_service_new(&systemd);
    bool ok = lock >= 0 && intake_release(service, &systemd, error);
    service->destroy(service);
    systemd_close(&systemd);
    return ok;
}

/* This instance and its fleet. */
typedef struct {
    Config config;
    FleetServices *services;
    Host *host;
} Here;

static bool open_services(Here *here, Error *error) {
    if (!config_load(&here->config, CONFIG_PATH, error))
        return false;
    if (here->config.fleet.id)
        return FAIL(error, ERROR_USAGE, "'id' in [fleet] is for machines outside the fleet. Remove it here");
    here->services =
        services_open(&here->config, environ, clock_system(), http_new(&here->config.network), error);
    return here->services != NULL;
}

static void here_clear(Here *here) {
    if (here->host)
        here->host->destroy(here->host);
    services_close(&here->services);
    config_clear(&here->config);
}

static bool coordinate(char **operands, Error *error) {
    AUTO(here_clear) Here here = {0};
    AUTO_CLOSE int lock = open_services(&here, error) ? lock_machine(error) : -1;
    if (lock < 0 || !(here.host = host_new(error)))
        return false;
    AUTO_FREE Coordinator *coordinator = xcalloc(1, sizeof(*coordinator));
    coordinator_init(coordinator, here.services, here.host);
    coordinator_run(coordinator);
    coordinator_clear(coordinator);
    return true;
}

static bool recover(char **operands, Error *error) {
    AUTO(here_clear) Here here = {0};
    if (!open_services(&here, error))
        return false;
    lock_recovery_run(here.services);
    return true;
}

static bool size(char **operands, Error *error) {
    AUTO(here_clear) Here here = {0};
    if (!open_services(&here, error))
        return false;
    sizer_run(here.services);
    return true;
}

static bool force(char **operands, Error *error) {
    AUTO(here_clear) Here here = {0};
    return open_services(&here, error) && force_reimage(here.services, operands[0], operands[1], error);
}

/* The package's removal waits until this says that it is ready, and then deletes the program under it. */
static bool leave(char **operands, Error *error) {
    AUTO(here_clear) Here here = {0};
    if (!release(NULL, error))
        return false;
    if (!open_services(&here, error)) {
        if (file_exists(MARKER_PATH))
            return FAIL_WITHIN(error, "the cloud may still upgrade or reimage this instance");
        log_event(LOG_WARNING, "left", NULL, "cannot tell the fleet that Launchpad is being removed here: %s",
                  error->text);
        return sd_notify(0, "READY=1") >= 0;
    }
    AUTO_CLOSE int lock = lock_machine(error);
    if (lock < 0 || !(here.host = host_new(error)) || !leave_rollout(here.services, here.host, error))
        return false;
    close_descriptor(&lock);
    sd_notify(0, "READY=1");
    return leave_when_idle(here.services, here.host, error);
}

static const struct {
    const char *flag;
    int operands;
    bool (*run)(char **operands, Error *error);
    const char *help;
} modes[] = {
    {"--release", 0, release, "after the coordinator has ended: reopen intake, unless a request is out"},
    {"--recover", 0, recover, "claim and free locks, and push rescued state"},
    {"--size", 0, size, "keep the fleet at the size that [capacity] asks for"},
    {"--force", 2, force, "INSTANCE BY: reimage another instance"},
    {"--leave", 0, leave, "before Launchpad is removed: give the turn back, and unprotect once idle"},
};

static int finish(bool ok, const Error *error) {
    if (!ok)
        log_event(LOG_ERR, "rollout-failed", NULL, "%s", error->text);
    return ok ? EXIT_DONE : error_exit_code(error);
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    log_to_journal();
    Error error;
    if (argc < 2)
        return finish(coordinate(NULL, &error), &error);
    for (size_t i = 0; i < COUNT(modes); i++)
        if (text_equal(argv[1], modes[i].flag) && argc == modes[i].operands + 2)
            return finish(modes[i].run(argv + 2, &error), &error);
    bool help = text_equal(argv[1], "--help");
    fputs("Usage: launchpad-rollout [MODE]\n\n"
          "Takes this instance through a rollout. The supervisor starts it as\n"
          "launchpad-rollout.service; people use 'launchpadctl rollout'.\n\n",
          help ? stdout : stderr);
    for (size_t i = 0; i < COUNT(modes); i++)
        fprintf(help ? stdout : stderr, "  %-12s%s\n", modes[i].flag, modes[i].help);
    return help ? EXIT_DONE : EXIT_USAGE;
}
