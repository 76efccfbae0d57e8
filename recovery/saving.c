#include "recovery/saving.h"

#include "base/file.h"
#include "base/log.h"

#include <sys/stat.h>

/* Each save writes the whole state, and holds the other resources up meanwhile. */
#define SMALL_STATE (4 * MIB)
#define WRITE_BUDGET (1536 * MIB)
#define USUAL_CHANGES 100

#define WHAT_IS_LOST                                                                                         \
    "A crash would lose from the state what has finished since the last save. Recovery then imports what "   \
    "it can, but generated secrets are gone"

/* A version manager's proxy stands for several engines, so the answer is kept by version too. */
static bool is_obedient(Engine *engine, const char *version, bool *obeys, Error *error) {
    struct stat file = {0};
    stat(engine->path, &file);
    AUTO_FREE char *program = xasprintf("%llu-%llu-%lld-%lld.%ld:", (unsigned long long)file.st_dev,
                                        (unsigned long long)file.st_ino, (long long)file.st_size,
                                        (long long)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (!text_is_word(version, ".-+") || *version == '.')
        return FAIL(error, ERROR_FAILED, "it does not say which version it is");
    AUTO_FREE char *folder = own_folder("engines");
    AUTO_FREE char *path = folder ? xasprintf("%s/%s", folder, version) : NULL;
    AUTO_FREE char *known = path ? file_read_word(path) : NULL;
    if (text_after(known, program)) {
        *obeys = text_equal(text_after(known, program), "obeys");
        return true;
    }
    if (!saving_try(engine, version, obeys, error))
        return false;
    AUTO_FREE char *answer = xasprintf("%s%s\n", program, *obeys ? "obeys" : "ignores");
    Error unkept;
    if (path && !(folder_make(folder, 0700, &unkept) && file_write(path, answer, 0600, &unkept)))
        say("note: cannot remember how often this Terraform saves, so the next apply tests it again: %s",
            unkept.text);
    return true;
}

bool saving_choose(Engine *engine, const Workload *workload) {
    if (!workload->changes || state_type_is_service(workload->backend))
        return false;
    if (state_type_write_limit(workload->backend)) {
        say(WARNING "the state is not saved after each resource, since %s. " WHAT_IS_LOST,
            state_type_write_limit(workload->backend));
        return false;
    }
    if (environment_get(&engine->environment, SAVE_INTERVAL_VARIABLE)) {
        say(WARNING SAVE_INTERVAL_VARIABLE
            " is set, so the state is not saved after each resource. " WHAT_IS_LOST
            ". To have each one saved, unset that variable");
        return false;
    }
    if (workload->state_size > SMALL_STATE && workload->changes > WRITE_BUDGET / workload->state_size) {
        say(WARNING "the state is %zu MB, which is too much to write after each of so many changes, so it is "
                    "saved at most every 20 s. " WHAT_IS_LOST
                    ". To have each resource saved, apply a plan of at most %zu changes, or split the state",
            workload->state_size / 1000000, WRITE_BUDGET / workload->state_size);
        return false;
    }
    const char *version = text_or(workload->version, NULL);
    version = version ? version : engine_identify(engine)->version;
    bool obeys = false;
    Error error;
    if (!is_obedient(engine, version, &obeys, &error))
        say(WARNING
            "the state is not saved after each resource, since the trial of %s failed: %s. " WHAT_IS_LOST,
            engine->path, error.text);
    else if (!obeys)
        say(WARNING
            "version %s of the engine cannot be made to save the state after each resource. " WHAT_IS_LOST
            ". Terraform 1.15 and OpenTofu 1.11 can",
            version);
    return obeys;
}

bool saving_choose_unplanned(Engine *engine, const char *backend) {
    AUTO_BUF Buf state = {0};
    Error ignored;
    return !state_type_is_service(backend) &&
           saving_choose(engine, &(Workload){NULL, engine_pull(engine, &state, &ignored) ? state.length : 0,
                                             USUAL_CHANGES, backend});
}
