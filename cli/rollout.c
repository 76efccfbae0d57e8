#include "cli/fleet.h"

#include "base/message.h"
#include "base/paths.h"
#include "providers/runner.h"

#define LONGEST_SILENCE (10 * MINUTE)
/* An outage looks like a fault that needs a person, until it ends. */
#define BLOCKED_GRACE (5 * SECOND)

static bool state_is(const json_t *report, const char *state) {
    return text_equal(json_text(report, "state"), state);
}

static int needs_person(const json_t *report) {
    status_complain(report);
    return EXIT_REFUSED;
}

static bool is_left_alone(const json_t *instance) {
    return !json_flag(instance, "supervised") || json_flag(instance, "pinned");
}

static bool takes_turn(const json_t *instance) {
    return !is_left_alone(instance);
}

static bool hosts_waiter(const json_t *instance) {
    return takes_turn(instance) && json_flag(instance, "waiter");
}

/* Its coordinator waits for the job, so the job must not wait for that. */
static bool is_pinned_here(const json_t *report) {
    JSON_EACH (instance, json_at(report, "instances"))
        if (text_equal(json_text(instance, "id"), json_text(report, "instance")))
            return json_flag(instance, "outdated") && json_flag(instance, "pinned");
    return false;
}

static char *outdated_ids(const json_t *report, bool (*counts)(const json_t *instance), size_t *count) {
    Buf ids = {0};
    *count = 0;
    JSON_EACH (instance, json_at(report, "instances"))
        if (json_flag(instance, "outdated") && counts(instance))
            buf_printf(&ids, "%s%s", (*count)++ ? ", " : "", text_or(json_text(instance, "id"), "?"));
    return buf_take(&ids);
}

/* The exit code if the wait is over, else EXIT_IN_PROGRESS. */
static int judge(const json_t *report, bool waiter) {
    if (json_flag(report, "needs_person"))
        return needs_person(report);
    if (state_is(report, "idle"))
        return SAY_AND_EXIT(EXIT_DONE, "every instance is up to date");
    if (waiter && state_is(report, "scheduled"))
        return SAY_AND_EXIT(EXIT_DONE,
                            "the reimages wait for their window, so this job stops waiting for them: %s",
                            text_or(json_text(report, "summary"), ""));
    if (waiter && text_equal(json_text(report, "spare.instance"), json_text(report, "instance")) &&
        text_equal(json_text(report, "spare.phase"), "leaving"))
        return SAY_AND_EXIT(EXIT_DONE,
                            "this job is on the spare, so the rollout goes on once the job has ended");
    size_t hosts = 0, left_alone = 0;
    AUTO_FREE char *ids = outdated_ids(report, hosts_waiter, &hosts);
    AUTO_FREE char *others = outdated_ids(report, is_left_alone, &left_alone);
    if (!waiter || !state_is(report, "rolling") || json_at(report, "turn") ||
        json_flag(report, "awaits_spare") || (!hosts && !is_pinned_here(report)) ||
        (int64_t)(hosts + left_alone) < json_int(report, "outdated"))
        return EXIT_IN_PROGRESS;
    if (hosts)
        say("instance%s %s will be reimaged once the job that waits there has ended", plural(hosts), ids);
    if (!left_alone)
        return SAY_AND_EXIT(EXIT_DONE, "every other instance is up to date");
    say("instance%s %s cannot be reimaged, for lack of a supervisor or because of someone else's protection. "
        "See: launchpadctl status",
        plural(left_alone), others);
    return EXIT_REFUSED;
}

static int await_end(Link *link, const json_t *first, bool waiter, Millis timeout) {
    AUTO(progress_clear) Progress progress = {.json = link->options->json};
    AUTO_JSON json_t *report = json_deep_copy(first);
    Millis began = monotonic_now(), heard = began, unblocked = began;
    for (Error error = {0};;) {
        Millis now = monotonic_now();
        if (report) {
            heard = now;
            unblocked = state_is(report, "blocked") && json_at(report, "request") ? unblocked : now;
            progress_show(&progress, report);
            int code =
                now > unblocked && now - unblocked < BLOCKED_GRACE ? EXIT_IN_PROGRESS : judge(report, waiter);
            if (code != EXIT_IN_PROGRESS)
                return code;
        } else if (now - heard > LONGEST_SILENCE || error.kind == ERROR_REFUSED) {
            return say_error(&error);
        } else {
            progress_trouble(&progress, &error);
        }
        if (timeout && now - began >= timeout)
            return SAY_AND_EXIT(EXIT_IN_PROGRESS,
                                "the rollout is still going after %s. See: launchpadctl status",
                                duration_text(timeout).text);
        /* An apply that was still running at the first request may have outdated the fleet since. */
        AUTO_JSON json_t *request = message_new(state_is(report, "outdated") ? "rollout" : "status");
        json_put_flag(request, "waiter", waiter);
        json_decref(report);
        sleep_for(PROGRESS_POLL);
        report = link_ask(link, request, &error);
    }
}

