#include "cli/cli.h"

static int cancel(const Options *options) {
    AUTO(runs_clear) Runs runs = {0};
    Error error;
    const Run *run = all_runs(&runs, &error) ? find_run(&runs, options->operands.items[0], &error) : NULL;
    if (!run)
        return say_error(&error);
    if (run->state != RUN_RUNNING)
        say("run %s has already ended", run->id);
    else if (json_at(run->facts, "interrupted"))
        say("run %s was already interrupted. A second interrupt would lose state, so none is sent", run->id);
    else if (interrupt_run(run, &error))
        say("interrupted run %s. See it end with: launchpadctl attach %s", run->id, run->id);
    else
        return say_error(&error);
    return EXIT_DONE;
}

const Command command_cancel = {
    "cancel",
    cancel,
    "",
    1,
    1,
    "ID",
    "Interrupt a run, once",
    "Terraform saves its state and unlocks, but taints whatever it was creating.",
};
