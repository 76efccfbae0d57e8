/* An apply from start to end. The sections below come in the order in which they happen: plan, guard, check
 * the state, apply and record. run_apply, at the bottom, is where the run process enters.
 *
 * The plan lives in a sealed anonymous file, so nothing can swap it, no checkout can delete it, and no file
 * bears its secrets. */
#include "run/process.h"

#include "base/log.h"
#include "base/message.h"
#include "run/folder.h"
#include "run/recorder_link.h"
#include "run/survey.h"
#include "terraform/apply_args.h"
#include "terraform/plan.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define PLAN_IN_MEMORY (8 * MIB)
/* Each round settles all that was in flight, so a second is rare and a third rarer. */
#define ROUNDS 3

typedef struct {
    RunProcess *run;
    const ApplyArgs *args;
    List environment;
    int plan, shown;
    bool repeat_variables;
    bool touched; /* any resource */
} Apply;

/* `parts` ends with NULL. */
static Launch compose(Apply *apply, const char *subcommand, const List *const *parts, const char *last,
                      List *argv) {
    list_add(argv, apply->run->command.items[1]);
    if (apply->args->chdir)
        list_addf(argv, "-chdir=%s", apply->args->chdir);
    list_add(argv, subcommand);
    for (; *parts; parts++)
        list_extend(argv, (*parts)->items);
    list_add(argv, last);
    return (Launch){.argv = argv,
                    .environment = &apply->environment,
                    .out = STDOUT_FILENO,
                    .err = STDERR_FILENO,
                    .plan = apply->plan};
}

/* The answer goes to `out`, and nowhere else. */
static int ask_engine(Apply *apply, const char *subcommand, const List *const *parts, const char *last,
                      int out) {
    AUTO_LIST List argv = {0};
    AUTO_LIST List environment = {0};
    engine_private_environment(&apply->environment, &environment);
    Launch step = compose(apply, subcommand, parts, last, &argv);
    step.out = out;
    step.environment = &environment;
    return run_step(apply->run, &step);
}

/* 1. Plan: copy the caller's, or make one. */

static bool copy_whole(int from, int to, off_t size) {
    for (off_t at = 0; at < size;)
        if (sendfile(to, from, &at, (size_t)(size - at)) <= 0)
            return false;
    return true;
}

static bool copy_plan(const Apply *apply, Error *error) {
    const char *name = apply->args->plan_file;
    AUTO_CLOSE int folder = open(text_or(apply->args->chdir, "."), O_PATH | O_CLOEXEC);
    if (folder < 0)
        return FAIL_ERRNO(error, "cannot enter %s", text_or(apply->args->chdir, "."));
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return FAIL_ERRNO(error, "cannot open the plan %s", name);
    if (!S_ISREG(file.st_mode) || (size_t)file.st_size > PLAN_LIMIT)
        return FAIL(error, ERROR_USAGE, "%s is not a plan file of at most 1 GiB. For a folder, use -chdir",
                    name);
    return copy_whole(fd, apply->plan, file.st_size) || FAIL_ERRNO(error, "cannot read the plan %s", name);
}

static int make_plan(Apply *apply, bool lock_is_kept) {
    const ApplyArgs *args = apply->args;
    /* Otherwise Terraform advises applying the plan by a path that only it can see. */
    if (text_empty(environment_get(&apply->environment, "TF_IN_AUTOMATION")))
        list_add(&apply->environment, "TF_IN_AUTOMATION=1");
    const List *parts[] = {&args->shared, &args->planning, &args->variables, NULL};
    AUTO_LIST List argv = {0};
    Launch step = compose(apply, "plan", parts, "-out=" PLAN_PATH, &argv);
    if (lock_is_kept) /* so nothing else can write meanwhile */
        list_add(&argv, "-lock=false");
    return recorder_plan_step(apply->run, &step);
}

/* 2. Guard: refuse a plan that would harm the machine that it runs on. */

/* Newer engines need ephemeral variables again at apply; older ones refuse any variable with a saved plan. */
static bool wants_variables_again(const json_t *plan, bool tofu) {
    const char *minor = text_after(json_text(plan, "terraform_version"), "1.");
    return !minor || strtol(minor, NULL, 10) >= (tofu ? 11 : 10);
}

static bool is_tofu(Apply *apply) {
    AUTO_CLOSE int out = memfd_create("launchpad-version", MFD_CLOEXEC);
    char said[4 * KIB] = "";
    return ask_engine(apply, "version", (const List *[]){NULL}, "-no-color", out) == 0 &&
           pread(out, said, sizeof(said) - 1, 0) > 0 && engine_identity_read(said).tofu;
}

