/* Finds the server and the credentials as Terraform's kubernetes backend does. */
#include "providers/kubernetes/kube.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/process.h"
#include "providers/state.h"

#include <libgen.h>

#define FILE_LIMIT (4 * MIB)
#define NO_PLUGINS "Launchpad runs no credential plugin. Put the token that it gives in KUBE_TOKEN"

static void replace(char **field, const char *value) {
    if (text_empty(value))
        return;
    free(*field);
    *field = xstrdup(value);
}

static char *beside(const char *folder, const char *path) {
    return !path || *path == '/' ? xstrdup(path) : xasprintf("%s/%s", folder, path);
}

/* A kubeconfig holds a PEM text in NAME-data, or its path in NAME. */
static bool read_pem(const json_t *entry, const char *name, const char *folder, char **field, Error *error) {
    AUTO_FREE char *key = xasprintf("%s-data", name);
    AUTO_FREE char *path = beside(folder, json_text(entry, name));
    AUTO_BUF Buf pem = {0};
    if (json_text(entry, key) && !base64_decode(json_text(entry, key), &pem))
        return FAIL(error, ERROR_USAGE, "%s in the kubeconfig is not base64", key);
    if (!pem.length && path && !file_read(path, FILE_LIMIT, &pem, error))
        return FAIL(error, ERROR_USAGE, "%s", error->text);
    replace(field, pem.data);
    return true;
}

static const json_t *named(const json_t *file, const char *kind, const char *name) {
    AUTO_FREE char *list = xasprintf("%ss", kind);
    JSON_EACH (entry, json_at(file, list))
        if (text_equal(json_text(entry, "name"), name))
            return json_at(entry, kind);
    return NULL;
}

/* The part of that which reads a kubeconfig, already parsed. `folder` is for its relative paths. */
static bool kube_from_kubeconfig(Kube *kube, const json_t *file, const char *folder, const json_t *config,
                                 const List *environment, Error *error) {
    const char *chosen = text_or(state_setting(config, "config_context", environment, "KUBE_CTX"),
                                 json_text(file, "current-context"));
    const json_t *context = named(file, "context", chosen);
    const json_t *cluster =
        named(file, "cluster",
              text_or(state_setting(config, "config_context_cluster", environment, "KUBE_CTX_CLUSTER"),
                      json_text(context, "cluster")));
    const json_t *user =
        named(file, "user",
              text_or(state_setting(config, "config_context_auth_info", environment, "KUBE_CTX_AUTH_INFO"),
                      json_text(context, "user")));
    if (!json_text(cluster, "server"))
        return FAIL(error, ERROR_USAGE, "the kubeconfig has no server for the context '%.100s'. Set KUBE_CTX",
                    text_or(chosen, ""));
    if ((json_at(user, "exec") || json_at(user, "auth-provider")) &&
        !state_setting(config, "token", environment, "KUBE_TOKEN"))
        return FAIL(error, ERROR_USAGE, NO_PLUGINS);
    AUTO_FREE char *token_file = beside(folder, json_text(user, "tokenFile"));
    replace(&kube->server, json_text(cluster, "server"));
    replace(&kube->token, json_text(user, "token"));
    replace(&kube->token_file, token_file);
    kube->insecure = text_is_true(json_text(cluster, "insecure-skip-tls-verify"));
    return read_pem(cluster, "certificate-authority", folder, &kube->roots, error) &&
           read_pem(user, "client-certificate", folder, &kube->certificate, error) &&
           read_pem(user, "client-key", folder, &kube->key, error);
}

static void list_kubeconfigs(const json_t *config, const List *environment, List *paths) {
    const char *one = state_setting(config, "config_path", environment, "KUBE_CONFIG_PATH");
    if (one)
        list_add(paths, one);
    else
        json_to_list(json_at(config, "config_paths"), paths);
    AUTO_FREE char *joined = paths->count ? NULL : xstrdup(environment_get(environment, "KUBE_CONFIG_PATHS"));
    for (char *rest = joined, *path; (path = strsep(&rest, ":"));)
        if (*path)
            list_add(paths, path);
}

/* The first file to name a thing wins. */
static bool merge_kubeconfig(json_t *merged, const char *path, Error *error) {
    AUTO_BUF Buf text = {0};
    if (!file_read(path, FILE_LIMIT, &text, error) || !file_check_text(&text, path, error))
        return error->kind == ERROR_NOT_FOUND || FAIL(error, ERROR_USAGE, "%s", error->text);
    AUTO_JSON json_t *file = yaml_read(&text, path, error);
    static const char *const lists[] = {"clusters", "contexts", "users"};
    for (size_t i = 0; i < COUNT(lists); i++)
        json_array_extend(json_at(merged, lists[i]), json_at(file, lists[i]));
    if (text_empty(json_text(merged, "current-context")))
        json_put_text(merged, "current-context", json_text(file, "current-context"));
    return file != NULL;
}

static bool connect_by_default(Kube *kube, const json_t *config, const List *environment, Error *error) {
    if (state_switch(config, "in_cluster_config", environment, "KUBE_IN_CLUSTER_CONFIG"))
        return kube_in_cluster(kube, environment, error);
    AUTO_LIST List paths = {0};
    AUTO_JSON json_t *merged = json_pack("{s[] s[] s[]}", "clusters", "contexts", "users");
    AUTO_FREE char *first = NULL;
    list_kubeconfigs(config, environment, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *in_home = text_after(paths.items[i], "~");
        AUTO_FREE char *path =
            xasprintf("%s%s", in_home ? text_or(environment_get(environment, "HOME"), "") : "",
                      in_home ? in_home : paths.items[i]);
        if (!merge_kubeconfig(merged, path, error))
            return false;
        first = first ? first : TAKE(path);
    }
    if (first && json_array_size(json_at(merged, "clusters")))
        return kube_from_kubeconfig(kube, merged, dirname(first), config, environment, error);
    return !environment_get(environment, "KUBERNETES_SERVICE_HOST") ||
           !file_exists(ACCOUNT_FOLDER "/token") || kube_in_cluster(kube, environment, error);
}

bool kube_from_backend(Kube *kube, const json_t *config, const List *environment, Error *error) {
    if (!connect_by_default(kube, config, environment, error))
        return false;
    const char *host = state_setting(config, "host", environment, "KUBE_HOST");
    AUTO_FREE char *server = host ? xasprintf("%s%s", strstr(host, "://") ? "" : "https://", host) : NULL;
    kube->direct &= !server;
    replace(&kube->server, server);
    replace(&kube->roots,
            state_setting(config, "cluster_ca_certificate", environment, "KUBE_CLUSTER_CA_CERT_DATA"));
    replace(&kube->certificate,
            state_setting(config, "client_certificate", environment, "KUBE_CLIENT_CERT_DATA"));
    replace(&kube->key, state_setting(config, "client_key", environment, "KUBE_CLIENT_KEY_DATA"));
    replace(&kube->token, state_setting(config, "token", environment, "KUBE_TOKEN"));
    kube->insecure |= state_switch(config, "insecure", environment, "KUBE_INSECURE");
    if (!kube->server)
        return FAIL(error, ERROR_USAGE,
                    "the kubernetes backend names no cluster. Set what 'terraform plan' has, such as "
                    "KUBE_CONFIG_PATH");
    while (text_ends(kube->server, "/"))
        kube->server[strlen(kube->server) - 1] = '\0';
    return kube->token || !json_at(config, "exec.0") || FAIL(error, ERROR_USAGE, NO_PLUGINS);
}
