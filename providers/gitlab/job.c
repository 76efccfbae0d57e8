#include "providers/gitlab/gitlab.h"

#include <unistd.h>

bool gitlab_is_manager(const Process *process) {
    AUTO_LIST List arguments = {0};
    if (!text_equal(process->name, MANAGER_NAME) || process_ended(process))
        return false;
    process_arguments(process->id.pid, &arguments);
    for (size_t i = 1; i < arguments.count; i++) {
        const char *word = arguments.items[i];
        if (text_equal(word, "--log-level") || text_equal(word, "--log-format") || text_equal(word, "-l"))
            i++;
        else if (*word != '-')
            return text_equal(word, "run") || text_equal(word, "run-single");
    }
    return false;
}

bool gitlab_is_job_url(const char *url) {
    return text_after(url, "http") && text_is_word(url, ":/._-");
}

void gitlab_job_url(const List *environment, char *url, size_t size) {
    const char *given = environment_get(environment, "CI_JOB_URL");
    text_set(url, size, "%s", gitlab_is_job_url(given) ? given : "");
}

/* The manager starts a new shell for each stage of a job. */
static ProcessId find_stage(void) {
    Process process;
    ProcessId child = {0};
    for (pid_t pid = getpid(); process_read(pid, &process); pid = process.parent) {
        if (gitlab_is_manager(&process))
            return child;
        child = process.id;
    }
    return (ProcessId){0};
}

Job gitlab_job(void) {
    ProcessId stage = find_stage();
    Millis started = time_parse(text_or(getenv("CI_JOB_STARTED_AT"), ""));
    return (Job){stage, started ? started : process_start_time(stage), .url_is_own = true,
                 .workspace = getenv("CI_PROJECT_DIR"), .commit = getenv("CI_COMMIT_SHA")};
}
