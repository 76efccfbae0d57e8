#include "run/container_watcher_link.h"

#include "base/message.h"
#include "providers/platform.h"
#include "run/folder.h"
#include "run/recorder_link.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define ATTEND_GAP (2 * SECOND)
#define TRIES 3

static bool is_passing(const Error *error, int tries) {
    bool again = tries < TRIES && (error->kind == ERROR_UNAVAILABLE || error->kind == ERROR_UNKNOWN);
    if (again)
        sleep_for(SECOND);
    return again;
}

/* Takes `message`. */
static void reply(json_t *message, const Error *problem) {
    json_put_text(message, "problem", problem ? problem->text : NULL);
    message_send(STDIN_FILENO, message, MINUTE);
    json_decref(message);
}

static void protect(Platform *platform, const json_t *order) {
    AUTO_JSON json_t *run =
        json_pack("{sO sO? s{sO}}", "id", json_at(order, "id"), "job_url", json_at(order, "job_url"),
                  "processes", "keeper", json_at(order, "keeper"));
    json_put_process(json_at(run, "processes"), "sentinel", process_id(getpid()));
    Error error, ignored;
    bool up = false;
    for (int tries = 1; !(up = platform->protect(platform, run, &error)) && is_passing(&error, tries);)
        tries++;
    reply(json_pack("{so?}", "dependencies", platform->dependencies(platform, &ignored)), up ? NULL : &error);
}

static void lift(Platform *platform, const json_t *order) {
    Error error;
    bool down = false;
    for (int tries = 1; !(down = platform->unprotect(platform, json_text(order, "id"), &error)) &&
                        is_passing(&error, tries);)
        tries++;
    reply(json_object(), down ? NULL : &error);
}

/* Terraform outlives a run process that is killed, and so must its protection. */
static void outlast_run_process(Platform *platform, const json_t *order) {
    AUTO(run_clear) Run run = {0};
    Error ignored;
    for (bool told = false; run_read(json_text(order, "runs"), json_text(order, "id"), &run, &ignored) &&
                            run.state == RUN_RUNNING;
         sleep_for(ATTEND_GAP))
        if (platform->attend(platform) && !told && !json_at(run.facts, "interrupted"))
            told = process_signal(json_process(run.facts, "child"), SIGINT);
}

static void watch_container(Platform *platform, const json_t *order) {
    do {
        if (platform->attend(platform))
            process_signal(json_process(order, "keeper"), SIGTERM);
    } while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, (int)ATTEND_GAP) <= 0);
    AUTO_JSON json_t *last = recorder_receive(STDIN_FILENO);
    if (!last)
        outlast_run_process(platform, order);
}

int container_watcher_main(void) {
    static const int ignored[] = {SIGPIPE, SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    prctl(PR_SET_NAME, "launchpad-sentinel");
    AUTO_JSON json_t *order = recorder_receive(STDIN_FILENO);
    if (!run_id_valid(json_text(order, "id")) || !json_text(order, "runs") || !json_at(order, "keeper"))
        return EXIT_USAGE;
    Error error;
    AUTO(platform_close) Platform *platform = platform_open(&error);
    bool protects = text_equal(json_text(order, "op"), "protect");
    if (!platform) {
        reply(json_object(), protects ? &error : NULL);
        return EXIT_FAILED;
    }
    if (protects) {
        protect(platform, order);
        watch_container(platform, order);
    }
    lift(platform, order);
    return EXIT_DONE;
}
