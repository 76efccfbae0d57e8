#include "cli/states.h"

#include "base/message.h"
#include "recovery/rescue.h"
#include "terraform/checkout.h"
#include "terraform/workspace.h"

#include <fcntl.h>
#include <unistd.h>

typedef struct {
    Places places;
    Checkout checkout;
    char *engine_path;
    Engine engine;
    Recovery recovery;
} Session;

static void session_clear(Session *session) {
    recovery_clear(&session->recovery);
    list_clear(&session->engine.environment);
    list_clear(&session->engine.variables);
    json_decref(session->engine.moves);
    free(session->engine_path);
    checkout_close(&session->checkout);
    places_clear(&session->places);
}

/* The engine works on the directory's state, so a plan of another would mislead. */
static bool use_plan(Session *session, const char *name, Error *error) {
    const List *environment = &session->places.environment;
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    AUTO(plan_file_clear) PlanFile file = {0};
    AUTO(state_spot_clear) StateSpot spot = {0};
    if (fd < 0)
        return FAIL(error, ERROR_USAGE,
                    "there is no plan file '%s'. Leave it out, and give the plan's -var options after --",
                    name);
    if (plan_file_read(fd, &file) && !workspace_locate_plan(&file, environment, &spot, error))
        return false;
    AUTO_FREE char *planned = spot.key ? state_name(spot.backend_name, spot.key) : NULL;
    if (planned && !text_equal(planned, session->recovery.state.name))
        return FAIL(error, ERROR_USAGE,
                    "%s is a plan for %s, and this directory is set up for %s. Switch with 'terraform init "
                    "-reconfigure' or 'terraform workspace select', and run this again",
                    name, planned, session->recovery.state.name);
    AUTO_JSON json_t *plan =
        session->engine_path ? engine_show(&session->engine, name, NUMBERS_EXACT, error) : NULL;
    engine_take_variables(&session->engine, plan);
    return plan || !session->engine_path;
}

/* It takes every option of an apply, so that a script can pass both the same. Most have no bearing here. */
static bool open_checkout(const Options *options, Session *session, Error *error) {
    const List *environment = &session->places.environment;
    AUTO(apply_args_clear) ApplyArgs args = {0};
    AUTO(apply_args_clear) ApplyArgs for_apply = {0};
    if (!apply_args_sort("apply", &(List){0}, environment, &for_apply, error) ||
        !apply_args_sort("plan", &options->operands, environment, &args, error))
        return false;
    if (engine_options(&args.shared, &(List){0}).elsewhere)
        return FAIL(error, ERROR_USAGE,
                    "an apply with -state keeps no journal, so there is nothing to recover from");
    /* Without an engine it can still free a lock. */
    if (!(session->engine_path = engine_find(options->engine, error)) && options->engine)
        return false;
    if (args.chdir && chdir(args.chdir) < 0)
        return FAIL(error, ERROR_USAGE, "cannot enter %s", args.chdir);
    if (!places_open_here(&session->places, &session->recovery.state, error))
        return error->kind == ERROR_NOT_FOUND &&
               FAIL(error, ERROR_USAGE,
                    "%s. Run this where you ran 'terraform init', or on an instance with --state KEY",
                    error->text);
    preview_remove_leftover();
    checkout_open(".", &session->checkout);
    session->engine = (Engine){session->engine_path, .commit = session->checkout.commit};
    engine_environment(environment, &session->engine.environment);
    list_extend(&session->engine.variables, for_apply.variables.items);
    list_extend(&session->engine.variables, args.variables.items);
    session->recovery.engine = session->engine_path ? &session->engine : NULL;
    advice_set(&session->recovery.advice, session->engine_path, &args);
    session->recovery.errored = rescue_describe(".", environment, 0);
    return !args.plan_file || use_plan(session, args.plan_file, error);
}

static bool open_session(const Options *options, Session *session, Error *error) {
    if (!places_open(options, options->state != NULL, &session->places, error))
        return false;
    session->recovery =
        (Recovery){.liveness = places_liveness(&session->places), .release = options->release};
    if (options->state)
        advice_set_state(&session->recovery.advice, options->state);
    session->recovery.liveness.patient = !options->dry_run;
    return options->state
               ? places_open_named(&session->places, options->state, &session->recovery.state, error)
               : open_checkout(options, session, error);
}

