#include "providers/azure/session.h"

#include "base/file.h"
#include "base/process.h"

const char *session_get(const Session *session, const char *name) {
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
    const char *host =
        text_or(session_get(session, "ARM_METADATA_HOST"), session_get(session, "ARM_METADATA_HOSTNAME"));
    const char *name = text_or(session_get(session, "ARM_ENVIRONMENT"), "public");
    session->storage_suffix = azure_use_cloud(&session->azure, host ? "public" : name);
    if (host)
        return ask_metadata_host(session, host, error);
    return session->storage_suffix ||
           FAIL(error, ERROR_USAGE, "unknown Azure environment '%s'. Set metadata_host", name);
}

bool session_choose_sign_in(Session *session, Error *error) {
    AzureConfig *config = &session->config;
    const char *client_file = session_get(session, "ARM_CLIENT_ID_FILE_PATH");
    config->client_id = client_file ? file_read_word(client_file) : NULL;
    /* Without the id, the metadata service would choose an identity by itself. */
    if (client_file && text_empty(config->client_id) && !session_get(session, "ARM_CLIENT_ID"))
        return FAIL(error, ERROR_USAGE,
                    "cannot read a client id from %s. Correct ARM_CLIENT_ID_FILE_PATH or client_id_file_path",
                    client_file);
    config->metadata_url = (char *)METADATA_URL;
    if (session_get(session, "ARM_CLIENT_CERTIFICATE") || session_get(session, "ARM_CLIENT_CERTIFICATE_PATH"))
        return FAIL(error, ERROR_USAGE,
                    "Launchpad cannot sign in with a client certificate. Use another way, or for a state set "
                    "ARM_ACCESS_KEY or ARM_SAS_TOKEN");
    if (session_get(session, "ARM_CLIENT_SECRET") || session_get(session, "ARM_CLIENT_SECRET_FILE_PATH"))
        config->auth = (char *)"client-secret";
    else if (text_is_true(session_get(session, "ARM_USE_OIDC")))
        config->auth = (char *)"oidc";
    else if (text_is_true(session_get(session, "ARM_USE_MSI")))
        config->auth = (char *)"managed-identity";
    else if (text_is_true(text_or(session_get(session, "ARM_USE_CLI"), "true")))
        config->auth = (char *)"az-login";
    return config->auth ||
           FAIL(error, ERROR_USAGE,
                "there is no way to sign in to Azure. Set the ARM_ variables that 'terraform plan' has");
}

Session *session_open(List variables, Error *error) {
    Session *session = xcalloc(1, sizeof(*session));
    session->variables = variables;
    session->azure =
        (Azure){&session->config, &session->variables, clock_system(), http_new(&session->network)};
    if (choose_cloud(session, error))
        return session;
    session_close(&session->azure);
    return NULL;
}

void session_close(Azure *azure) {
    Session *session = (Session *)azure;
    azure->http->destroy(azure->http);
    list_clear(&session->variables);
    json_decref(session->endpoints);
    free(session->management_url);
    free(session->login_url);
    free(session->config.client_id);
    azure_close(azure);
}
