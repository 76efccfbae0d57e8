#include "providers/github/demand.h"

#include "base/file.h"
#include "providers/github/api.h"

/* GitHub lists no more than 1,000 runs. */
#define PAGE_LIMIT 10
#define TOKEN_LIFE (50 * MINUTE)
#define LONGEST_QUIET (61 * MINUTE)

typedef struct {
    DemandCache *cache;
    Http *http;
    const CapacityConfig *config;
    Millis now;
    const char *repository;
    char *token;
    json_t *used; /* the pages of this count */
} Count;

static bool has_label(const List *labels, const char *wanted) {
    for (size_t i = 0; i < labels->count; i++)
        if (text_equal_nocase(labels->items[i], wanted))
            return true;
    return text_equal_nocase(wanted, "self-hosted");
}

void demand_add_jobs(Demand *demand, const json_t *jobs, const List *labels) {
    JSON_EACH (job, jobs) {
        bool ours = json_array_size(json_at(job, "labels")) > 0;
        JSON_EACH (label, json_at(job, "labels"))
            ours &= has_label(labels, json_string_value(label));
        demand->queued += ours && text_equal(json_text(job, "status"), "queued");
        demand->running += ours && text_equal(json_text(job, "status"), "in_progress");
    }
}

static bool sign_in(Count *count, Error *error) {
    const CapacityConfig *config = count->config;
    json_t *kept = json_child(count->cache->tokens, count->repository);
    GithubAccess access = {config->github_api_url, count->repository, config->github_app_id,
                           config->github_app_key_file};
    free_pointer(&count->token);
    if (config->github_token_file) {
        count->token = secret_read(config->github_token_file, error);
    } else if (count->now < json_int(kept, "until")) {
        count->token = xstrdup(json_text(kept, "token"));
    } else if ((count->token =
                    github_app_token(count->http, &access, count->now, "actions", "read", error))) {
        json_put_text(kept, "token", count->token);
        json_put_int(kept, "until", count->now + TOKEN_LIFE);
    }
    return count->token != NULL;
}

/* As GitHub asks: for Retry-After, else until the limit is reset, else for a minute. 0 if no need. */
static Millis time_to_wait(const HttpReply *reply, const char *message) {
    int64_t reset = 0;
    bool spent = text_equal(http_header(reply, "x-ratelimit-remaining"), "0");
    if (http_retry_after(reply))
        return http_retry_after(reply);
    if (spent && text_to_number(http_header(reply, "x-ratelimit-reset"), &reset) && http_date(reply))
        return MAX(MIN(MAX(reset, 0), INT64_MAX / SECOND) * SECOND - http_date(reply), 0) + SECOND;
    return spent || reply->status == 429 || (reply->status == 403 && strcasestr(message, "rate limit"))
               ? MINUTE
               : 0;
}

/* A page of runs is over a megabyte, of which three fields matter. */
static json_t *condense(const HttpReply *reply, const json_t *document, const char *list) {
    json_t *page = json_pack("{s[] sb}", "items", "more",
                             strstr(text_or(http_header(reply, "link"), ""), "rel=\"next\"") != NULL);
    json_put_text(page, "etag", http_header(reply, "etag"));
    JSON_EACH (item, json_at(document, list))
        json_array_append_new(json_at(page, "items"),
                              json_pack("{sO* sO* sO*}", "id", json_at(item, "id"), "status",
                                        json_at(item, "status"), "labels", json_at(item, "labels")));
    return page;
}

