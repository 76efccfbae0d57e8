#include "recovery/scribe.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/message.h"
#include "recovery/saving.h"
#include "terraform/guard.h"
#include "terraform/plan.h"
#include "terraform/scribe_link.h"
#include "terraform/workspace.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static void *read_checkout(void *checkout) {
    checkout_open(".", checkout);
    return NULL;
}

static bool reach_state(Scribe *scribe, const StateSpot *spot, Error *error) {
    State *state = &scribe->recovery.state;
    scribe->credentials_last = state_credentials_last(spot, &scribe->environment);
    for (int tries = 1;; tries++) {
        if (state_open(spot, &scribe->environment, state, error) && ledger_load(state, error))
            return true;
        if (tries == 2 || (error->kind != ERROR_UNKNOWN && error->kind != ERROR_UNAVAILABLE))
            return false;
        state_close(state);
        sleep_for(SECOND);
    }
}

static bool locate_state(Scribe *scribe, const char *plan_name, StateSpot *spot, Error *error) {
    /* `launchpadctl run` passes no copy. */
    AUTO_CLOSE int named =
        plan_name && !scribe->has_plan ? open(plan_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (plan_name && plan_file_read(scribe->has_plan ? SCRIBE_PLAN_FD : named, &scribe->plan_file))
        return workspace_locate_plan(&scribe->plan_file, &scribe->environment, spot, error);
    scribe->state_assumed = plan_name != NULL;
    return workspace_locate(".", &scribe->environment, spot, error);
}

static bool open_state(Scribe *scribe, Error *error) {
    AUTO(apply_args_clear) ApplyArgs args = {0};
    AUTO(state_spot_clear) StateSpot spot = {0};
    AUTO_LIST List words = {0};
    scribe->options = engine_options(&scribe->command, &scribe->environment);
    for (size_t i = 1; i < scribe->command.count; i++)
        if (!text_equal(scribe->command.items[i], scribe->options.subcommand))
            list_add(&words, scribe->command.items[i]);
    if (!apply_args_sort(text_equal(scribe->options.subcommand, "plan") ? "plan" : "apply", &words,
                         &scribe->environment, &args, error))
        return false;
    if (args.chdir && chdir(args.chdir) < 0)
        return FAIL_ERRNO(error, "cannot enter %s", args.chdir);
    preview_remove_leftover();
    /* Starting libgit2 takes about as long as reaching the storage. */
    scribe->reading_checkout = pthread_create(&scribe->reader, NULL, read_checkout, &scribe->checkout) == 0;
    scribe->engine = (Engine){scribe->command.items[0], .commit = scribe->checkout.commit};
    engine_environment(&scribe->environment, &scribe->engine.environment);
    list_extend(&scribe->engine.variables, args.variables.items);
    scribe->recovery = (Recovery){.witness = witness_here(), .engine = &scribe->engine};
    scribe->recovery.witness.patient = true;
    advice_set(&scribe->recovery.advice, scribe->engine.path, &args);
    scribe->loaded_at = monotonic_now();
    State *state = &scribe->recovery.state;
    scribe->journal = (JournalWriter){state, scribe->run};
    if ((scribe->unknown_backend = scribe->options.elsewhere))
        return FAIL(error, ERROR_NOT_FOUND, "-state names a file of its own");
    bool located = locate_state(scribe, args.plan_file, &spot, error);
    READ_TEXT(scribe->backend_type, spot.saved, "type");
    if (!located) {
        scribe->unknown_backend = error->kind == ERROR_NOT_FOUND;
        return false;
    }
    if (!reach_state(scribe, &spot, error))
        return false;
    /* But for applying a plan, the engine works on the directory's state. */
    AUTO_FREE char *here = workspace_state_name(&scribe->environment);
    if (!text_equal(here, state->name))
        scribe->recovery.engine = NULL;
    return true;
}

static json_t *read_plan(Scribe *scribe) {
    struct stat file;
    void *bytes = fstat(SCRIBE_PLAN_FD, &file) == 0
                      ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, SCRIBE_PLAN_FD, 0)
                      : MAP_FAILED;
    if (bytes != MAP_FAILED) {
        SET_TEXT(scribe->plan_hash, "%s", sha256(bytes, (size_t)file.st_size).hex);
        munmap(bytes, (size_t)file.st_size);
    }
    if (!scribe->plan_file.backend)
        plan_file_read(SCRIBE_PLAN_FD, &scribe->plan_file);
    Error error;
    json_t *plan = plan_read(SCRIBE_JSON_FD, "the plan's JSON", &error);
    if (!plan)
        say("nothing was applied: %s", error.text);
    return plan;
}

/* A ledger that cannot be read may tell of lost resources. */
static int refuse_unchecked(const Scribe *scribe) {
    if (scribe->unknown_backend || json_lists(json_at(scribe->order, "allow"), RULE_NO_JOURNAL))
        return 0;
    int code = say_error(&scribe->trouble);
    say("nothing was applied, since the record of earlier runs cannot be read. Mend that and run the same "
        "command again. To apply with no check and no journal, add: --allow " RULE_NO_JOURNAL);
    return code == EXIT_REFUSED ? code : EXIT_FAILED;
}