static json_t *show_plan(Apply *apply, int *code) {
    bool tofu = apply->args->variables.count && is_tofu(apply);
    List json = {(char *[]){"-json", NULL}, 1};
    /* OpenTofu may need variables to decrypt the plan. */
    const List *parts[] = {&json, tofu ? &apply->args->variables : NULL, NULL};
    *code = ask_engine(apply, "show", parts, PLAN_PATH, apply->shown);
    if (*code != 0) {
        if (!apply->run->interrupted)
            say("cannot read %s, so nothing was applied", text_or(apply->args->plan_file, "the plan"));
        return NULL;
    }
    Error error;
    json_t *plan = plan_read(apply->shown, "the plan's JSON", NUMBERS_ROUNDED, &error);
    *code = plan ? 0 : say_error(&error);
    apply->repeat_variables = apply->args->plan_file || wants_variables_again(plan, tofu);
    return plan;
}

static bool is_guarded(const RunProcess *run) {
    return json_text(run->order, "fleet") || run->dependencies || json_at(run->order, "stands_on.0");
}

static int guard(Apply *apply, Verdict *verdict) {
    int code = 0;
    AUTO_JSON json_t *plan = show_plan(apply, &code);
    const json_t *order = apply->run->order;
    if (!plan || !is_guarded(apply->run))
        return code;
    AUTO_LIST List allowed = {0};
    AUTO_LIST List named = {0};
    json_to_list(json_at(order, "allow"), &allowed);
    json_to_list(json_at(order, "stands_on"), &named);
    Error error;
    const char *fleet = json_text(order, "fleet");
    if ((fleet && !guard_with_survey(plan, fleet, &allowed, true, verdict, &error)) ||
        !guard_check_dependencies(plan, apply->run->dependencies, &named, &allowed, verdict, &error))
        return say_error(&error);
    /* Finding them needs every backend's code, which this program would be slow to load. */
    AUTO_JSON json_t *reply = recorder_ask(apply->run, "surroundings");
    if (json_int(reply, "code"))
        return (int)json_int(reply, "code");
    guard_check_footing(plan, fleet, apply->run->dependencies, json_at(reply, "surroundings"), &allowed,
                        verdict);
    if (verdict->count || verdict->changes_model || verdict->refreshes || verdict->unmatched.count)
        verdict_print(verdict, stderr);
    return verdict_refuses(verdict) ? SAY_AND_EXIT(EXIT_REFUSED, NOTHING_APPLIED) : 0;
}

/* 3. Check the state: the recorder recovers what an earlier run left, or refuses. */

static void announce(const Apply *apply, const Verdict *verdict, const char *state) {
    if (!verdict->manages_fleet && !verdict->changes_model)
        return;
    if (!json_at(apply->run->order, "user")) {
        if (verdict->changes_model)
            say("no supervisor sees this apply, so no rollout follows by itself. Afterwards, run: "
                "launchpadctl rollout");
        return;
    }
    bool certain = !text_equal(json_text(apply->run->order, "fleet"), ANY_FLEET);
    json_t *fleet = json_pack("{sb}", "changes_model", verdict->changes_model);
    json_put_int(fleet, "instances", verdict->instances);
    json_put_text(fleet, "state", verdict->manages_fleet && certain ? state : NULL);
    run_record(apply->run->events, json_pack("{so}", "fleet", fleet));
    supervisor_nudge();
}

static int check_state(Apply *apply, const Verdict *verdict) {
    malloc_trim(0); /* the recorder is about to parse the plan too */
    AUTO_FREE char *state = NULL;
    int code = recorder_clear_to_start(apply->run, "plan", &apply->environment, &state);
    if (code == 0)
        announce(apply, verdict, state);
    return code;
}

/* 4. Apply that very plan, while the recorder writes its journal and looks after its end. */

/* A plan holds the state twice over. A large one waits out the apply in a file with no name. */
static void free_memory(Apply *apply) {
    struct stat file;
    close_descriptor(&apply->shown);
    if (fstat(apply->plan, &file) < 0 || (size_t)file.st_size <= PLAN_IN_MEMORY)
        return;
    AUTO_CLOSE int copy = open(text_or(apply->args->chdir, "."), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0400);
    if (copy < 0 || !copy_whole(apply->plan, copy, file.st_size))
        return;
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", copy);
    AUTO_CLOSE int read_only = open(path, O_RDONLY | O_CLOEXEC);
    if (read_only >= 0)
        dup3(read_only, apply->plan, O_CLOEXEC);
}

