/* Where keys come from, in the order of Terraform's s3 backend. */
#include "providers/aws/aws.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/log.h"

#include <ini.h>

#define EXPORT_HINT                                                                                          \
    "Put keys in the environment, as with: eval \"$(aws configure export-credentials --format env)\""

static void aws_keys_clear(AwsKeys *keys) {
    free(keys->id);
    free(keys->secret);
    free(keys->token);
    *keys = (AwsKeys){0};
}

void aws_clear(Aws *aws) {
    aws_keys_clear(&aws->keys);
    json_decref(TAKE(aws->config));
    free_pointer(&aws->metadata_token);
}

json_t *aws_settings(const AwsConfig *config) {
    static const char *const services[] = {"s3", "sts", "dynamodb", "ec2", "autoscaling"};
    json_t *settings = json_object();
    json_t *role =
        config->web_identity_token_file ? json_child(settings, "assume_role_with_web_identity") : settings;
    json_put_text(role, "role_arn", config->role_arn);
    json_put_text(role, "web_identity_token_file", config->web_identity_token_file);
    json_put_text(settings, "shared_credentials_file", config->credentials_file);
    if (!text_equal(config->metadata_url, METADATA_URL)) /* so that the usual variable can still move it */
        json_put_text(settings, "ec2_metadata_service_endpoint", config->metadata_url);
    for (size_t i = 0; i < COUNT(services); i++)
        json_put_text(json_child(settings, "endpoints"), services[i], config->endpoint_url);
    json_put_flag(settings, "use_path_style", config->endpoint_url != NULL);
    return settings;
}

static const char *get(const Aws *aws, const char *key, const char *variable) {
    return state_setting(aws->config, key, aws->environment, variable);
}

static bool use(AwsKeys *keys, const char *id, const char *secret, const char *token, const char *expiry) {
    if (text_empty(id) || text_empty(secret))
        return false;
    aws_keys_clear(keys);
    *keys = (AwsKeys){xstrdup(id), xstrdup(secret), xstrdup(text_or(token, NULL)),
                      expiry ? MAX(time_parse(expiry) - 4 * MINUTE, 1) : 0};
    return true;
}

static int on_setting(void *context, const char *section, const char *name, const char *value) {
    AUTO_FREE char *key = xasprintf("%s %s", text_or(text_after(section, "profile "), section), name);
    json_put_text(context, key, value);
    return 1;
}

static const char *profile_value(const json_t *settings, const char *profile, const char *name) {
    AUTO_FREE char *key = xasprintf("%s %s", profile, name);
    return json_string_value(json_object_get(settings, key));
}

static bool from_profile(Aws *aws, const char *profile) {
    const char *listed =
        json_string_value(json_array_get(json_at(aws->config, "shared_credentials_files"), 0));
    const char *named =
        text_or(text_or(listed, get(aws, "shared_credentials_file", "AWS_SHARED_CREDENTIALS_FILE")),
                "~/.aws/credentials");
    AUTO_FREE char *path = *named == '~'
                               ? xasprintf("%s%s", text_or(get(aws, NULL, "HOME"), "/nonexistent"), named + 1)
                               : xstrdup(named);
    AUTO_BUF Buf text = {0};
    AUTO_JSON json_t *settings = json_object();
    Error error;
    if (!file_read(path, MIB, &text, &error))
        return false;
    if (!file_check_text(&text, path, &error)) {
        say(WARNING "%s", error.text);
        return false;
    }
    ini_max_line = ini_initial_alloc = 16 * KIB; /* session tokens are long */
    ini_allow_multiline = false;
    ini_allow_inline_comments = true;
    ini_parse_string(buf_text(&text), on_setting, settings);
    return !profile_value(settings, profile, "role_arn") &&
           use(&aws->keys, profile_value(settings, profile, "aws_access_key_id"),
               profile_value(settings, profile, "aws_secret_access_key"),
               profile_value(settings, profile, "aws_session_token"), NULL);
}

