/* All kinds of runner as one service. */
#include "providers/runner_kinds.h"

typedef struct {
    RunnerService service;
    RunnerService *kinds[2];
} All;

#define EACH_KIND(kind, service)                                                                             \
    for (RunnerService **at = ((All *)(service))->kinds, **end = at + COUNT(((All *)0)->kinds), *(kind);     \
         at < end && ((kind) = *at); at++)

static bool look(RunnerService *service, Runners *runners, Error *error) {
    runners_clear(runners);
    EACH_KIND (kind, service) {
        AUTO(runners_clear) Runners some = {0};
        if (!kind->look(kind, &some, error))
            return false;
        for (size_t i = 0; i < some.count; i++) {
            some.items[i].kind = kind;
            *APPEND(runners->items, runners->count) = some.items[i];
        }
    }
    return true;
}

static bool stop_idle(RunnerService *service, Error *error) {
    EACH_KIND (kind, service)
        if (!kind->stop_idle(kind, error))
            return false;
    return true;
}

static void park(RunnerService *service, pid_t member_of_job) {
    EACH_KIND (kind, service)
        if (kind->park)
            kind->park(kind, member_of_job);
}

static void thaw(RunnerService *service) {
    EACH_KIND (kind, service)
        if (kind->thaw)
            kind->thaw(kind);
}

static bool restart_ended(RunnerService *service, Error *error) {
    EACH_KIND (kind, service)
        if (kind->restart_ended && !kind->restart_ended(kind, error))
            return false;
    return true;
}

static Hooks hooks(RunnerService *service, const Runner *runner) {
    return runner->kind->hooks(runner->kind, runner);
}

static void destroy(RunnerService *service) {
    EACH_KIND (kind, service)
        kind->destroy(kind);
    free(service);
}

RunnerService *runner_service_new(Systemd *systemd) {
    All *all = xcalloc(1, sizeof(*all));
    *all = (All){{look, stop_idle, park, thaw, hooks, destroy, restart_ended},
                 {github_service_new(systemd), gitlab_service_new(systemd)}};
    return &all->service;
}

RunnerSetup runner_setup(const char *kind) {
    return text_equal(kind, "gitlab") ? (RunnerSetup){"gitlab-runner", "gitlab-runner install"}
                                      : (RunnerSetup){"'actions.runner.*'", "its svc.sh"};
}
