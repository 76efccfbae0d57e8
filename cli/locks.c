#include "cli/states.h"

#include "cli/table.h"
#include "recovery/rescue.h"

typedef struct {
    const Places *places;
    json_t *locks;
    List seen;
} Survey;

/* Takes `state`. */
static bool add_lock(Survey *survey, State *state, Error *error) {
    AUTO(recovery_clear) Recovery recovery = {*state, places_witness(survey->places)};
    if (list_has(&survey->seen, state->name))
        return true;
    list_add(&survey->seen, state->name);
    if (!recovery_look(&recovery, error))
        return false;
    json_t *lock = lock_to_json(&recovery.lock, &recovery.holder);
    if (recovery.lock.held) {
        json_put_text(lock, "job_url",
                      json_text(ledger_entry(&recovery.state, "claims", recovery.holder.claim), "job_url"));
        json_put_text(lock, "caution", state->backend->caution);
        json_array_append_new(survey->locks, lock);
    }
    return true;
}

static bool add_configured(Survey *survey, Error *error) {
    Site *site = survey->places->site;
    for (size_t i = 0; site && i < site->config->state_count; i++) {
        StateBackend *backend = site->states[i];
        StateLocks locks = {0};
        bool ok = backend->can->locks(backend, &locks, error);
        if (backend->looks_by_locking)
            state_lock_begin(backend, "", APPEND(locks.items, locks.count));
        for (size_t j = 0; ok && j < locks.count; j++) {
            State state;
            ok =
                !state_open_configured(site, locks.items[j].state, &state) || add_lock(survey, &state, error);
        }
        free(locks.items);
        if (!ok)
            return false;
    }
    return true;
}

static bool survey_all(Survey *survey, Error *error) {
    State here = {0};
    bool opened = places_open_here(survey->places, &here, error),
         nowhere = !opened && error->kind == ERROR_NOT_FOUND && !here.backend;
    if (!opened)
        state_close(&here);
    if (nowhere && !survey->places->config.state_count)
        return FAIL(error, ERROR_USAGE,
                    "%s, and no [state] section is configured. Run this where 'terraform plan' works",
                    error->text);
    return (nowhere || (opened && add_lock(survey, &here, error))) && add_configured(survey, error);
}

static void print_locks(const json_t *locks) {
    AUTO(table_clear) Table table = table_new("STATE,LOCK,WHO,AGE,HOLDER");
    bool dead = false, unknown = false;
    for (size_t i = 0; i < json_array_size(locks); i++) {
        const json_t *lock = json_array_get(locks, i);
        Millis created = json_time(lock, "created");
        table_cell(&table, "%s", json_text(lock, "state"));
        table_cell(&table, "%s", text_or(json_text(lock, "id"), "anonymous"));
        table_cell(&table, "%s", text_or(json_text(lock, "who"), "?"));
        table_cell(&table, "%s", created ? duration_rough(wall_now() - created).text : "?");
        table_cell(&table, "%s: %s %s", json_text(lock, "holder"), json_text(lock, "evidence"),
                   text_or(json_text(lock, "job_url"), ""));
        dead |= text_equal(json_text(lock, "holder"), "dead");
        unknown |= text_equal(json_text(lock, "holder"), "unknown");
    }
    if (json_array_size(locks))
        table_print(&table, stdout);
    else
        puts("No state is locked.");
    if (dead)
        puts("\nTo free a dead lock: launchpadctl recover [--state STATE]");
    if (unknown)
        puts("\nOnce you are sure that an unknown holder has ended: launchpadctl recover [--state STATE] "
             "--release LOCK");
}

static int locks(const Options *options) {
    AUTO(places_clear) Places places = {0};
    AUTO_JSON json_t *report = json_pack("{si s[] s[]}", "format", 1, "locks", "rescued");
    Survey survey = {&places, json_at(report, "locks")};
    Error error;
    bool ok = places_open(options, true, &places, &error) && survey_all(&survey, &error);
    list_clear(&survey.seen);
    if (!ok)
        return say_error(&error);
    if (!options->json)
        print_locks(survey.locks);
    AUTO_JSON json_t *spooled = rescues_spooled();
    const char *id = NULL;
    json_t *rescue = NULL;
    json_object_foreach (spooled, id, rescue) {
        json_array_append_new(json_at(report, "rescued"),
                              json_pack("{ss sO? sO}", "id", id, "state", json_at(rescue, "state"), "path",
                                        json_at(rescue, "path")));
        if (!options->json)
            say("the rescued state %s, of %s, is only on this disk: %s", id,
                text_or(json_text(rescue, "state"), "an unknown backend"), json_text(rescue, "path"));
    }
    if (options->json)
        print_json(report);
    return EXIT_DONE;
}

const Command command_locks = {
    "locks",
    locks,
    "config json ",
    0,
    0,
    "[OPTIONS]",
    "List the state locks, and what is known of their holders",
    "It covers this directory's state and those of the [state] sections. An http backend shows its lock "
    "only\n"
    "to one who tries for it, so there this command takes a free lock for a moment.",
};
