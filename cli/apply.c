#include "cli/cli.h"

#include "base/file.h"
#include "providers/credentials.h"
#include "providers/runner.h"
#include "terraform/apply_args.h"
#include "terraform/engine.h"
#include "terraform/guard/guard.h"

#include <unistd.h>

static int apply(const Options *options) {
    AUTO_LIST List environment = {0};
    AUTO(apply_args_clear) ApplyArgs args = {0};
    list_extend(&environment, environ);
    Error error;
    if (!guard_check_rule_names(&options->allow, &error) ||
        !apply_args_parse(&options->operands, &environment, &args, &error))
        return say_error(&error);
    AUTO_FREE char *engine = engine_find(options->engine, &error);
    if (!engine)
        return say_error(&error);
    bool relative = args.chdir && args.plan_file && *args.plan_file != '/';
    AUTO_FREE char *plan =
        relative ? xasprintf("%s/%s", args.chdir, args.plan_file) : xstrdup(args.plan_file);
    if (plan && !file_exists(plan))
        return SAY_AND_EXIT(EXIT_USAGE, "there is no plan file '%s'. Make one with: terraform plan -out=FILE",
                            plan);
    credentials_warn(job_current().worker.pid != 0);
    return start_and_follow(options, "apply", engine);
}

const Command command_apply = {
    "apply",
    apply,
    "engine on-cancel detach allow stands-on require-supervisor ",
    0,
    MANY,
    "[OPTIONS] [-- APPLY-ARGS]",
    "Run terraform apply so that it survives the end of its CI job",
    "Give it a saved plan or -auto-approve. It refuses a plan that would harm the runners, recovers\n"
    "what a crashed apply left, and applies. If the runners' model changes, a rollout follows.\n"
    "The exit code is Terraform's, or 3 if the guard refuses or the state needs recovery.\n\n"
    "  launchpadctl apply -- tfplan\n"
    "  launchpadctl apply -- -auto-approve -var-file=prod.tfvars",
};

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
    "Run any other command so that it survives the end of its CI job",
    "The command gets no input, and the guard does not check it. The exit code is its own.\n\n"
    "  launchpadctl run -- terraform plan -out=tfplan",
};
