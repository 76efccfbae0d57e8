#include "base/http.h"

#include <curl/curl.h>

static char *url_part(const char *url, CURLUPart part) {
    CURLU *parsed = curl_url();
    char *value = NULL;
    if (parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK)
        curl_url_get(parsed, part, &value, CURLU_DEFAULT_PORT);
    curl_url_cleanup(parsed);
    char *copy = xstrdup(value);
    curl_free(value);
    return copy;
}

bool url_same_origin(const char *a, const char *b) {
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    for (size_t i = 0; i < COUNT(parts); i++) {
        AUTO_FREE char *left = url_part(a, parts[i]);
        AUTO_FREE char *right = url_part(b, parts[i]);
        if (!text_equal_nocase(left, right))
            return false;
    }
    return true;
}

char *url_host(const char *url) {
    return url_part(url, CURLUPART_HOST);
}

char *url_port(const char *url) {
    return url_part(url, CURLUPART_PORT);
}

bool url_is_loopback(const char *url) {
    AUTO_FREE char *host = url_host(url);
    return TEXT_IS_ONE_OF(host, "localhost", "127.0.0.1", "[::1]");
}

const char *url_path(const char *url) {
    const char *host = text_or(text_after(strstr(url, "://"), "://"), url);
    return host + strcspn(host, "/?");
}
