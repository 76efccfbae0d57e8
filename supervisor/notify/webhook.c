/* In each format the words go where the receiver reads no markup, so that a name cannot mention or link. */
#include "supervisor/notify/notice.h"

#include "base/file.h"

#define WEBHOOK_FORMAT 1

static json_t *for_slack(const Notice *notice) {
    AUTO_BUF Buf text = {0};
    for (const char *c = notice->text; *c; c++) {
        const char *entity = *c == '&' ? "&amp;" : *c == '<' ? "&lt;" : *c == '>' ? "&gt;" : NULL;
        buf_add(&text, entity ? entity : c, entity ? strlen(entity) : 1);
    }
    /* A section holds 3,000 characters. */
    AUTO_FREE char *shown = text_defuse(xstrndup(buf_text(&text), MIN(text.length, 2900)));
    return json_pack("{ss sb sb sb s[{ss s{ss ss sb}}]}", "text", shown, "mrkdwn", false, "unfurl_links",
                     false, "unfurl_media", false, "blocks", "type", "section", "text", "type", "plain_text",
                     "text", shown, "emoji", false);
}

/* A TextBlock would read Markdown. A TextRun does not. */
static json_t *for_teams(const Notice *notice) {
    return json_pack("{ss s[{ss s{ss ss ss s[{ss s[{ss ss}]}]}}]}", "type", "message", "attachments",
                     "contentType", "application/vnd.microsoft.card.adaptive", "content", "$schema",
                     "http://adaptivecards.io/schemas/adaptive-card.json", "type", "AdaptiveCard", "version",
                     "1.2", "body", "type", "RichTextBlock", "inlines", "type", "TextRun", "text",
                     notice->text);
}

static json_t *for_programs(const Notice *notice) {
    json_t *body = json_pack("{si ss ss ss ss sb}", "format", WEBHOOK_FORMAT, "event", notice->event, "fleet",
                             notice->fleet, "message", notice->text, "detail", notice->detail, "needs_person",
                             notice->needs_person);
    json_put_text(body, "instance", text_or(notice->instance, NULL));
    json_put_time(body, "at", json_time(notice->entry, "at"));
    return body;
}

static const char *format_for(const char *url) {
    static const char *const teams[] = {".logic.azure.com", ".logic.azure.us", ".logic.azure.cn",
                                        ".powerplatform.com", ".webhook.office.com"};
    AUTO_FREE char *host = text_lower(url_host(url));
    for (size_t i = 0; i < COUNT(teams); i++)
        if (text_ends(host, teams[i]))
            return "teams";
    return "slack";
}

static char *read_url(const NotifyConfig *config, Error *error) {
    AUTO_FREE char *url = secret_read(config->webhook_file, error);
    AUTO_FREE char *host = url ? url_host(url) : NULL;
    if (host && (text_after(url, "https://") || (text_after(url, "http://") && url_is_loopback(url))))
        return TAKE(url);
    if (url)
        error_set(error, ERROR_USAGE, "%s must hold the webhook's address, starting with https://",
                  config->webhook_file);
    return NULL;
}

bool webhook_check(const NotifyConfig *config, Error *error) {
    AUTO_FREE char *url = read_url(config, error);
    return url != NULL;
}

bool webhook_send(FleetServices *services, const Notice *notice, Error *error) {
    AUTO_FREE char *url = read_url(&services->config->notify, error);
    if (!url)
        return false;
    const char *format = text_or(services->config->notify.webhook_format, format_for(url));
    AUTO_JSON json_t *document = text_equal(format, "slack")   ? for_slack(notice)
                                 : text_equal(format, "teams") ? for_teams(notice)
                                                               : for_programs(notice);
    AUTO_FREE char *body = json_line(document);
    AUTO_LIST List headers = {0};
    AUTO(http_reply_clear) HttpReply reply = {0};
    list_add(&headers, "Content-Type: application/json");
    HttpRequest request = {"POST", url, &headers, body, .direct = url_is_loopback(url), .once = true};
    if (!services->http->send(services->http, &request, &reply, error))
        return false;
    /* The reply's body is left out: it may quote the address, which is the secret. */
    bool hopeless = reply.status == 400 || reply.status == 413 || reply.status == 422;
    return reply.status / 100 == 2 ||
           FAIL(error, hopeless ? ERROR_REFUSED : ERROR_UNAVAILABLE,
                "the receiver answers %ld. Check the address, and webhook_format in [notify]", reply.status);
}
