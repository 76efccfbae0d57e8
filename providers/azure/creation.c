#include "providers/azure/azure.h"

#include "base/encoding.h"
#include "providers/azure/session.h"

#define PAGE_LIMIT 100

/* Only a listing tells the time for resources of every type. */
static char *listing_url(const Azure *azure, const char *id) {
    const char *providers = strcasestr(id, "/providers/");
    const char *groups = strcasestr(id, "/resourceGroups/");
    if (!text_after(id, "/subscriptions/") || !groups || !text_is_word(id, "-_.() /"))
        return NULL;
    /* For groups, Azure does not document the expansion. Without it, there is merely no evidence. */
    if (!providers)
        return xasprintf("%s%.*s/resourcegroups?api-version=2021-04-01&$expand=createdTime",
                         azure->management_url, (int)(groups - id), id);
    AUTO_FREE char *group = xstrndup(id, (size_t)(providers - id));
    /* A nested resource is listed as PARENT/NAME. */
    AUTO_FREE char *rest = xstrdup(providers + strlen("/providers/"));
    AUTO_BUF Buf filter = {0};
    char *position = NULL;
    size_t index = 0;
    for (char *part = strtok_r(rest, "/", &position); part; part = strtok_r(NULL, "/", &position), index++)
        if (index > 0 && index % 2 == 0)
            buf_printf(&filter, "%s%s", filter.length ? "/" : "name eq '", part);
    buf_printf(&filter, "'");
    AUTO_FREE char *path = url_encode(group, "/"), *query = url_encode(filter.data, "");
    return xasprintf("%s%s/resources?api-version=2021-04-01&$expand=createdTime&$filter=%s",
                     azure->management_url, path, query);
}

static bool search(Azure *azure, const char *id, Millis *created, Error *error) {
    AUTO_FREE char *url = listing_url(azure, id);
    for (int page = 0; page < PAGE_LIMIT && url && url_same_origin(url, azure->management_url); page++) {
        AUTO(http_reply_clear) HttpReply reply = {0};
        if (!azure_send(azure, AUDIENCE_MANAGEMENT, &(HttpRequest){"GET", url}, &reply, error))
            return false;
        AUTO_JSON json_t *body = json_parse(&reply.body, "the list of resources", error);
        if (!body)
            return false;
        JSON_EACH (resource, json_at(body, "value"))
            if (text_equal_nocase(json_text(resource, "id"), id) &&
                (*created = json_time(resource, "createdTime")))
                return true;
        free(url);
        url = xstrdup(json_text(body, "nextLink"));
    }
    return FAIL(error, ERROR_NOT_FOUND, "Azure does not tell when it was created");
}

bool azure_creation_time(const List *environment, const char *id, Millis *created, Error *error) {
    List variables = {0};
    list_extend(&variables, environment->items);
    Session *session = session_open(variables, error);
    if (!session)
        return false;
    bool ok = session_choose_sign_in(session, error) && search(&session->azure, id, created, error);
    session_close(&session->azure);
    return ok;
}
