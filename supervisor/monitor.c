/* The monitoring port: GET /health and GET /metrics, one request a connection. It never waits for a client.
 */
#include "supervisor/monitor.h"

#include "base/config_keys.h"
#include "base/log.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#define CLIENT_LIMIT 32
#define REQUEST_LIMIT (8 * KIB)

typedef struct {
    Supervisor *supervisor;
    int fd;
    Buf input;
    sd_event_source *readable;
} Client;

/* A new client takes the oldest one's place, so that idle connections cannot shut the cloud's probe out. */
static Client clients[CLIENT_LIMIT];
static size_t next_client;

static void dismiss(Client *client) {
    sd_event_source_disable_unref(client->readable);
    if (client->supervisor)
        close(client->fd);
    buf_clear(&client->input);
    *client = (Client){0};
}

static char *respond(const char *request, const char *status, const char *type, const char *body) {
    return xasprintf(
        "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: "
        "close\r\n\r\n%s",
        status, type, strlen(body), text_after(request, "HEAD ") ? "" : body);
}

char *monitor_reply(Supervisor *supervisor, const Buf *input) {
    const char *request = buf_text(input);
    if (input->length > REQUEST_LIMIT)
        return respond(request, "431 Request Header Fields Too Large", "text/plain",
                       "The limit is 8 KiB. Send fewer headers.\n");
    if (!strstr(request, "\n\r\n") && !strstr(request, "\n\n"))
        return NULL;
    const char *target = text_or(text_after(request, "GET "), text_after(request, "HEAD "));
    AUTO_FREE char *path = target ? xstrndup(target, strcspn(target, " ?\r\n")) : NULL;
    AUTO_FREE char *body = NULL;
    if (text_equal(path, "/metrics")) {
        body = metrics_text(supervisor);
        return respond(request, "200 OK", "text/plain; version=0.0.4; charset=utf-8", body);
    }
    if (!text_equal(path, "/health"))
        return respond(request, path ? "404 Not Found" : "405 Method Not Allowed", "text/plain",
                       "Try GET /health or GET /metrics.\n");
    const char *reason = health_reason(supervisor);
    /* The first field is the one that Azure's rich health states read. */
    body = xasprintf("{\"ApplicationHealthState\":\"%s\",\"reason\":\"%s\"}\n",
                     reason ? "Healthy" : "Unhealthy", text_or(reason, "no runner is up"));
    return respond(request, reason ? "200 OK" : "503 Service Unavailable", "application/json", body);
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
    Client *client = context;
    char chunk[2 * REQUEST_LIMIT];
    ssize_t got = read(fd, chunk, sizeof(chunk));
    if (got < 0 && errno == EAGAIN)
        return 0;
    if (got > 0) {
        buf_add(&client->input, chunk, (size_t)got);
        AUTO_FREE char *reply = monitor_reply(client->supervisor, &client->input);
        if (!reply)
            return 0;
        send(fd, reply, strlen(reply), MSG_NOSIGNAL);
    }
    dismiss(client);
    return 0;
}

static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return 0;
    Client *client = &clients[next_client++ % CLIENT_LIMIT];
    dismiss(client);
    *client = (Client){context, fd};
    if (sd_event_add_io(client->supervisor->loop, &client->readable, fd, EPOLLIN, on_readable, client) < 0)
        dismiss(client);
    return 0;
}

static bool start(Supervisor *supervisor, Error *error) {
    const char *where = supervisor->config.monitor.listen;
    struct sockaddr_in address;
    if (!where || !socket_address_parse(where, &address))
        return true;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, CLIENT_LIMIT) < 0)
        return FAIL(error, ERROR_FAILED, "cannot listen on %s: %s. Change 'listen' in [monitor]", where,
                    strerror(errno));
    return sd_event_add_io(supervisor->loop, NULL, take_descriptor(&fd), EPOLLIN, on_connection,
                           supervisor) >= 0 ||
           FAIL(error, ERROR_FAILED, "cannot serve %s", where);
}

void monitor_open(Supervisor *supervisor) {
    static bool is_open;
    static Error trouble;
    Error error;
    is_open = is_open || start(supervisor, &error);
    log_trouble(&trouble, "monitor-failed", is_open ? NULL : &error);
}
