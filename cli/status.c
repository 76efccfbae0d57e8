#include "cli/fleet.h"

#include "base/message.h"

static int status(const Options *options) {
    AUTO(link_clear) Link link = {.options = options};
    if (options->watch && link_is_outside(&link)) {
        say("from outside, follow a rollout with: launchpadctl verify --fleet RESOURCE-ID");
        return EXIT_USAGE;
    }
    AUTO(progress_clear) Progress progress = {.json = options->json};
    AUTO_JSON json_t *request = message_new("status");
    for (bool first = true;; first = false, sleep_for(PROGRESS_POLL)) {
        Error error;
        AUTO_JSON json_t *report = link_ask(&link, request, &error);
        if (!report && (!options->watch || (first && error_exit_code(&error) != EXIT_FAILED)))
            return say_error(&error);
        if (!report)
            progress_trouble(&progress, &error);
        else if (options->watch)
            progress_show(&progress, report);
        else if (options->json)
            print_json(report);
        else
            status_print(report, stdout);
        if (!options->watch)
            return EXIT_DONE;
    }
}

const Command command_status = {
    "status",
    status,
    "watch fleet app config json ",
    0,
    0,
    "[OPTIONS]",
    "Show what is happening, what it waits for and what to do",
    NULL,
};