static bool check_release(const Recovery *recovery, Error *error) {
    const StateLock *lock = &recovery->lock;
    if (recovery_is_named(recovery) && recovery->holder.is == HOLDER_ALIVE)
        return FAIL(
            error, ERROR_REFUSED,
            "that lock is not released, since %s. Wait for that to end, or stop it, and run this again",
            recovery->holder.evidence);
    if (!recovery->release || !lock->held || recovery_is_named(recovery) ||
        text_equal(state_lock_kept(recovery->release).id, lock->id) ||
        ledger_entry(&recovery->state, "claims", recovery->release))
        return true;
    return FAIL(error, ERROR_REFUSED,
                "the lock is %s, of %s, and not the one that you named. Nothing was released. See: "
                "launchpadctl locks",
                text_or(lock->id, "anonymous"), text_or(lock->who, "an unknown holder"));
}

/* A whole run can be dismissed even when its journal cannot be read. */
static bool names_any_run(const Options *options, const Recovery *recovery) {
    for (size_t i = 0; i < options->dismiss.count; i++)
        if (ledger_entry(&recovery->state, "claims", options->dismiss.items[i]))
            return true;
    return false;
}

/* Whoever frees a lock repairs this too, but `terraform force-unlock` does not. */
static bool check_torn(Recovery *recovery, Error *error) {
    StateBackend *backend = recovery->state.backend;
    return recovery->lock.held || !backend->can->is_torn ||
           backend->can->is_torn(backend, recovery->state.key, &recovery->torn, error);
}

static bool examine(const Options *options, Recovery *recovery, Error *error) {
    if (!recovery_look(recovery, error) || !check_release(recovery, error) || !check_torn(recovery, error))
        return false;
    if (!recovery_weigh(recovery, error) ||
        (recovery_may_take(recovery) && !recovery_read_state(recovery, error)))
        return error->kind == ERROR_REFUSED &&
               (recovery_is_named(recovery) || names_any_run(options, recovery));
    bool needless = options->dismiss.count ? !names_any_run(options, recovery) : options->yes;
    if (needless || !recovery->engine || rescue_to_push(recovery) ||
        (recovery->lock.held && !recovery_may_take(recovery)))
        return true;
    Preview preview = {.plan = -1};
    AUTO_JSON json_t *candidates = preview_batch(recovery);
    bool ok = !json_array_size(candidates) || preview_imports(recovery, candidates, &preview, error);
    close_descriptor(&preview.plan);
    if (!ok && error->kind == ERROR_REFUSED)
        list_add(&recovery->notes, error->text);
    return ok || error->kind == ERROR_REFUSED;
}

static bool is_confirmed(void) {
    char answer[16] = "";
    if (!isatty(STDIN_FILENO)) {
        say("the steps under Will were not taken: there is no terminal to ask on. To go ahead, add --yes");
        return false;
    }
    fflush(stdout);
    fputs("\nGo ahead? [y/N] ", stderr);
    if (fgets(answer, sizeof(answer), stdin) && TEXT_IS_ONE_OF(text_lower(text_trim(answer)), "y", "yes"))
        return true;
    say("the steps under Will were not taken");
    return false;
}

static void print_rest(const Recovery *recovery, bool acted) {
    AUTO_JSON json_t *left = json_array();
    JSON_EACH (finding, recovery->findings)
        if (acted || !recovery->engine || !finding_is_automatic(finding))
            json_array_append(left, finding);
    findings_print(left, &recovery->advice, stdout);
}

static int conclude(const Recovery *recovery) {
    const StateLock *lock = &recovery->lock;
    bool lost = false;
    JSON_EACH (finding, recovery->findings)
        lost |= finding_is_automatic(finding);
    if (lock->held && recovery->holder.is == HOLDER_ALIVE) {
        bool run = text_equal(claim_find(recovery->state.ledger, recovery->holder.claim).kind, "run");
        say("the lock stays, since its holder is alive. Wait for it, or end it%s%s",
            run ? " with: launchpadctl cancel " : "", run ? recovery->holder.claim : "");
        return EXIT_IN_PROGRESS;
    }
    if (recovery_is_kept(recovery) && recovery_count_open(recovery) && !(lost && !recovery->engine))
        say("the state stays locked until each item above is imported or dismissed");
    else if (lock->held && !recovery_may_take(recovery))
        say("the lock stays, since %s. Once you are sure that %s, run: launchpadctl recover%s --release %s%s",
            state_lock_is_kept(lock->id) ? "nothing here shows that the state is whole"
                                         : "nothing proves its holder dead",
            state_lock_is_kept(lock->id) ? "it lacks nothing" : "its Terraform has ended",
            recovery->advice.engine, text_or(lock->id, "anonymous"), recovery->advice.arguments);
    else if (lost && !recovery->engine)
        say("the state is not recovered yet. To import what it lacks, go to its checkout, put Terraform on "
            "PATH, and run: launchpadctl recover");
    return lock->held || json_array_size(recovery->findings) ? EXIT_REFUSED : EXIT_DONE;
}