static char *describe_pace(const json_t *report, size_t count, bool asks_for_spare) {
    size_t spares = MIN((size_t)MAX(json_int(report, "max_surge"), 0), count);
    size_t at_once = MAX((size_t)MAX(json_int(report, "max_unavailable"), 1), spares);
    Buf pace = {0};
    if (at_once > 1)
        buf_printf(&pace, "up to %zu at a time", at_once);
    else
        buf_printf(&pace, "one at a time");
    if (spares)
        buf_printf(&pace, ", with %zu added spare%s", spares, plural(spares));
    else if (asks_for_spare || json_flag(report, "awaits_spare"))
        buf_printf(&pace, ", once a spare has passed");
    return buf_take(&pace);
}

static int summarise(const Options *options, const json_t *report) {
    size_t count = 0, left_alone = 0, total = 0;
    JSON_EACH (instance, json_at(report, "instances"))
        total += !json_flag(instance, "spare");
    AUTO_FREE char *ids = outdated_ids(report, takes_turn, &count);
    AUTO_FREE char *others = outdated_ids(report, is_left_alone, &left_alone);
    AUTO_FREE char *pace = describe_pace(report, count, options->spare);
    bool stopped = json_flag(report, "needs_person");
    if (options->json)
        print_json(report);
    else if (count)
        printf("%s reimage %zu of %zu instances, %s, as their jobs end: instance%s %s.%s\n",
               options->dry_run || state_is(report, "halted") ? "Would" : "Will", count, total, pace,
               plural(count), text_defuse(ids),
               options->dry_run || stopped ? "" : " Follow it with: launchpadctl status --watch");
    else if (!left_alone && !stopped)
        puts(state_is(report, "rolling") ? "The rollout is ending." : "Every instance is up to date.");
    if (left_alone)
        say("outdated, but left alone for lack of a supervisor or because of someone else's protection: %s. "
            "See: launchpadctl status",
            others);
    return stopped ? needs_person(report) : EXIT_DONE;
}

static bool check_options(const Options *options, Millis *timeout, Error *error) {
    if (options->force != (options->instance != NULL))
        return FAIL(error, ERROR_USAGE,
                    "--instance ID and --force go together. Without them, every outdated instance rolls");
    if (options->spare && options->no_spare)
        return FAIL(error, ERROR_USAGE, "give --spare or --no-spare, not both");
    if (options->spare && options->force)
        return FAIL(error, ERROR_USAGE, "--force reimages at once, so it goes without --spare");
    if (options->dry_run && (options->wait || options->force))
        return FAIL(error, ERROR_USAGE,
                    "--dry-run changes nothing, so it goes with neither --wait nor --force");
    if (options->wait && options->fleet && !options->config)
        return FAIL(error, ERROR_USAGE,
                    "from outside, drop --wait and then run: launchpadctl verify --fleet RESOURCE-ID");
    if (options->timeout && !options->wait)
        return FAIL(error, ERROR_USAGE, "--timeout limits --wait. Add that, or drop it");
    return !options->timeout || duration_parse(options->timeout, timeout, error);
}

static int rollout(const Options *options) {
    Error error;
    Millis timeout = 0;
    if (!check_options(options, &timeout, &error))
        return say_error(&error);
    /* A job, or a run, keeps its instance busy for as long as it waits. */
    bool waiter = options->wait && (job_current().worker.pid || getenv("LAUNCHPAD_RUN_ID"));
    AUTO(link_clear) Link link = {.options = options};
    if (link_is_contained(&link))
        return rollout_app(options, timeout);
    if (options->droplet)
        return SAY_AND_EXIT(EXIT_USAGE, "--droplet is for a manager on Cloud Foundry. Name one with --app");
    AUTO_JSON json_t *request = message_new(options->force ? "force" : "rollout");
    json_put_text(request, "instance", options->instance);
    json_put_text(request, "reason", options->reason);
    json_put_flag(request, "dry_run", options->dry_run);
    json_put_flag(request, "spare", options->spare);
    json_put_flag(request, "no_spare", options->no_spare);
    json_put_flag(request, "now", options->now);
    json_put_flag(request, "waiter", waiter);
    AUTO_JSON json_t *reply = link_ask(&link, request, &error);
    if (!reply)
        return say_error(&error);
    if (json_text(reply, "run")) {
        int code = follow_run(RUNS_FOLDER, json_text(reply, "run"), (Following){FORWARD_NONE});
        return code == NEVER_BEGAN ? EXIT_FAILED : code;
    }
    if (json_text(reply, "forced"))
        return EXIT_DONE;
    return options->wait ? await_end(&link, reply, waiter, timeout) : summarise(options, reply);
}

const Command command_rollout = {
    "rollout",
    rollout,
    "wait timeout spare no-spare now dry-run instance force reason fleet app droplet config json ",
    0,
    0,
    "[OPTIONS]",
    "Reimage the outdated instances in turn",
    "It returns once the request is recorded. With --wait, from a job on the fleet, it returns 0 once\n"
    "only the instances that host such a job are left. It exits with 3 if the rollout needs a person,\n"
    "and with 4 at --timeout. --instance ID --force reimages one instance even if it has no supervisor. It\n"
    "needs root or the admin group; with --fleet it needs only the cloud's API, and drains nothing.\n"
    "On Cloud Foundry it drains the manager, deploys a staged droplet, and cancels an unhealthy one.",
};
