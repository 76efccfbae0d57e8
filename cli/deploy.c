/* `rollout` and `drain`, for a runner manager on Cloud Foundry. */
#include "cli/fleet.h"

#include "base/message.h"
#include "providers/runner.h"

#define POLL (2 * SECOND)
#define LONGEST_SILENCE (10 * MINUTE)

static json_t *make_request(const Options *options, const char *op) {
    json_t *request = message_new(op);
    Job job = job_current();
    json_put_text(request, "reason", options->reason);
    json_put_text(request, "droplet", options->droplet);
    json_put_text(request, "job_url", text_or(job.url, NULL));
    json_put_flag(request, "dry_run", options->dry_run);
    return request;
}

/* `states` are those that it waits through. Returns the exit code, which is 0 only if it ends in `goal`. */
static int await(Link *link, const json_t *first, const char *const *states, const char *goal,
                 Millis timeout) {
    AUTO(progress_clear) Progress progress = {.json = link->options->json};
    AUTO_JSON json_t *report = json_deep_copy(first);
    AUTO_JSON json_t *request = message_new("status");
    Millis began = monotonic_now(), heard = began;
    for (Error error = {0};; sleep_for(POLL), json_decref(report), report = link_ask(link, request, &error)) {
        if (report) {
            heard = monotonic_now();
            progress_show(&progress, report);
        } else if (monotonic_now() - heard > LONGEST_SILENCE || error.kind == ERROR_REFUSED) {
            return say_error(&error);
        } else {
            progress_trouble(&progress, &error);
        }
        if (report && text_equal(json_text(report, "state"), goal))
            return EXIT_DONE;
        if (report && !text_in(json_text(report, "state"), states)) {
            status_complain(report);
            return EXIT_REFUSED;
        }
        if (timeout && monotonic_now() - began >= timeout)
            return SAY_AND_EXIT(EXIT_IN_PROGRESS,
                                "the drain or deployment is still going after %s. See: launchpadctl status",
                                duration_text(timeout).text);
    }
}

int rollout_app(const Options *options, Millis timeout) {
    if (options->force || options->spare || options->no_spare || options->now)
        return SAY_AND_EXIT(
            EXIT_USAGE, "--force, --spare, --no-spare and --now are for a fleet of machines. Drop them here");
    AUTO(link_clear) Link link = {.options = options};
    AUTO_JSON json_t *request = make_request(options, "rollout");
    Error error;
    AUTO_JSON json_t *report = link_ask(&link, request, &error);
    if (!report)
        return say_error(&error);
    const char *droplet = json_text(report, "deploys");
    if (droplet && options->wait && !json_flag(report, "own_job"))
        return await(&link, report, (const char *const[]){"rolling", NULL}, "idle", timeout);
    if (options->json)
        print_json(report);
    else if (droplet)
        printf("%s deploy droplet %s once the manager's jobs have ended%s.\n",
               options->dry_run ? "Would" : "Will", droplet,
               json_flag(report, "own_job") ? ", this one too" : "");
    else
        puts("The app has its newest droplet.");
    if (!droplet || !text_equal(json_text(report, "state"), "paused"))
        return EXIT_DONE;
    status_complain(report);
    return EXIT_REFUSED;
}

static bool own_manager_is_held(void) {
    Error ignored;
    AUTO_JSON json_t *report = platform_name() ? link_ask_once(&(Options){0}, "status", &ignored) : NULL;
    return text_equal(json_text(report, "phase"), "held");
}

static int undo_drain(const Options *options) {
    Error error;
    AUTO_JSON json_t *reply = link_ask_once(options, "undrain", &error);
    if (reply && options->undo && options->json)
        print_json(reply);
    return reply ? EXIT_DONE : say_error(&error);
}

static int drain(const Options *options) {
    AUTO(link_clear) Link link = {.options = options};
    Millis timeout = 0;
    Error error;
    if (!options->app)
        return SAY_AND_EXIT(EXIT_USAGE,
                            "name the manager with --app GUID, which 'cf app NAME --guid' prints");
    if (options->timeout && !duration_parse(options->timeout, &timeout, &error))
        return say_error(&error);
    if (options->undo)
        return undo_drain(options);
    AUTO_JSON json_t *request = make_request(options, "drain");
    AUTO_JSON json_t *report = link_ask(&link, request, &error);
    /* After the write, so that of two who drain each other, at least one sees it. */
    if (report && own_manager_is_held()) {
        say("this job's own manager is being drained, and each would wait for the other. Run the job again");
        return undo_drain(options) == EXIT_DONE ? EXIT_REFUSED : EXIT_FAILED;
    }
    return report ? await(&link, report, (const char *const[]){"draining", NULL}, "drained", timeout)
                  : say_error(&error);
}

const Command command_drain = {
    "drain",
    drain,
    "app undo timeout reason json ",
    0,
    0,
    "--app GUID [OPTIONS]",
    "Let a Cloud Foundry manager's jobs end, and give it no more",
    "For a job on another manager that is about to restart this one. It returns 0 once no job is\n"
    "left, and 4 at --timeout. The instances take no job until they are replaced, or until --undo.",
};
