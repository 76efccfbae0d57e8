#include "providers/github/github.h"

#include <unistd.h>

void job_url_from(const List *environment, char *url, size_t size) {
    const char *server = text_or(environment_get(environment, "GITHUB_SERVER_URL"), "https://github.com");
    const char *repository = environment_get(environment, "GITHUB_REPOSITORY");
    const char *run = environment_get(environment, "GITHUB_RUN_ID");
    *url = '\0';
    if (text_after(server, "http") && text_is_word(server, ":/.-") && text_is_word(repository, "/._-") &&
        text_is_word(run, ""))
        text_set(url, size, "%s/%s/actions/runs/%s", server, repository, run);
}

Job job_current(void) {
    Job job = {.worker = process_ancestor(getpid(), WORKER_NAME),
               .workspace = getenv("GITHUB_WORKSPACE"),
               .commit = getenv("GITHUB_SHA")};
    AUTO_LIST List environment = {0};
    list_extend(&environment, environ);
    job_url_from(&environment, job.url, sizeof(job.url));
    return job;
}