static bool act(Recovery *recovery, Error *error) {
    bool blind = recovery_is_named(recovery) && !*recovery->holder.claim && !recovery_is_kept(recovery);
    engine_catch_interrupts();
    bool ok = recovery_repair(recovery, error) && recovery_adopt(recovery, error);
    recovery_end(recovery);
    if (ok && blind && !json_array_size(recovery->findings))
        say("no journal tells what that lock's holder did. If it was applying, run 'terraform plan' and "
            "check that it creates nothing twice");
    return ok;
}

static int run_recovery(const Options *options, Recovery *recovery) {
    Error error;
    if (!examine(options, recovery, &error) ||
        (options->dismiss.count && (!recovery_dismiss(recovery, &options->dismiss, options->reason, &error) ||
                                    !recovery_weigh(recovery, &error))))
        return say_error(&error);
    AUTO_LIST List intentions = {0};
    recovery_intentions(recovery, &intentions);
    if (!options->json || !(options->yes || options->dry_run))
        recovery_print_case(recovery, options->json ? stderr : stdout);
    /* A lock that was kept for what has just been dismissed goes with it. */
    bool implied = options->dismiss.count && recovery_is_kept(recovery) && intentions.count == 1 &&
                   !recovery_count_open(recovery);
    bool asks = intentions.count && !options->yes && !options->dry_run && !implied;
    if (asks && !options->json)
        print_rest(recovery, false);
    bool acts = !options->dry_run && (!asks || is_confirmed());
    bool ok = !acts || act(recovery, &error);
    AUTO_JSON json_t *report = recovery_to_json(recovery);
    json_object_set(options->outcome, "report", report);
    if (options->json) {
        print_json(report);
    } else {
        recovery_print_outcome(recovery, stdout);
        if (ok && (acts || !asks))
            print_rest(recovery, acts);
    }
    if (!ok)
        return say_error(&error) == EXIT_FAILED && error.cause == CAUSE_OTHER_RECOVERY
                   ? EXIT_IN_PROGRESS
                   : error_exit_code(&error);
    int code = conclude(recovery);
    if (code == EXIT_DONE && !options->json && !intentions.count && !recovery->done.count)
        puts("Nothing needs recovery.");
    return code == EXIT_DONE && !acts && intentions.count ? EXIT_REFUSED : code;
}

/* One whose backend Launchpad cannot reach would otherwise keep its instance busy for ever. */
static bool dismiss_spooled(const Options *options) {
    AUTO_JSON json_t *spooled = rescues_spooled();
    const json_t *rescue =
        options->dismiss.count == 1 ? json_object_get(spooled, options->dismiss.items[0]) : NULL;
    if (!rescue)
        return false;
    rescue_unspool(rescue, true);
    say("dismissed the rescued state %s. Its copy is now %s.dismissed", options->dismiss.items[0],
        json_text(rescue, "path"));
    return true;
}

static int recover(const Options *options) {
    const char *problem = NULL;
    if ((options->dismiss.count > 0) != (options->reason != NULL))
        problem = "--dismiss and --reason go together";
    if (options->dry_run && (options->yes || options->dismiss.count))
        problem = "--dry-run changes nothing, so it goes with neither --yes nor --dismiss";
    if (options->state && (options->operands.count || options->engine))
        problem = "--state uses no checkout, so it takes no engine and none of its options";
    if (problem)
        return SAY_AND_EXIT(EXIT_USAGE, "%s", problem);
    AUTO(session_clear) Session session = {0};
    Error error;
    bool opened = open_session(options, &session, &error);
    int code = EXIT_DONE;
    if (opened)
        code = run_recovery(options, &session.recovery);
    else if (!dismiss_spooled(options))
        code = say_error(&error);
    AUTO_JSON json_t *request = message_new("states-changed");
    if (!options->dry_run)
        json_decref(supervisor_ask(request, 5 * SECOND, &error));
    return code;
}

const Command command_recover = {
    "recover",
    recover,
    "engine state dry-run yes release dismiss reason config json ",
    0,
    MANY,
    "[OPTIONS] [-- APPLY-ARGS]",
    "Repair the state after a crashed apply, and free its lock",
    "Run it where you ran 'terraform init', or on an instance with --state. It shows what it will do, asks,\n"
    "and backs the state up first. It changes no infrastructure. It exits with 0 when nothing is left,\n"
    "3 when something needs a person, and 4 while the lock's holder is alive.",
};