static void choose_saving(Scribe *scribe, const json_t *plan) {
    Workload workload = {json_text(plan, "terraform_version"), scribe->plan_file.state_size,
                         .backend = scribe->backend_type};
    if (!scribe->plan_file.backend && json_at(plan, "prior_state"))
        workload.state_size = json_dumpb(json_at(plan, "prior_state"), NULL, 0, 0);
    JSON_EACH (change, json_at(plan, "resource_changes"))
        workload.changes += !change_has_action(change, "no-op");
    scribe->saves_each = plan ? saving_choose(&scribe->engine, &workload)
                              : saving_choose_unplanned(&scribe->engine, scribe->backend_type);
}

/* The last question before the engine starts. */
static int clear_to_start(Scribe *scribe, bool planned) {
    AUTO_JSON json_t *plan = planned ? read_plan(scribe) : NULL;
    if (planned && !plan)
        return EXIT_FAILED;
    int code = scribe->opened && plan ? scribe_check(scribe, plan) : 0;
    if (code != 0)
        return code;
    if (scribe->engine.path)
        choose_saving(scribe, plan);
    scribe->journal.ids_are_private =
        scribe->recovery.state.shared || workspace_may_encrypt(&scribe->environment);
    if (scribe->opened && plan)
        journal_plan(&scribe->journal, plan);
    /* A plan that passes imports all that is open. */
    scribe->borrowed = recovery_is_kept(&scribe->recovery);
    Error error;
    return kept_lock_lend(&scribe->recovery, &error) ? 0 : say_error(&error);
}

/* A plan and a state can be large, and an apply long. */
static void free_memory(Scribe *scribe) {
    stored_clear(&scribe->recovery.stored);
    state_file_clear(&scribe->recovery.file);
    scribe->recovery.read = false;
    if (scribe->has_plan) {
        close(SCRIBE_PLAN_FD);
        close(SCRIBE_JSON_FD);
    }
    malloc_trim(0);
}

static int answer(Scribe *scribe, const char *op) {
    if (text_equal(op, "killed") || text_equal(op, "planning"))
        return 0;
    int code = scribe->opened ? 0 : refuse_unchecked(scribe);
    if (code == 0 && scribe->opened && text_equal(op, "mend"))
        code = scribe_check(scribe, NULL);
    if (code == 0 && (text_equal(op, "plan") || text_equal(op, "unplanned"))) {
        code = clear_to_start(scribe, text_equal(op, "plan"));
        free_memory(scribe);
    }
    recovery_end(&scribe->recovery);
    return code;
}

static void converse(Scribe *scribe) {
    for (;;) {
        AUTO_JSON json_t *message = scribe_receive(STDIN_FILENO);
        const char *op = json_text(message, "op");
        Error error;
        if (text_equal(op, "started"))
            scribe_watch(scribe, message);
        else if (!op && scribe->borrowed && !scribe->recovery.lock.held &&
                 !kept_lock_take_back(&scribe->recovery, &error))
            say("%s", error.text);
        if (!op || text_equal(op, "started"))
            return;
        if (text_equal(op, "killed") && scribe->opened)
            scribe_bury_plan(scribe, message);
        if (text_equal(op, "planning") && scribe->opened)
            scribe_watch_plan(scribe, message);
        else if (text_equal(op, "planning"))
            json_decref(scribe_receive(STDIN_FILENO));
        AUTO_JSON json_t *reply = json_pack("{si}", "code", answer(scribe, op));
        json_put_text(reply, "state", scribe->recovery.state.name);
        json_put_text(reply, "variable", scribe->saves_each ? SAVE_INTERVAL_VARIABLE "=" ALWAYS_DUE : NULL);
        json_put_flag(reply, "kept", recovery_is_kept(&scribe->recovery));
        json_put_flag(reply, "credentials_last", scribe->credentials_last);
        message_send(STDIN_FILENO, reply, MINUTE);
    }
}

int scribe_main(void) {
    static Scribe scribe;
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "launchpad-scribe"); /* so that whoever kills the client by name spares it */
    engine_catch_interrupts();
    scribe.has_plan = fcntl(SCRIBE_PLAN_FD, F_SETFD, FD_CLOEXEC) == 0;
    fcntl(SCRIBE_JSON_FD, F_SETFD, FD_CLOEXEC);
    scribe.order = scribe_receive(STDIN_FILENO);
    scribe.run = json_text(scribe.order, "id");
    if (!text_is_word(scribe.run, "-") || !list_unpack(json_text(scribe.order, "command"), &scribe.command) ||
        !scribe.command.count)
        return EXIT_USAGE;
    list_extend(&scribe.environment, environ);
    scribe.opened = open_state(&scribe, &scribe.trouble);
    if (scribe.reading_checkout)
        pthread_join(scribe.reader, NULL);
    else if (scribe.opened)
        read_checkout(&scribe.checkout);
    converse(&scribe);
    recovery_end(&scribe.recovery);
    return EXIT_DONE;
}
