#include "cli/cli.h"

#include <libgen.h>

static int attach(const Options *options) {
    AUTO(runs_clear) Runs runs = {0};
    Error error;
    const Run *run = all_runs(&runs, &error) ? find_run(&runs, options->operands.items[0], &error) : NULL;
    if (!run)
        return say_error(&error);
    AUTO_FREE char *folder = xstrdup(run->folder);
    int code = follow_run(dirname(folder), run->id, FORWARD_NONE);
    if (code != NEVER_BEGAN)
        return code;
    say("run %s never began", run->id);
    return EXIT_FAILED;
}

const Command command_attach = {
    "attach",
    attach,
    "",
    1,
    1,
    "ID",
    "Show a run's output from its start, and follow it to its end",
    "The exit code is the run's. Interrupting attach leaves the run going, and exits with 4.",
};