static int apply_and_record(Apply *apply) {
    const ApplyArgs *args = apply->args;
    free_memory(apply);
    /* With a plan of the caller's, its planning options go through, for Terraform to judge. */
    List none = {0};
    const List *parts[] = {&args->shared, &args->applying, args->plan_file ? &args->planning : &none,
                           apply->repeat_variables ? &args->variables : NULL, NULL};
    AUTO_LIST List argv = {0};
    Launch step = compose(apply, "apply", parts, PLAN_PATH, &argv);
    bool touched = false;
    int code = recorder_step(apply->run, &step, &touched);
    apply->touched |= touched;
    if (code != 0 && !apply->touched) /* which is no reason to hold rollouts */
        run_record(apply->run->events, json_pack("{sb}", "unchanged", true));
    return code;
}

/* The steps together. */

static int apply_saved_plan(Apply *apply) {
    const ApplyArgs *args = apply->args;
    AUTO_JSON json_t *recovered = args->plan_file ? NULL : recorder_ask(apply->run, "recover");
    int code = (int)json_int(recovered, "code");
    if (code != 0 || (!args->plan_file && (code = make_plan(apply, json_flag(recovered, "kept"))) != 0))
        return code;
    if (fcntl(apply->plan, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0)
        return SAY_AND_EXIT(EXIT_FAILED, "cannot seal the plan against changes, so nothing was applied");
    AUTO(verdict_clear) Verdict verdict = {0};
    if ((code = guard(apply, &verdict)) != 0 || (code = check_state(apply, &verdict)) != 0)
        return code;
    return apply_and_record(apply);
}

/* Off a fleet, with a backend that Launchpad does not know. Some of those cannot save a plan. */
static int apply_directly(Apply *apply) {
    const ApplyArgs *args = apply->args;
    const List *parts[] = {&args->shared, &args->applying, &args->planning, &args->variables, NULL};
    int code = recorder_clear_to_start(apply->run, "unplanned", &apply->environment, NULL);
    if (code != 0)
        return code;
    AUTO_LIST List argv = {0};
    Launch step = compose(apply, "apply", parts, text_or(args->plan_file, "-auto-approve"), &argv);
    return run_step(apply->run, &step);
}

static void end_round(Apply *apply) {
    close_descriptor(&apply->plan);
    close_descriptor(&apply->shown);
    close_descriptor(&apply->run->recorder);
    list_clear(&apply->environment);
}

static int run_round(Apply *apply, const List *words, int round) {
    RunProcess *run = apply->run;
    Error error;
    apply->plan = memfd_create("launchpad-plan", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    apply->shown = memfd_create("launchpad-plan-json", MFD_CLOEXEC);
    /* First, since the plan says which state the recorder is to open. */
    if (apply->args->plan_file && !copy_plan(apply, &error))
        return say_error(&error);
    engine_environment(&run->environment, &apply->environment);
    json_t *order = recorder_order(run, words);
    AUTO_FREE char *id = xasprintf("%s-%d", json_text(order, "id"), round);
    if (round > 1) /* for a claim and a journal of its own */
        json_put_text(order, "id", id);
    recorder_start(run, order, apply->plan, apply->shown);
    bool guarded = is_guarded(run);
    AUTO_JSON json_t *known = guarded ? NULL : recorder_ask(run, "known");
    if (json_int(known, "code"))
        return (int)json_int(known, "code");
    return guarded || json_text(known, "state") ? apply_saved_plan(apply) : apply_directly(apply);
}

int run_apply(RunProcess *run) {
    List arguments = {run->command.items + 2, run->command.count - 2};
    AUTO(apply_args_clear) ApplyArgs args = {0};
    Error error;
    if (!apply_args_parse(&arguments, &run->environment, &args, &error))
        return say_error(&error);
    AUTO_LIST List words = {0};
    list_add(&words, "apply");
    list_extend(&words, arguments.items);
    Apply apply = {.run = run, .args = &args};
    for (int round = 1;; round++) {
        run->imported = false;
        int code = run_round(&apply, &words, round);
        end_round(&apply);
        if (!run->imported || run->interrupted)
            return code;
        if (args.plan_file || round == ROUNDS) {
            say("the state now has what the earlier run had made. Plan again with 'terraform plan', and "
                "apply the new plan");
            return code;
        }
        say("the state now has what the earlier run had made, so the apply begins again");
    }
}
