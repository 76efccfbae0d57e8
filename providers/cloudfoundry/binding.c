/* The store: the bucket of an S3 service that is bound to the manager's app. */
#include "providers/cloudfoundry/foundry.h"

const json_t *foundry_services(Foundry *foundry, Error *error) {
    if (foundry->services)
        return foundry->services;
    if (text_equal(json_text(foundry->own, "application_id"), foundry->app)) {
        json_t *bound = json_loads(text_or(getenv("VCAP_SERVICES"), ""), 0, NULL);
        return foundry->services = bound ? bound : json_object();
    }
    AUTO_JSON json_t *settings = foundry_get(foundry, error, "/v3/apps/%s/env", foundry->app);
    if (!settings)
        return NULL;
    foundry->services = json_incref(json_child(json_child(settings, "system_env_json"), "VCAP_SERVICES"));
    return foundry->services;
}

static const json_t *choose(json_t *services, Error *error) {
    const json_t *only = NULL;
    const char *kind = NULL;
    json_t *bindings = NULL;
    size_t count = 0;
    json_object_foreach (services, kind, bindings)
        JSON_EACH (binding, bindings) {
            const json_t *keys = json_at(binding, "credentials");
            if (!json_text(keys, "bucket") || !json_text(keys, "access_key_id") ||
                !json_text(keys, "secret_access_key"))
                continue;
            if (text_equal(json_text(binding, "name"), "launchpad") ||
                json_lists(json_at(binding, "tags"), "launchpad"))
                return keys;
            only = keys;
            count++;
        }
    if (count != 1)
        error_set(error, count ? ERROR_USAGE : ERROR_NOT_FOUND, "%s",
                  count ? "several S3 services are bound to the app. Name or tag the store's 'launchpad'"
                        : "no S3 service is bound to the app. Bind one whose credentials have a bucket, an "
                          "access_key_id and a secret_access_key, and restart the app");
    return count == 1 ? only : NULL;
}

static bool connect_bucket(Foundry *foundry, Error *error) {
    static const List no_variables = {0};
    const json_t *keys = foundry_services(foundry, error) ? choose(foundry->services, error) : NULL;
    if (!keys)
        return false;
    const char *endpoint = text_or(json_text(keys, "endpoint"), json_text(keys, "fips_endpoint"));
    const char *region = text_or(json_text(keys, "region"), "us-east-1");
    if (!text_is_word(json_text(keys, "bucket"), "._-") || !text_is_word(region, "-"))
        return FAIL(error, ERROR_USAGE, "the S3 service's bucket or region is not a name. Bind it again");
    json_t *config = json_pack("{sO sO}", "access_key", json_at(keys, "access_key_id"), "secret_key",
                               json_at(keys, "secret_access_key"));
    json_put_text(json_child(config, "endpoints"), "s3", endpoint);
    json_put_flag(config, "use_path_style", endpoint && !strstr(endpoint, ".amazonaws.com"));
    foundry->aws = (Aws){config, &no_variables, .http = foundry->http, .region = region};
    foundry->bucket = s3_bucket_url(&foundry->aws, json_text(keys, "bucket"));
    return true;
}

Store *foundry_store(Platform *platform, const char *folder, Error *error) {
    Foundry *foundry = (Foundry *)platform;
    if (!foundry->bucket && !connect_bucket(foundry, error))
        return NULL;
    return s3_store_new(&foundry->aws, foundry->bucket, xasprintf("launchpad/%s", folder));
}