/* A page that has not changed costs nothing of the rate limit. */
static const json_t *fetch(Count *count, const char *url, const char *list, Error *error) {
    DemandCache *cache = count->cache;
    json_t *known = json_object_get(cache->pages, url);
    AUTO_LIST List headers = {0};
    AUTO(http_reply_clear) HttpReply reply = {0};
    list_addf(&headers, "Authorization: Bearer %s", count->token);
    list_add(&headers, "Accept: application/vnd.github+json");
    if (json_text(known, "etag"))
        list_addf(&headers, "If-None-Match: %s", json_text(known, "etag"));
    if (count->now < cache->quiet_until) {
        *error = cache->throttle;
        return NULL;
    }
    if (!count->http->send(count->http, &(HttpRequest){"GET", url, &headers}, &reply, error))
        return NULL;
    AUTO_JSON json_t *document = json_parse(&reply.body, "GitHub's reply", error);
    char message[200];
    READ_TEXT(message, document, "message");
    Millis wait = MIN(time_to_wait(&reply, message), LONGEST_QUIET);
    cache->quiet_until = wait ? count->now + wait : 0;
    error_set(&cache->throttle, ERROR_UNAVAILABLE, "GitHub's rate limit holds until %.19sZ",
              time_text(cache->quiet_until).text);
    if (reply.status == 200 && json_is_array(json_at(document, list)))
        json_object_set_new(cache->pages, url, known = condense(&reply, document, list));
    else if (reply.status != 304)
        known = NULL;
    if (reply.status == 401)
        json_object_del(cache->tokens, count->repository);
    if (known)
        json_object_set(count->used, url, known);
    else if (wait)
        *error = cache->throttle;
    else
        error_set(
            error, reply.status >= 500 ? ERROR_UNAVAILABLE : ERROR_FAILED, "GitHub answers %ld for %s: %s%s",
            reply.status, count->repository, text_or(message, "no reason given"),
            reply.status >= 500 ? ""
                                : ". Check the name, and that the token or the App may read its Actions");
    return known;
}

/* By number, so that no token goes to an address that a reply names. */
static bool fetch_all(Count *count, const char *path, const char *list, json_t *items, Error *error) {
    for (int number = 1; number <= PAGE_LIMIT; number++) {
        AUTO_FREE char *url = xasprintf("%s/repos/%s/actions/runs%s&per_page=100&page=%d",
                                        count->config->github_api_url, count->repository, path, number);
        const json_t *page = fetch(count, url, list, error);
        if (!page)
            return false;
        json_array_extend(items, json_at(page, "items"));
        if (!json_flag(page, "more"))
            break;
    }
    return true;
}

/* Runs go from queued to in progress, so in this order one may be listed twice, but is never missed. One that
 * waits for an approval can have other jobs that do not. */
static bool count_repository(Count *count, const List *labels, Demand *demand, Error *error) {
    AUTO_JSON json_t *runs = json_array();
    AUTO_LIST List seen = {0};
    if (!sign_in(count, error) || !fetch_all(count, "?status=queued", "workflow_runs", runs, error) ||
        !fetch_all(count, "?status=waiting", "workflow_runs", runs, error) ||
        !fetch_all(count, "?status=in_progress", "workflow_runs", runs, error))
        return false;
    JSON_EACH (run, runs) {
        AUTO_FREE char *path = xasprintf("/%lld/jobs?filter=latest", (long long)json_int(run, "id"));
        AUTO_JSON json_t *jobs = json_array();
        /* More would change nothing, and a large burst would use up the rate limit. */
        if (list_has(&seen, path) || demand->queued + demand->running >= count->config->max_runners)
            continue;
        list_add(&seen, path);
        if (!fetch_all(count, path, "jobs", jobs, error))
            return false;
        demand_add_jobs(demand, jobs, labels);
    }
    return true;
}

bool github_demand(DemandCache *cache, Http *http, const CapacityConfig *config, Millis now, Demand *demand,
                   Error *error) {
    AUTO_LIST List repositories = {0};
    AUTO_LIST List labels = {0};
    config_split(config->github_repositories, &repositories);
    config_split(config->labels, &labels);
    cache->pages = cache->pages ? cache->pages : json_object();
    cache->tokens = cache->tokens ? cache->tokens : json_object();
    Count count = {cache, http, config, now, .used = json_object()};
    bool ok = true;
    *demand = (Demand){0};
    for (size_t i = 0; ok && i < repositories.count; i++) {
        count.repository = repositories.items[i];
        ok = count_repository(&count, &labels, demand, error);
    }
    /* After a failure the rest are kept too, or a count that is over the limit could never be finished. */
    if (ok || json_object_size(cache->pages) > 10000) {
        json_decref(cache->pages);
        cache->pages = TAKE(count.used);
    }
    json_decref(count.used);
    free(count.token);
    return ok;
}

void demand_cache_clear(DemandCache *cache) {
    json_decref(cache->pages);
    json_decref(cache->tokens);
    *cache = (DemandCache){0};
}
