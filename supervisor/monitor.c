/* The monitoring port. */
#include "supervisor/supervisor.h"

#include "base/config_keys.h"
#include "base/log.h"

#include <errno.h>

static const char *answer_metrics(void *supervisor, Buf *body) {
    AUTO_FREE char *text = metrics_text(supervisor);
    buf_printf(body, "%s", text);
    return "200 OK";
}

/* The first field is the one that Azure's rich health states read. */
static const char *answer_health(void *supervisor, Buf *body) {
    const char *reason = health_reason(supervisor);
    buf_printf(body, "{\"ApplicationHealthState\":\"%s\",\"reason\":\"%s\"}\n",
               reason ? "Healthy" : "Unhealthy", text_or(reason, "no runner is up"));
    return reason ? "200 OK" : "503 Service Unavailable";
}

const HttpRoute monitor_routes[] = {
    {"GET", "/metrics", "text/plain; version=0.0.4; charset=utf-8", answer_metrics},
    {"GET", "/health", "application/json", answer_health},
    {NULL},
};

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *server) {
    http_server_serve(server, 0);
    return 0;
}

static bool start(Supervisor *supervisor, Error *error) {
    static HttpServer server = {monitor_routes, .hint = "Try GET /health or GET /metrics.\n"};
    const char *where = supervisor->config.monitor.listen;
    struct sockaddr_in address;
    if (!where || !socket_address_parse(where, &address))
        return true;
    server.context = supervisor;
    if (!http_server_listen(&server, &address))
        return FAIL(error, ERROR_FAILED, "cannot listen on %s: %s. Change 'listen' in [monitor]", where,
                    strerror(errno));
    if (sd_event_add_io(supervisor->loop, NULL, server.events, EPOLLIN, on_readable, &server) >= 0)
        return true;
    http_server_close(&server);
    return FAIL(error, ERROR_FAILED, "cannot serve %s", where);
}

void monitor_open(Supervisor *supervisor) {
    static bool is_open;
    static Error trouble;
    Error error;
    is_open = is_open || start(supervisor, &error);
    log_trouble(&trouble, "monitor-failed", is_open ? NULL : &error);
}
