/* Signed requests: what each status means, throttling, and which requests may be repeated. */
#include "providers/azure/azure.h"

#define TRIES 3
#define LONGEST_PAUSE (5 * SECOND)

static ErrorKind status_kind(long status, const char *code) {
    if (status == 404)
        return ERROR_NOT_FOUND;
    if (status == 412 || text_equal(code, "BlobAlreadyExists"))
        return ERROR_CONFLICT;
    if (status == 429 || status == 401 || (status == 409 && text_equal(code, "Conflict")))
        return ERROR_UNAVAILABLE;
    /* A gateway's error says nothing of what happened behind it. */
    return status >= 500 || status == 408 ? ERROR_UNKNOWN : ERROR_FAILED;
}

static bool check_status(Audience audience, const HttpReply *reply, Error *error) {
    if (reply->status / 100 == 2)
        return true;
    AUTO_JSON json_t *body = json_parse(&reply->body, "", error);
    const char *code =
        text_or(json_text(body, "error.code"), text_or(http_header(reply, "x-ms-error-code"), ""));
    const char *message = json_text(body, "error.message");
    const char *hint = "";
    if (reply->status == 403 && audience == AUDIENCE_STORAGE)
        hint = ". Check the identity's Storage Blob Data role and the account's network rules";
    else if (reply->status == 403)
        hint = ". Give the identity that action on that scope";
    else if (text_equal(code, "ContainerNotFound"))
        hint = ". Create the container, or correct its URL";
    bool no_such_instance =
        reply->status == 400 && text_equal(json_text(body, "error.target"), "instanceIds");
    return FAIL(error, no_such_instance ? ERROR_NOT_FOUND : status_kind(reply->status, code),
                "Azure answered %ld %s%s%.400s%s", reply->status, code, message ? ": " : "",
                text_or(message, ""), hint);
}

/* The slot that remembers this request, or else the one that is least needed. */
static Throttle *throttle_slot(Azure *azure, const char *request) {
    Throttle *oldest = azure->throttles;
    for (Throttle *slot = azure->throttles; slot < azure->throttles + COUNT(azure->throttles); slot++) {
        if (text_equal(slot->request, request))
            return slot;
        oldest = slot->until < oldest->until ? slot : oldest;
    }
    return oldest;
}

static bool send_signed(Azure *azure, Audience audience, const HttpRequest *request, HttpReply *reply,
                        Error *error) {
    http_reply_clear(reply);
    Throttle key = {0};
    SET_TEXT(key.request, "%s %.*s", request->method, (int)strcspn(request->url, "?"), request->url);
    Throttle *slot = throttle_slot(azure, key.request);
    if (text_equal(slot->request, key.request) && azure->clock->now(azure->clock) < slot->until)
        return FAIL(error, ERROR_UNAVAILABLE, "Azure is throttling requests, and asked for a pause");
    bool by_token = audience != AUDIENCE_STORAGE || !(azure->sas || azure->key.length);
    const char *token = by_token ? azure_token(azure, audience, error) : NULL;
    if (by_token && !token)
        return false;

    AUTO_LIST List headers = {0};
    list_extend(&headers, request->headers ? request->headers->items : NULL);
    if (token)
        list_addf(&headers, "Authorization: Bearer %s", token);
    HttpRequest complete = *request;
    complete.headers = &headers;
    if (!azure->http->send(azure->http, &complete, reply, error))
        return false;
    if (reply->status == 401)
        azure_token_forget(azure, audience);
    if (reply->status == 429) {
        Millis pause = http_retry_after(reply);
        key.until = azure->clock->now(azure->clock) + (pause ? pause : LONGEST_PAUSE);
        *slot = key;
    }
    return check_status(audience, reply, error);
}

bool azure_send(Azure *azure, Audience audience, const HttpRequest *request, HttpReply *reply, Error *error) {
    for (int attempt = 1; !send_signed(azure, audience, request, reply, error); attempt++) {
        bool fault = reply->status >= 500 || reply->status == 429;
        Millis pause = http_retry_after(reply);
        if (!pause)
            pause = reply->status == 429 ? LONGEST_PAUSE : SECOND / 5 * attempt;
        if (reply->status == 401 && attempt == 1 && !request->once)
            continue;
        if (!fault || !TEXT_IS_ONE_OF(request->method, "GET", "HEAD") || attempt == TRIES ||
            pause > LONGEST_PAUSE)
            return false;
        azure->clock->sleep(azure->clock, pause);
    }
    return true;
}
