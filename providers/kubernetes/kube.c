#include "providers/kubernetes/kube.h"

#include "base/file.h"
#include "base/process.h"

#define TIMEOUT (20 * SECOND)

bool kube_in_cluster(Kube *kube, const List *environment, Error *error) {
    const char *host = environment_get(environment, "KUBERNETES_SERVICE_HOST"),
               *port = text_or(environment_get(environment, "KUBERNETES_SERVICE_PORT"), "443");
    AUTO_BUF Buf roots = {0};
    if (!text_is_word(host, ".:-") || !text_is_word(port, ""))
        return FAIL(error, ERROR_USAGE,
                    "KUBERNETES_SERVICE_HOST is not set, so this is not a Kubernetes pod");
    if (!file_read(ACCOUNT_FOLDER "/ca.crt", MIB, &roots, error))
        return FAIL(error, ERROR_USAGE, "%s. The pod needs its service account's token mounted", error->text);
    kube->server = xasprintf(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    kube->roots = buf_take(&roots);
    kube->token_file = xstrdup(ACCOUNT_FOLDER "/token");
    kube->direct = true;
    return true;
}

void kube_clear(Kube *kube) {
    char *texts[] = {kube->server, kube->roots, kube->certificate, kube->key, kube->token, kube->token_file};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    if (kube->http)
        kube->http->destroy(kube->http);
    *kube = (Kube){0};
}

static void explain(const HttpReply *reply, const json_t *status, Error *error) {
    ErrorKind kind = reply->status >= 500 ? ERROR_UNKNOWN : ERROR_FAILED;
    if (reply->status == 404 && text_equal(json_text(status, "reason"), "NotFound"))
        kind = ERROR_NOT_FOUND;
    if (reply->status == 409 || reply->status == 429)
        kind = reply->status == 409 ? ERROR_CONFLICT : ERROR_UNAVAILABLE;
    error_set(error, kind, "Kubernetes answered %ld: %.400s", reply->status,
              text_or(json_text(status, "message"), "no reason given"));
}

json_t *kube_call(Kube *kube, const char *method, const char *path, const json_t *body, Error *error) {
    AUTO_FREE char *saved = kube->token_file && !kube->token ? file_read_word(kube->token_file) : NULL;
    AUTO_FREE char *url = xasprintf("%s%s", kube->server, path);
    AUTO_FREE char *text = body ? json_line(body) : NULL;
    AUTO_LIST List headers = {0};
    list_add(&headers, "Accept: application/json");
    list_addf(&headers, "Content-Type: application/%sjson",
              text_equal(method, "PATCH") ? "merge-patch+" : "");
    if (kube->token || saved)
        list_addf(&headers, "Authorization: Bearer %s", text_or(kube->token, saved));
    HttpTls tls = {kube->roots, kube->certificate, kube->key, kube->insecure};
    HttpRequest request = {
        method, url, &headers, text, kube->direct || url_is_loopback(url), .tls = &tls, .timeout = TIMEOUT};
    AUTO(http_reply_clear) HttpReply reply = {0};
    kube->http = kube->http ? kube->http : http_new(&kube->network);
    if (!kube->http->send(kube->http, &request, &reply, error))
        return NULL;
    AUTO_JSON json_t *document = json_parse(&reply.body, "Kubernetes' reply", error);
    if (reply.status / 100 == 2)
        return TAKE(document);
    explain(&reply, document, error);
    return NULL;
}

bool kube_do(Kube *kube, const char *method, const char *path, json_t *body, Error *error) {
    AUTO_JSON json_t *reply = kube_call(kube, method, path, body, error);
    json_decref(body);
    return reply != NULL;
}

bool kube_delete(Kube *kube, const char *path, Error *error) {
    return kube_do(kube, "DELETE", path, NULL, error) || error->kind == ERROR_NOT_FOUND;
}

bool kube_is_name(const char *name) {
    return text_is_word(name, ".-") && *name != '.' && strlen(name) <= 253;
}
