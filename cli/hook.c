/* The job hooks. They always succeed, since a failing hook fails the job. */
#include "cli/cli.h"

#include "base/message.h"
#include "providers/platform.h"
#include "providers/runner.h"
#include "recovery/rescue.h"

#include <signal.h>
#include <unistd.h>

#define POLL 100

typedef bool Concerns(const Run *run, const Job *job);

static bool from_this_job(const Run *run, const Job *job) {
    return process_same(json_process(run->facts, "worker"), job->worker) ||
           (job->url_is_own && *job->url && text_equal(json_text(run->facts, "job_url"), job->url));
}

static bool in_this_workspace(const Run *run, const Job *job) {
    AUTO_FREE char *workspace = text_empty(job->workspace) ? NULL : realpath(job->workspace, NULL);
    const char *rest = workspace ? text_after(json_text(run->facts, "directory"), workspace) : NULL;
    return rest && (*rest == '\0' || *rest == '/');
}

static void outwait(const Job *job, Concerns *concerns, const char *purpose) {
    AUTO(runs_clear) Runs runs = {0};
    Error error;
    if (!all_runs(&runs, &error))
        return;
    for (Run *run = runs.items; run < runs.items + runs.count; run++) {
        if (run->state != RUN_RUNNING || !concerns(run, job))
            continue;
        say("waiting for run %s to end, %s", run->id, purpose);
        /* The runner signals only a step's shell, so the client may never have heard of the cancel. */
        if (text_equal(json_text(run->facts, "on_cancel"), "interrupt") && !interrupt_run(run, &error))
            say("%s", error.text);
        AUTO_FREE char *id = xstrdup(run->id);
        AUTO_FREE char *folder = xstrndup(run->folder, strlen(run->folder) - strlen(id) - 1);
        while (run_read(folder, id, run, &error) && run->state == RUN_RUNNING)
            sleep_for(POLL);
        if (run->state == RUN_ENDED)
            say("run %s ended with exit code %d", id, (int)json_int(run->facts, "exit_code"));
    }
}

/* The next job's checkout would delete them. */
static void rescue_errored_states(const Job *job) {
    AUTO_LIST List environment = {0};
    list_extend(&environment, environ);
    if (job->worker.pid && !text_empty(job->workspace))
        rescue_tree(job->workspace, &environment, job->started);
}

static void lift_stale_protection(void) {
    Error error;
    AUTO(platform_close) Platform *platform = platform_name() ? platform_open(&error) : NULL;
    if (platform && !run_processes_signal(0) && !platform->unprotect(platform, NULL, &error))
        say("%s", error.text);
}

static int hook(const Options *options) {
    const char *name = options->operands.items[0];
    Job job = job_current();
    if (text_equal(name, "job-started")) {
        supervisor_nudge();
        outwait(&job, in_this_workspace, "since this job's checkout would wipe its directory");
    } else if (text_equal(name, "job-completed")) {
        outwait(&job, from_this_job, "since it needs this job's credentials and files");
        rescue_errored_states(&job);
        lift_stale_protection();
        AUTO_JSON json_t *request = message_new("job-ending");
        Error ignored;
        json_decref(supervisor_ask(request, 5 * SECOND, &ignored));
    } else if (text_equal(name, "pre-stop")) {
        while (run_processes_signal(SIGTERM)) /* each run process makes one interrupt of these */
            sleep_for(POLL);
    } else {
        return SAY_AND_EXIT(EXIT_USAGE, "the hooks are job-started, job-completed and pre-stop");
    }
    return EXIT_DONE;
}

const Command command_hook = {
    "hook",
    hook,
    "",
    1,
    1,
    "job-started|job-completed|pre-stop",
    "Do the work of a runner's job hook",
    "The scripts in /etc/launchpad/hooks call this. A pod's preStop hook calls pre-stop, which interrupts\n"
    "each run once, and waits until it has saved.",
};
