/* Asks a manager about its jobs. The address is that of its own socket, so config.toml and the tokens in it
 * are never read. */
#include "providers/gitlab/gitlab.h"

/* The supervisor's main thread waits for this. */
#define TIMEOUT SECOND
#define RETRY_GAP (10 * SECOND)
#define STARTING_TIME (30 * SECOND)
#define STATUSES "gitlab_runner_api_request_statuses_total{"

void account_read_jobs(Account *account, const char *list) {
    AUTO_FREE char *copy = xstrdup(list);
    account->jobs = 0;
    *account->job_url = '\0';
    char *rest = NULL;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        account->jobs++;
        line[strcspn(line, " ")] = '\0';
        const char *url = text_after(line, "url=");
        if (!*account->job_url && gitlab_is_job_url(url))
            SET_TEXT(account->job_url, "%s", url);
    }
}

/* GitLab answers 204 when it has no job, and 403 to a token that it does not know. */
bool account_shows_connection(const char *metrics) {
    AUTO_FREE char *copy = xstrdup(metrics);
    char *rest = NULL;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (text_after(line, STATUSES) && strstr(line, "endpoint=\"request_job\"") &&
            (strstr(line, "status=\"204\"") || strstr(line, "status=\"201\"")) && !text_ends(line, "} 0"))
            return true;
    return false;
}

static bool get(Http *http, const char *address, const char *path, HttpReply *reply) {
    AUTO_FREE char *url = xasprintf("http://%s%s", address, path);
    Error ignored;
    return http->send(http, &(HttpRequest){"GET", url, .direct = true, .timeout = TIMEOUT}, reply,
                      &ignored) &&
           reply->status == 200;
}

static bool ask(Account *account, const char *address, Http *http) {
    AUTO(http_reply_clear) HttpReply list = {0};
    AUTO(http_reply_clear) HttpReply metrics = {0};
    if (!get(http, address, "/debug/jobs/list", &list) || !http_header(&list, "X-List-Version"))
        return false;
    account_read_jobs(account, buf_text(&list.body));
    account->connected =
        account->connected || account->jobs ||
        (get(http, address, "/metrics", &metrics) && account_shows_connection(buf_text(&metrics.body)));
    return true;
}

void account_update(Account *account, ProcessId manager, Http *http) {
    if (monotonic_now() < account->next_ask)
        return;
    AUTO_LIST List addresses = {0};
    if (*account->address)
        list_add(&addresses, account->address);
    else
        process_listeners(manager.pid, &addresses);
    for (size_t i = 0; i < MIN(addresses.count, 3); i++) {
        if (ask(account, addresses.items[i], http)) {
            SET_TEXT(account->address, "%s", addresses.items[i]);
            return;
        }
    }
    if (addresses.count || wall_now() - process_start_time(manager) > STARTING_TIME)
        account->next_ask = monotonic_now() + RETRY_GAP;
}