/* With `token` it needs no keys. */
static bool assume_role(Aws *aws, const json_t *role, const char *arn, const char *token, Error *error) {
    AUTO_BUF Buf form = {0};
    buf_printf(&form, "Action=AssumeRole%s&Version=2011-06-15", token ? "WithWebIdentity" : "");
    form_add(&form, "RoleArn", arn);
    form_add(&form, "RoleSessionName", text_or(json_text(role, "session_name"), "launchpad"));
    form_add(&form, "ExternalId", json_text(role, "external_id"));
    form_add(&form, "WebIdentityToken", token);
    AUTO_FREE char *endpoint = aws_endpoint(aws, "sts");
    AUTO_FREE char *url = xasprintf("%s/", endpoint);
    AwsCall call = {"sts", "POST", url, .body = form.data};
    list_add(&call.headers, "Content-Type: application/x-www-form-urlencoded");
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!aws_send_as(aws, !token, &call, &reply, error))
        return FAIL_WITHIN(error, "cannot assume %s", arn);
    AUTO_FREE char *id = aws_xml_text(&reply.body, "AccessKeyId");
    AUTO_FREE char *secret = aws_xml_text(&reply.body, "SecretAccessKey");
    AUTO_FREE char *session = aws_xml_text(&reply.body, "SessionToken");
    AUTO_FREE char *expiry = aws_xml_text(&reply.body, "Expiration");
    return use(&aws->keys, id, secret, session, text_or(expiry, "")) ||
           FAIL(error, ERROR_FAILED, "STS sent no keys for %s", arn);
}

static bool from_instance(Aws *aws) {
    if (state_switch(aws->config, "skip_metadata_api_check", aws->environment, "AWS_EC2_METADATA_DISABLED"))
        return false;
    Error ignored;
    AUTO_FREE char *role = imds_get(aws, "meta-data/iam/security-credentials/", &ignored);
    if (!text_is_word(role, "+=,.@_-"))
        return false;
    AUTO_FREE char *path = xasprintf("meta-data/iam/security-credentials/%s", role);
    AUTO_FREE char *text = imds_get(aws, path, &ignored);
    AUTO_JSON json_t *keys = json_loads(text_or(text, ""), 0, NULL);
    return use(&aws->keys, json_text(keys, "AccessKeyId"), json_text(keys, "SecretAccessKey"),
               json_text(keys, "Token"), text_or(json_text(keys, "Expiration"), ""));
}

static bool from_web_identity(Aws *aws, Error *error) {
    const char *path =
        get(aws, "assume_role_with_web_identity.web_identity_token_file", "AWS_WEB_IDENTITY_TOKEN_FILE");
    AUTO_FREE char *saved = path ? file_read_word(path) : NULL;
    const char *token = text_or(get(aws, "assume_role_with_web_identity.web_identity_token", NULL), saved);
    if (!token)
        return FAIL(error, ERROR_USAGE, "there is no web identity token. Check AWS_WEB_IDENTITY_TOKEN_FILE");
    return assume_role(aws, json_at(aws->config, "assume_role_with_web_identity"),
                       get(aws, "assume_role_with_web_identity.role_arn", "AWS_ROLE_ARN"), token, error);
}

static bool find_keys(Aws *aws, Error *error) {
    const char *profile = get(aws, "profile", "AWS_PROFILE");
    if (get(aws, "assume_role_with_web_identity.role_arn", NULL))
        return from_web_identity(aws, error);
    if (use(&aws->keys, get(aws, "access_key", NULL), get(aws, "secret_key", NULL), get(aws, "token", NULL),
            NULL) ||
        (!get(aws, "profile", NULL) &&
         use(&aws->keys, get(aws, NULL, "AWS_ACCESS_KEY_ID"), get(aws, NULL, "AWS_SECRET_ACCESS_KEY"),
             get(aws, NULL, "AWS_SESSION_TOKEN"), NULL)))
        return true;
    if (!profile && get(aws, NULL, "AWS_ROLE_ARN"))
        return from_web_identity(aws, error);
    if (from_profile(aws, text_or(profile, "default")) || (!profile && from_instance(aws)))
        return true;
    if (profile)
        return FAIL(error, ERROR_USAGE, "the AWS profile '%s' holds no plain keys. " EXPORT_HINT, profile);
    return FAIL(error, ERROR_USAGE,
                "no AWS credentials were found. " EXPORT_HINT ". On an instance, attach an instance profile");
}

bool aws_sign_in(Aws *aws, Error *error) {
    if (aws->keys.id && (!aws->keys.renew_at || wall_now() < aws->keys.renew_at))
        return true;
    const json_t *role = json_at(aws->config, "assume_role");
    role = json_is_array(role) ? json_array_get(role, 0) : role;
    role = role ? role : aws->config; /* Terraform 1.5 has these settings at the top */
    const char *arn = text_or(json_text(role, "role_arn"), NULL);
    if (find_keys(aws, error) && (!arn || assume_role(aws, role, arn, NULL, error)))
        return true;
    aws_keys_clear(&aws->keys);
    return false;
}
