/* launchpad-rollout, the coordinator. */
#include "base/file.h"
#include "base/log.h"
#include "base/paths.h"
#include "rollout/coordinator.h"
#include "rollout/force.h"
#include "rollout/intake.h"
#include "rollout/warden.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

static const char usage[] =
    "Usage: launchpad-rollout [--release | --recover | --force INSTANCE BY]\n\n"
    "Takes this instance through a rollout. The supervisor starts it as\n"
    "launchpad-rollout.service; people use 'launchpadctl rollout'.\n\n"
    "  --release   after the coordinator has ended: reopen intake, unless a request is out\n"
    "  --recover   claim and free locks, and push rescued state\n"
    "  --force     reimage another instance\n";

/* Two coordinators on one machine would each trust a marker that the other is changing. */
static int lock_machine(Error *error) {
    AUTO_CLOSE int fd = open(COORDINATOR_LOCK_PATH, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return take_descriptor(&fd);
    error_set_errno(error, "cannot lock " COORDINATOR_LOCK_PATH ", as the only coordinator and as root");
    return -1;
}

static bool release(Error *error) {
    AUTO_CLOSE int lock = lock_machine(error);
    Systemd systemd = {0};
    RunnerService *service = runner_service_new(&systemd);
    bool ok = lock >= 0 && intake_release(service, &systemd, error);
    service->destroy(service);
    systemd_close(&systemd);
    return ok;
}

static bool coordinate(Site *site, Error *error) {
    if (!*site->identity.instance)
        return FAIL(error, ERROR_USAGE, "'id' in [fleet] is for machines outside the fleet. Remove it here");
    AUTO_CLOSE int lock = lock_machine(error);
    Host *host = lock >= 0 ? host_new(error) : NULL;
    if (!host)
        return false;
    AUTO_FREE Coordinator *coordinator = xcalloc(1, sizeof(*coordinator));
    coordinator_init(coordinator, site, host);
    coordinator_run(coordinator);
    coordinator_clear(coordinator);
    host->destroy(host);
    return true;
}

static bool with_site(char **argv, Error *error) {
    AUTO(config_clear) Config config = {0};
    if (!config_load(&config, CONFIG_PATH, error))
        return false;
    AUTO(site_close) Site *site =
        site_open(&config, environ, clock_system(), http_new(&config.network), error);
    if (site && text_equal(argv[1], "--recover")) {
        warden_run(site);
        return true;
    }
    return site && (argv[1] ? force_reimage(site, argv[2], argv[3], error) : coordinate(site, error));
}

int main(int argc, char **argv) {
    bool releasing = argc == 2 && text_equal(argv[1], "--release");
    bool forcing = argc == 4 && text_equal(argv[1], "--force");
    if (argc > 1 && !releasing && !forcing && !(argc == 2 && text_equal(argv[1], "--recover"))) {
        bool help = text_equal(argv[1], "--help");
        fputs(usage, help ? stdout : stderr);
        return help ? EXIT_DONE : EXIT_USAGE;
    }
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    log_to_journal();
    Error error;
    if (releasing ? release(&error) : with_site(argv, &error))
        return EXIT_DONE;
    log_event(LOG_ERR, "rollout-failed", NULL, "%s", error.text);
    return error_exit_code(&error);
}
