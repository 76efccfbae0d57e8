#include "cli/cli.h"

#include "base/file.h"
#include "providers/runner.h"
#include "terraform/apply_args.h"
#include "terraform/engine.h"
#include "terraform/guard.h"

#include <unistd.h>

static void warn_about_az_login(void) {
    static const char *const others[] = {
        "ARM_USE_OIDC",           "ARM_USE_MSI",
        "ARM_CLIENT_SECRET",      "ARM_CLIENT_SECRET_FILE_PATH",
        "ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH",
    };
    for (size_t i = 0; i < COUNT(others); i++)
        if (!text_empty(getenv(others[i])) && !text_equal_nocase(getenv(others[i]), "false"))
            return;
    AUTO_FREE char *home = xasprintf("%s/.azure", text_or(getenv("HOME"), ""));
    AUTO_FREE char *profile = xasprintf("%s/azureProfile.json", text_or(getenv("AZURE_CONFIG_DIR"), home));
    if (!text_equal_nocase(getenv("ARM_USE_CLI"), "false") && file_exists(profile) &&
        job_current().worker.pid)
        say("warning: Terraform seems to sign in through the az CLI. That login is cleared when the job "
            "ends, and an "
            "apply that outlives its job is then interrupted early. Prefer ARM_USE_OIDC=true");
}

static void warn_about_job_token(void) {
    if (!text_empty(getenv("CI_JOB_TOKEN")) && text_equal(getenv("CI_JOB_TOKEN"), getenv("TF_HTTP_PASSWORD")))
        say("warning: the state's password is CI_JOB_TOKEN. That token ends with the job, and an apply that "
            "outlives its job then stops at its next save, and needs recovery. Prefer a project access "
            "token");
}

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
    if (plan && !file_exists(plan)) {
        say("there is no plan file '%s'. Make one with: terraform plan -out=FILE", plan);
        return EXIT_USAGE;
    }
    warn_about_az_login();
    warn_about_job_token();
    return start_and_follow(options, "apply", engine);
}

const Command command_apply = {
    "apply",
    apply,
    "engine on-cancel detach allow stands-on require-supervisor ",
    0,
    MANY,
    "[OPTIONS] [-- APPLY-ARGS]",
    "Run terraform apply out of the job's reach",
    "Give it a saved plan or -auto-approve. On a fleet it guards a saved plan, making one if need be,\n"
    "and applies that very file. If the plan changes the fleet's model, a rollout follows.\n"
    "The exit code is Terraform's, or 3 if the guard refuses or the state needs recovery.\n\n"
    "  launchpadctl apply -- tfplan\n"
    "  launchpadctl apply -- -auto-approve -var-file=prod.tfvars",
};
