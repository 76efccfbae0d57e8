#include "providers/azure/blob.h"

#include "base/encoding.h"
#include "base/hash.h"

static int by_name(const void *a, const void *b) {
    const char *left = *(char *const *)a, *right = *(char *const *)b;
    size_t length = MIN(strcspn(left, ":"), strcspn(right, ":"));
    int order = strncmp(left, right, length);
    return order ? order : (left[length] != ':') - (right[length] != ':');
}

static void add_sorted(Buf *text, List *lines) {
    if (lines->count)
        qsort(lines->items, lines->count, sizeof(char *), by_name);
    for (size_t i = 0; i < lines->count; i++)
        buf_printf(text, "\n%s", lines->items[i]);
}

/* The value of the Authorization header under an account's key. */
static char *shared_key_sign(const char *account, const Buf *key, const HttpRequest *request) {
    static const char *const standard[] = {"Content-MD5",         "Content-Type", "Date",
                                           "If-Modified-Since",   "If-Match",     "If-None-Match",
                                           "If-Unmodified-Since", "Range"};
    AUTO_BUF Buf text = {0};
    buf_printf(&text, "%s\n\n\n", request->method);
    if (request->body && *request->body)
        buf_printf(&text, "%zu", strlen(request->body));
    for (size_t i = 0; i < COUNT(standard); i++)
        buf_printf(&text, "\n%s", text_or(header_value(request->headers, standard[i]), ""));

    AUTO_LIST List own = {0};
    for (size_t i = 0; i < request->headers->count; i++) {
        const char *line = request->headers->items[i];
        AUTO_FREE char *name = text_lower(xstrndup(line, strcspn(line, ":")));
        if (text_after(name, "x-ms-"))
            list_addf(&own, "%s:%s", name, header_value(request->headers, name));
    }
    add_sorted(&text, &own);

    const char *path = url_path(request->url);
    buf_printf(&text, "\n/%s", account);
    buf_add(&text, path, strcspn(path, "?"));
    AUTO_LIST List parameters = {0};
    for (const char *rest = strchr(path, '?'); rest; rest = strchr(rest + 1, '&')) {
        AUTO_FREE char *pair = xstrndup(rest + 1, strcspn(rest + 1, "&"));
        AUTO_FREE char *value = url_decode(text_or(text_after(strchr(pair, '='), "="), ""));
        list_addf(&parameters, "%.*s:%s", (int)strcspn(pair, "="), pair, value);
    }
    add_sorted(&text, &parameters);

    Digest signature = hmac_sha256(key->data, key->length, text.data);
    AUTO_FREE char *encoded = base64_encode(signature.bytes, signature.length);
    return xasprintf("SharedKey %s:%s", account, encoded);
}

bool blob_send(Azure *azure, BlobCall *call, HttpReply *reply, Error *error) {
    AUTO_LIST List headers = call->headers;
    call->headers = (List){0};
    AUTO_FREE char *name = url_encode(text_or(call->name, ""), "/");
    AUTO_BUF Buf url = {0};
    buf_printf(&url, "%s%s%s", call->container, call->name ? "/" : "", name);
    if (call->query)
        buf_printf(&url, "?%s", call->query);
    if (azure->sas)
        buf_printf(&url, "%c%s", call->query ? '&' : '?', azure->sas);
    list_add(&headers, "x-ms-version: 2023-11-03");
    list_addf(&headers, "x-ms-date: %s", time_http_text(azure->clock->now(azure->clock)).text);
    bool put = text_equal(call->method, "PUT");
    if (put)
        list_add(&headers, call->body ? "Content-Type: application/json" : "Content-Type:");
    HttpRequest request = {call->method, url.data, &headers, put ? text_or(call->body, "") : NULL,
                           .bulk = call->bulk};
    if (azure->key.length) {
        AUTO_FREE char *signature = shared_key_sign(azure->account, &azure->key, &request);
        list_addf(&headers, "Authorization: %s", signature);
    }
    return azure_send(azure, AUDIENCE_STORAGE, &request, reply, error);
}

bool blob_read(Azure *azure, const char *container, const char *name, bool bulk, Stored *stored,
               Error *error) {
    AUTO(http_reply_clear) HttpReply reply = {0};
    bool found = blob_send(azure, &(BlobCall){"GET", container, name, .bulk = bulk}, &reply, error);
    buf_clear(&stored->body);
    *stored = (Stored){.server_time = http_date(&reply)};
    if (!found)
        return text_equal(http_header(&reply, "x-ms-error-code"), "BlobNotFound");
    if (text_empty(http_header(&reply, "ETag")))
        return FAIL(error, ERROR_FAILED, "%s sent no ETag. Is it a Blob container?", container);
    SET_TEXT(stored->version, "%s", http_header(&reply, "ETag"));
    stored->body = reply.body;
    reply.body = (Buf){0};
    return true;
}

void blob_put_headers(const char *version, List *headers) {
    list_add(headers, "x-ms-blob-type: BlockBlob");
    if (version)
        list_addf(headers, "%s: %s", *version ? "If-Match" : "If-None-Match", text_or(version, "*"));
}
