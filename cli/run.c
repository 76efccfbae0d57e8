#include "cli/cli.h"

#include "terraform/engine.h"
#include "terraform/guard/guard.h"

static int run(const Options *options) {
    Error error;
    if (!guard_check_rule_names(&options->allow, &error))
        return say_error(&error);
    AUTO_FREE char *program = program_find(options->operands.items[0], &error);
    return program ? start_and_follow(options, "run", program) : say_error(&error);
}

const Command command_run = {
    "run",
    run,
    "on-cancel detach allow require-supervisor ",
    1,
    MANY,
    "[OPTIONS] -- COMMAND...",
    "Run any other command out of the job's reach",
    "The command gets no input, and nothing guards what it does. The exit code is its own.\n\n"
    "  launchpadctl run -- terraform plan -out=tfplan",
};
