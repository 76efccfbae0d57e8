/* The rollout's outcome as a status on the commit whose apply asked for it. */
#include "supervisor/notify/notice.h"

#include "base/file.h"
#include "providers/github/api.h"
#include "run/folder.h"

#define DESCRIPTION_LIMIT 140

static GithubAccess access_from(const NotifyConfig *config) {
    return (GithubAccess){config->github_api_url, config->github_repository, config->github_app_id,
                          config->github_app_key_file};
}

bool commit_status_check(const NotifyConfig *config, Error *error) {
    GithubAccess access = access_from(config);
    AUTO_FREE char *token = config->github_token_file ? secret_read(config->github_token_file, error)
                                                      : github_app_jwt(&access, wall_now(), error);
    return token != NULL;
}

static json_t *describe(const Notice *notice, const char *job_url) {
    bool halted = text_equal(notice->event, "halted"), finished = text_equal(notice->event, "finished");
    const char *words =
        halted || finished ? text_or(notice->detail, notice->title) : "waiting for the fleet to roll";
    /* GitHub refuses a longer description, and characters of four bytes. */
    AUTO_BUF Buf description = {0};
    for (size_t shown = 0, length = 0; shown < DESCRIPTION_LIMIT && *words; shown++, words += length) {
        length = MAX(utf8_length(words), 1);
        buf_add(&description, length < 4 ? words : "?", length < 4 ? length : 1);
    }
    AUTO_FREE char *context = xasprintf("launchpad/%s", path_name(notice->fleet));
    json_t *status = json_pack("{ss ss ss}", "state",
                               halted     ? "failure"
                               : finished ? "success"
                                          : "pending",
                               "context", context, "description", buf_text(&description));
    if (text_after(job_url, "https://"))
        json_put_text(status, "target_url", job_url);
    return status;
}

bool commit_status_send(FleetServices *services, const Notice *notice, Error *error) {
    const NotifyConfig *config = &services->config->notify;
    GithubAccess access = access_from(config);
    AUTO_FREE char *token =
        config->github_token_file
            ? secret_read(config->github_token_file, error)
            : github_app_token(services->http, &access, services_now(services), "statuses", "write", error);
    if (!token)
        return false;
    const char *commit = NULL;
    json_t *commits = json_at(notice->entry, "commits"), *job_url = NULL;
    bool taken = false;
    error_set(error, ERROR_REFUSED, "the entry names no commit");
    json_object_foreach (commits, commit, job_url) {
        if (!commit_id_valid(commit))
            continue;
        AUTO_FREE char *path = xasprintf("/repos/%s/statuses/%s", access.repository, commit);
        AUTO_JSON json_t *status = describe(notice, json_string_value(job_url));
        AUTO_JSON json_t *reply = github_ask(services->http, &access, token, path, status, error);
        if (!reply && error->kind != ERROR_REFUSED)
            return false;
        taken |= reply != NULL;
    }
    return taken;
}
