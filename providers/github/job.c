#include "providers/github/github.h"

#include <unistd.h>

void github_job_url(const List *environment, char *url, size_t size) {
    const char *server = text_or(environment_get(environment, "GITHUB_SERVER_URL"), "https://github.com");
    const char *repository = environment_get(environment, "GITHUB_REPOSITORY");
    const char *run = environment_get(environment, "GITHUB_RUN_ID");
    *url = '\0';
    if (text_after(server, "http") && text_is_word(server, ":/.-") && text_is_word(repository, "/._-") &&
        text_is_word(run, ""))
        text_set(url, size, "%s/%s/actions/runs/%s", server, repository, run);
}

Job github_job(void) {
    ProcessId worker = process_ancestor(getpid(), WORKER_NAME);
    return (Job){worker, process_start_time(worker), .workspace = getenv("GITHUB_WORKSPACE"),
                 .commit = getenv("GITHUB_SHA")};
}
