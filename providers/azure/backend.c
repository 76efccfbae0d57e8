/* Finds and signs in to the storage of an azurerm backend block, in the order that Terraform does. */
#include "providers/azure/blob.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/process.h"
#include "providers/state_kinds.h"

typedef struct {
    Azure azure;
    AzureConfig config;
    NetworkConfig network;
    List variables; /* the block's settings, as the ARM_ variables that they override */
    json_t *endpoints;
    char *management_url, *login_url;
    const char *storage_suffix;
} Session;

static const char *locate(const json_t *config, const char *folder, const char *workspace,
                          const List *environment, StateSpot *spot) {
    const char *account = json_text(config, "storage_account_name"),
               *container = json_text(config, "container_name");
    if (!text_is_word(account, "") || !text_is_word(container, "-$") || text_empty(json_text(config, "key")))
        return "storage_account_name, container_name or key";
    spot->backend_name = xasprintf("azurerm:%s/%s", account, container);
    spot->key =
        xasprintf("%s%s%s", json_text(config, "key"), workspace ? "env:" : "", text_or(workspace, ""));
    return NULL;
}

static void session_close(Azure *azure) {
    Session *session = (Session *)azure;
    azure->http->destroy(azure->http);
    list_clear(&session->variables);
    json_decref(session->endpoints);
    free(session->management_url);
    free(session->login_url);
    free(session->config.client_id);
    azure_close(azure);
}

static void merge_variables(Session *session, json_t *config, const List *environment) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (config, key, value) {
        const char *text =
            json_is_boolean(value) ? (json_is_true(value) ? "true" : "false") : json_string_value(value);
        AUTO_FREE char *name = xstrdup(text_equal(key, "use_azuread_auth") ? "use_azuread" : key);
        for (char *c = name; *c; c++)
            *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
        if (!text_empty(text))
            list_addf(&session->variables, "ARM_%s=%s", name, text);
    }
    list_extend(&session->variables, environment->items);
}

static const char *get(const Session *session, const char *name) {
    return text_or(environment_get(&session->variables, name), NULL);
}

static char *without_slash(const char *url) {
    return xstrndup(url, strlen(url) - text_ends(url, "/"));
}

static bool ask_metadata_host(Session *session, const char *host, Error *error) {
    Azure *azure = &session->azure;
    AUTO_FREE char *url = xasprintf("https://%s/metadata/endpoints?api-version=2022-09-01", host);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!azure->http->send(azure->http, &(HttpRequest){"GET", url}, &reply, error))
        return false;
    const json_t *cloud = session->endpoints = json_parse(&reply.body, "the metadata host's reply", error);
    const char *manager = json_text(cloud, "resourceManager"),
               *login = json_text(cloud, "authentication.loginEndpoint");
    session->storage_suffix = json_text(cloud, "suffixes.storage");
    if (!text_after(manager, "https://") || !text_after(login, "https://") ||
        !text_is_word(session->storage_suffix, ".-:"))
        return FAIL(error, ERROR_FAILED, "%s does not describe an Azure cloud. Check metadata_host", host);
    azure->management_url = session->management_url = without_slash(manager);
    azure->login_url = session->login_url = without_slash(login);
    return true;
}

static bool choose_cloud(Session *session, Error *error) {
    const char *host = text_or(get(session, "ARM_METADATA_HOST"), get(session, "ARM_METADATA_HOSTNAME"));
    const char *name = text_or(get(session, "ARM_ENVIRONMENT"), "public");
    session->storage_suffix = azure_use_cloud(&session->azure, host ? "public" : name);
    if (host)
        return ask_metadata_host(session, host, error);
    return session->storage_suffix ||
           FAIL(error, ERROR_USAGE, "unknown Azure environment '%s'. Set metadata_host", name);
}

