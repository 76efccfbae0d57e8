/* pause and resume. */
#include "cli/fleet.h"

static int switch_rollouts(const Options *options, const char *op, const char *done) {
    Error error;
    AUTO_JSON json_t *reply = link_ask_once(options, op, &error);
    if (!reply)
        return say_error(&error);
    if (options->json)
        print_json(reply);
    else
        puts(done);
    return EXIT_DONE;
}

static int pause_rollouts(const Options *options) {
    return switch_rollouts(
        options, "pause", "Rollouts are paused. A request that the cloud already has still runs to its end.");
}

static int resume_rollouts(const Options *options) {
    return switch_rollouts(options, "resume", "Rollouts may go on. See: launchpadctl status");
}

const Command command_pause = {
    "pause",
    pause_rollouts,
    "reason fleet app config json ",
    0,
    0,
    "[OPTIONS]",
    "Stop rollouts until resume",
    "An instance that is draining takes jobs again. One that is being reimaged goes on.",
};

const Command command_resume = {
    "resume",
    resume_rollouts,
    "fleet app config json ",
    0,
    0,
    "[OPTIONS]",
    "Let rollouts go on after a pause, a failed apply or a halt",
    "It needs root or the admin group, and also resets the daily cap on reimages. An instance that\n"
    "failed its health check gets a new deadline, and the others still wait for it.",
};
