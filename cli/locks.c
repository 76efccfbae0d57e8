#include "cli/states.h"

#include "base/message.h"
#include "cli/fleet.h"
#include "cli/table.h"
#include "recovery/rescue.h"
#include "rollout/locks/lock_recovery.h"

/* Under isolate_identity, only the supervisor can read the [state] sections. */
static bool add_configured(const Places *places, json_t *locks, Error *error) {
    if (!identity_is_isolated() || places->services)
        return !places->services || locks_add_configured(places->services, locks, error);
    AUTO_JSON json_t *request = message_new("locks");
    AUTO_JSON json_t *reply = supervisor_ask(request, 3 * MINUTE, error);
    JSON_EACH (their, json_at(reply, "locks"))
        if (!locks_have(locks, json_text(their, "state")))
            json_array_append(locks, their);
    return reply != NULL;
}

static bool survey(const Places *places, json_t *locks, Error *error) {
    State here = {0};
    bool opened = places_open_here(places, &here, error),
         nowhere = !opened && error->kind == ERROR_NOT_FOUND && !here.backend;
    if (!opened)
        state_close(&here);
    if (nowhere && !places->config.state_count && !identity_is_isolated())
        return FAIL(error, ERROR_USAGE,
                    "%s, and no [state] section is configured. Run this where you ran 'terraform init'",
                    error->text);
    return (nowhere || (opened && locks_add(&here, places_liveness(places), locks, error))) &&
           add_configured(places, locks, error);
}

static json_t *report_from_here(const Options *options, Error *error) {
    AUTO(places_clear) Places places = {0};
    AUTO_JSON json_t *report = json_pack("{si s[] s[]}", "format", 1, "locks", "rescued");
    if (!places_open(options, !identity_is_isolated(), &places, error) ||
        !survey(&places, json_at(report, "locks"), error))
        return NULL;
    AUTO_JSON json_t *spooled = rescues_spooled();
    const char *id = NULL;
    json_t *rescue = NULL;
    json_object_foreach (spooled, id, rescue)
        json_array_append_new(json_at(report, "rescued"),
                              json_pack("{ss sO? sO}", "id", id, "state", json_at(rescue, "state"), "path",
                                        json_at(rescue, "path")));
    return TAKE(report);
}

static void print_locks(const json_t *locks) {
    AUTO(table_clear) Table table = table_new("STATE,LOCK,WHO,AGE,HOLDER");
    bool dead = false, unknown = false, kept = false;
    JSON_EACH (lock, locks) {
        Millis created = json_time(lock, "created");
        table_cell(&table, "%s", json_text(lock, "state"));
        table_cell(&table, "%s", text_or(json_text(lock, "id"), "anonymous"));
        table_cell(&table, "%s", text_or(json_text(lock, "who"), "?"));
        table_cell(&table, "%s", created ? duration_rough(wall_now() - created).text : "?");
        table_cell(&table, "%s: %s %s", json_flag(lock, "kept") ? "kept" : json_text(lock, "holder"),
                   json_text(lock, "evidence"), text_or(json_text(lock, "job_url"), ""));
        kept |= json_flag(lock, "kept");
        dead |= text_equal(json_text(lock, "holder"), "dead") && !json_flag(lock, "kept");
        unknown |= text_equal(json_text(lock, "holder"), "unknown");
    }
    if (json_array_size(locks))
        table_print(&table, stdout);
    else
        puts("No state is locked.");
    if (kept)
        puts("\nLaunchpad keeps a lock while the state may lack resources. In that state's Terraform "
             "directory, run: launchpadctl recover");
    if (dead)
        puts("\nTo free a lock whose holder is dead: launchpadctl recover [--state STATE]");
    if (unknown)
        puts("\nOnce you are sure that an unknown holder has ended: launchpadctl recover [--state STATE] "
             "--release LOCK");
}

static int locks(const Options *options) {
    Error error;
    bool outside = options->fleet && !options->config;
    AUTO_JSON json_t *report =
        outside ? link_ask_once(options, "locks", &error) : report_from_here(options, &error);
    if (!report)
        return say_error(&error);
    if (options->json) {
        print_json(report);
        return EXIT_DONE;
    }
    print_locks(json_at(report, "locks"));
    JSON_EACH (rescue, json_at(report, "rescued"))
        say("the rescued state %s, of %s, is only on %s disk: %s", text_or(json_text(rescue, "id"), "?"),
            text_or(json_text(rescue, "state"), "an unknown backend"), outside ? "an instance's" : "this",
            text_or(json_text(rescue, "path"), "?"));
    return EXIT_DONE;
}

const Command command_locks = {
    "locks",
    locks,
    "fleet config json ",
    0,
    0,
    "[OPTIONS]",
    "List the state locks, and what is known of their holders",
    "It covers this directory's state and those of the [state] sections. An http backend cannot show\n"
    "its lock, so there this command tries to take the lock, and frees it again at once.",
};