static bool choose_sign_in(Session *session, Error *error) {
    AzureConfig *config = &session->config;
    const char *client_file = get(session, "ARM_CLIENT_ID_FILE_PATH");
    config->client_id = client_file ? file_read_word(client_file) : NULL;
    config->metadata_url = (char *)AZURE_METADATA_URL;
    if (get(session, "ARM_CLIENT_CERTIFICATE") || get(session, "ARM_CLIENT_CERTIFICATE_PATH"))
        return FAIL(error, ERROR_USAGE,
                    "Launchpad cannot sign in with a client certificate. Set ARM_ACCESS_KEY or ARM_SAS_TOKEN "
                    "for the state");
    if (get(session, "ARM_CLIENT_SECRET") || get(session, "ARM_CLIENT_SECRET_FILE_PATH"))
        config->auth = (char *)"client-secret";
    else if (text_is_true(get(session, "ARM_USE_OIDC")))
        config->auth = (char *)"oidc";
    else if (text_is_true(get(session, "ARM_USE_MSI")))
        config->auth = (char *)"managed-identity";
    else if (text_is_true(text_or(get(session, "ARM_USE_CLI"), "true")))
        config->auth = (char *)"az-login";
    return config->auth ||
           FAIL(error, ERROR_USAGE,
                "the backend has no way to sign in. Set the ARM_ variables that 'terraform plan' has");
}

static bool use_key(Azure *azure, const char *key, Error *error) {
    return (base64_decode(key, &azure->key) && azure->key.length) ||
           FAIL(error, ERROR_USAGE, "the storage account's access key is not base64. Check ARM_ACCESS_KEY");
}

/* Without use_azuread_auth, Terraform signs in only to fetch the account's key. */
static bool fetch_key(Session *session, Error *error) {
    Azure *azure = &session->azure;
    if (!azure_token(azure, AUDIENCE_MANAGEMENT, error))
        return false;
    const char *subscription = text_or(get(session, "ARM_SUBSCRIPTION_ID"), azure->login_subscription);
    if (!text_is_word(subscription, "-") || !get(session, "ARM_RESOURCE_GROUP_NAME"))
        return FAIL(error, ERROR_USAGE,
                    "the backend needs use_azuread_auth, or else subscription_id and resource_group_name");
    AUTO_FREE char *group = url_encode(get(session, "ARM_RESOURCE_GROUP_NAME"), "");
    AUTO_FREE char *url = xasprintf("%s/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Storage/"
                                    "storageAccounts/%s/listKeys?api-version=2023-01-01",
                                    azure->management_url, subscription, group, azure->account);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!azure_send(azure, AUDIENCE_MANAGEMENT, &(HttpRequest){"POST", url, .body = ""}, &reply, error))
        return FAIL_WITHIN(error, "cannot list the keys of %s", azure->account);
    AUTO_JSON json_t *body = json_parse(&reply.body, "the list of keys", error);
    return body && use_key(azure, json_text(json_array_get(json_at(body, "keys"), 0), "value"), error);
}

static bool sign_in(Session *session, Error *error) {
    const char *sas = get(session, "ARM_SAS_TOKEN");
    if (get(session, "ARM_ACCESS_KEY"))
        return use_key(&session->azure, get(session, "ARM_ACCESS_KEY"), error);
    session->azure.sas = text_or(text_after(sas, "?"), sas);
    return sas || (choose_sign_in(session, error) &&
                   (text_is_true(get(session, "ARM_USE_AZUREAD")) || fetch_key(session, error)));
}

static StateBackend *open_backend(const StateSpot *spot, const List *environment, Error *error) {
    Session *session = xcalloc(1, sizeof(*session));
    Azure *azure = &session->azure;
    merge_variables(session, json_at(spot->saved, "config"), environment);
    *azure = (Azure){&session->config, &session->variables, clock_system(), http_new(&session->network),
                     .account = get(session, "ARM_STORAGE_ACCOUNT_NAME")};
    if (!choose_cloud(session, error) || !sign_in(session, error)) {
        session_close(azure);
        return NULL;
    }
    return azure_state_owning(azure,
                              xasprintf("https://%s.blob.%s/%s", azure->account, session->storage_suffix,
                                        get(session, "ARM_CONTAINER_NAME")),
                              session_close);
}

const StateKind azure_state_kind = {"azurerm", locate, open_backend};
