/* The rules that span several keys. */
#include "base/config_keys.h"

static bool check_store(const FleetConfig *fleet, bool aws, Error *error) {
    const char *form = aws ? "s3://BUCKET" : "https://ACCOUNT.blob.core.windows.net/launchpad";
    if (!fleet->store)
        return FAIL(error, ERROR_USAGE, "[fleet] needs a 'store', as in: store = %s", form);
    if (aws && !text_after(fleet->store, "s3://"))
        return FAIL(error, ERROR_USAGE, "with 'provider = aws', write the store as %s or %s/FOLDER", form,
                    form);
    return aws || !text_after(fleet->store, "s3://") ||
           FAIL(error, ERROR_USAGE, "a store on S3 needs 'provider = aws' in [fleet]");
}

static bool check_state(const StateConfig *state, bool aws, Error *error) {
    const char *bucket = text_after(state->url, "s3://");
    bool s3 = text_equal(state->backend, "s3");
    if ((bucket && !s3) || (aws && text_equal(state->backend, "azurerm")))
        return FAIL(error, ERROR_USAGE, "[state %s] needs 'backend = s3'%s", state->name,
                    bucket ? "" : " or 'backend = http', since this fleet has no Azure identity");
    if (bucket && strchr(bucket, '/'))
        return FAIL(error, ERROR_USAGE,
                    "the url in [state %s] must name the bucket alone. A state's key goes in 'fleet_key'",
                    state->name);
    return !s3 || aws || state->credentials_file ||
           FAIL(error, ERROR_USAGE, "[state %s] needs a 'credentials_file', since this fleet is not on AWS",
                state->name);
}

static bool check_aws(const Config *config, Error *error) {
    if (config->aws.web_identity_token_file && !config->aws.role_arn)
        return FAIL(error, ERROR_USAGE, "'web_identity_token_file' in [aws] needs the 'role_arn' to assume");
    return !text_is_true(config->fleet.roll_on_new_image) ||
           FAIL(error, ERROR_USAGE,
                "'roll_on_new_image' is for Azure. On AWS, put the new image in the launch template, or set "
                "'max_disk_age'");
}

static bool is_repository(const char *text) {
    const char *slash = text ? strchr(text, '/') : NULL;
    return slash && slash != text && text_is_word(text, "/._-") && text_is_word(slash + 1, "._-") &&
           !text_ends(text, ".git");
}

static bool check_notify(const NotifyConfig *notify, Error *error) {
    bool app = notify->github_app_id && notify->github_app_key_file;
    bool any = notify->github_repository || notify->github_token_file || notify->github_app_id ||
               notify->github_app_key_file;
    if (any && (!is_repository(notify->github_repository) || app == (notify->github_token_file != NULL)))
        return FAIL(error, ERROR_USAGE,
                    "for a commit status, [notify] needs 'github_repository = OWNER/NAME', and either "
                    "github_token_file or both github_app_id and github_app_key_file");
    return true;
}

static bool check_steps(const CapacityConfig *capacity, Error *error) {
    if ((capacity->scale_up_factor && capacity->scale_up_adjustment) ||
        (capacity->scale_down_factor && capacity->scale_down_adjustment))
        return FAIL(error, ERROR_USAGE,
                    "[capacity] has both a factor and an adjustment for one direction. Keep one of the two");
    if (strtod(text_or(capacity->scale_up_factor, "2"), NULL) <= 1 ||
        strtod(text_or(capacity->scale_down_factor, "0"), NULL) >= 1)
        return FAIL(error, ERROR_USAGE,
                    "in [capacity], scale_up_factor must be above 1, and scale_down_factor below it");
    double up = strtod(capacity->scale_up_threshold, NULL);
    return (up > 0 && up <= 1 && strtod(capacity->scale_down_threshold, NULL) <= up) ||
           FAIL(error, ERROR_USAGE,
                "in [capacity], the thresholds are shares of at most 1, as in 0.8, and scale_up_threshold is "
                "the higher");
}

static bool check_job_source(const Config *config, Error *error) {
    const CapacityConfig *capacity = &config->capacity;
    AUTO_LIST List repositories = {0};
    config_split(capacity->github_repositories, &repositories);
    if (!text_ends(capacity->metric, "jobs"))
        return !repositories.count || FAIL(error, ERROR_USAGE,
                                           "'github_repositories' counts only with 'metric = jobs' or "
                                           "'metric = busy-then-jobs'. Add one");
    if (text_equal(config->fleet.runner, "gitlab"))
        return FAIL(error, ERROR_USAGE,
                    "Launchpad counts only GitHub's queue. For GitLab's runner, use 'metric = busy'");
    for (size_t i = 0; i < repositories.count; i++)
        if (!is_repository(repositories.items[i]))
            return FAIL(error, ERROR_USAGE,
                        "write 'github_repositories' as OWNER/NAME, with commas between several");
    for (size_t i = 0; i < repositories.count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcasecmp(repositories.items[earlier], repositories.items[i]) == 0)
                return FAIL(error, ERROR_USAGE, "%s appears twice in 'github_repositories'. Keep one",
                            repositories.items[i]);
    if (strpbrk(text_or(capacity->labels, ""), "[]\"';") ||
        (strchr(text_or(capacity->labels, ""), ' ') && !strchr(capacity->labels, ',')))
        return FAIL(
            error, ERROR_USAGE,
            "write 'labels' with commas between, and no brackets or quotes, as in: labels = linux, x64");
    bool app = capacity->github_app_id && capacity->github_app_key_file;
    return (repositories.count && capacity->labels && app != (capacity->github_token_file != NULL)) ||
           FAIL(error, ERROR_USAGE,
                "to count jobs, [capacity] needs the runners' 'labels', 'github_repositories', and either "
                "github_token_file or both github_app_id and github_app_key_file");
}

static bool check_capacity(const Config *config, Error *error) {
    const CapacityConfig *capacity = &config->capacity;
    if (!capacity->on)
        return !config->override_count ||
               FAIL(error, ERROR_USAGE,
                    "an [override] needs a [capacity] section. Add one, with 'max_runners'");
    if (capacity->max_runners < MAX(capacity->min_runners, 1))
        return FAIL(error, ERROR_USAGE,
                    "[capacity] needs a 'max_runners' of at least min_runners, which is %d",
                    (int)capacity->min_runners);
    if (text_equal(config->fleet.runner, "gitlab") && !capacity->runners_per_instance)
        return FAIL(error, ERROR_USAGE,
                    "for GitLab's runner, [capacity] needs 'runners_per_instance': the 'concurrent' of its "
                    "config.toml");
    return check_steps(capacity, error) && check_job_source(config, error);
}

bool config_check_whole(const Config *config, Error *error) {
    bool aws = text_equal(config->fleet.provider, "aws");
    if (!check_store(&config->fleet, aws, error) || (aws && !check_aws(config, error)))
        return false;
    for (size_t i = 0; i < config->state_count; i++)
        if (!check_state(&config->states[i], aws, error))
            return false;
    return check_notify(&config->notify, error) && check_capacity(config, error);
}
