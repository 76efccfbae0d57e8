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

bool config_check_whole(const Config *config, Error *error) {
    bool aws = text_equal(config->fleet.provider, "aws");
    if (!check_store(&config->fleet, aws, error) || (aws && !check_aws(config, error)))
        return false;
    for (size_t i = 0; i < config->state_count; i++)
        if (!check_state(&config->states[i], aws, error))
            return false;
    return check_notify(&config->notify, error);
}
