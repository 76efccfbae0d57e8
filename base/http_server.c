#include "base/http_server.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#define REQUEST_LIMIT (8 * KIB)
#define LISTENER HTTP_SERVER_CLIENTS

static bool watch(const HttpServer *server, int fd, size_t place) {
    return epoll_ctl(server->events, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.u64 = place}}) == 0;
}

static void drop_client(HttpServer *server, size_t place) {
    if (server->clients[place].fd) {
        epoll_ctl(server->events, EPOLL_CTL_DEL, server->clients[place].fd, NULL);
        close(server->clients[place].fd);
    }
    server->clients[place].fd = 0;
    buf_clear(&server->clients[place].input);
}

void http_server_close(HttpServer *server) {
    int cause = errno;
    for (size_t i = 0; i < HTTP_SERVER_CLIENTS; i++)
        drop_client(server, i);
    close_descriptor(&server->listener);
    close_descriptor(&server->events);
    errno = cause;
}

bool http_server_listen(HttpServer *server, struct sockaddr_in *address) {
    socklen_t size = sizeof(*address);
    server->events = epoll_create1(EPOLL_CLOEXEC);
    int fd = server->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)address, size) == 0 && listen(fd, HTTP_SERVER_CLIENTS) == 0 &&
        getsockname(fd, (struct sockaddr *)address, &size) == 0 && watch(server, fd, LISTENER))
        return true;
    http_server_close(server);
    return false;
}

static char *respond(const char *request, const char *status, const char *type, const char *body) {
    return xasprintf("HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nAllow: GET, HEAD\r\n"
                     "Connection: close\r\n\r\n%s",
                     status, text_or(type, "text/plain"), strlen(body),
                     text_after(request, "HEAD ") ? "" : body);
}

char *http_server_reply(const HttpServer *server, const Buf *input) {
    const char *request = buf_text(input);
    if (input->length > REQUEST_LIMIT)
        return respond(request, "431 Request Header Fields Too Large", NULL,
                       "The limit is 8 KiB. Send fewer headers.\n");
    const char *sent = text_after(strstr(request, "\n\r\n"), "\n\r\n");
    if (!sent && !strstr(request, "\n\n"))
        return NULL;
    bool reads = text_after(request, "GET ") || text_after(request, "HEAD ");
    const char *target = text_or(text_after(strchr(request, ' '), " "), "");
    AUTO_FREE char *path = xstrndup(target, strcspn(target, " ?\r\n"));
    for (const HttpRoute *route = server->routes; route->path; route++) {
        if (!text_equal(path, route->path) ||
            !text_after(text_after(reads ? "GET " : request, route->method), " "))
            continue;
        const char *length = reads ? NULL : strcasestr(request, "\nContent-Length:");
        if (length && strlen(text_or(sent, "")) < strtoul(strchr(length, ':') + 1, NULL, 10))
            return NULL;
        AUTO_BUF Buf body = {0};
        const char *status = route->answer(server->context, &body);
        return respond(request, status, route->type, buf_text(&body));
    }
    return respond(request, reads ? "404 Not Found" : "405 Method Not Allowed", NULL,
                   text_or(server->hint, ""));
}

/* A new client takes the oldest one's place, so that idle connections cannot shut a probe out. */
static void accept_client(HttpServer *server) {
    int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;
    size_t place = server->next++ % HTTP_SERVER_CLIENTS;
    drop_client(server, place);
    if (fd && watch(server, fd, place))
        server->clients[place].fd = fd;
    else
        close(fd);
}

static void read_client(HttpServer *server, size_t place) {
    char chunk[2 * REQUEST_LIMIT];
    ssize_t got = read(server->clients[place].fd, chunk, sizeof(chunk));
    if (got > 0)
        buf_add(&server->clients[place].input, chunk, (size_t)got);
    AUTO_FREE char *reply = got > 0 ? http_server_reply(server, &server->clients[place].input) : NULL;
    if (reply)
        send(server->clients[place].fd, reply, strlen(reply), MSG_NOSIGNAL);
    if (reply || got == 0 || (got < 0 && errno != EAGAIN))
        drop_client(server, place);
}

void http_server_serve(HttpServer *server, int timeout) {
    struct epoll_event event;
    if (epoll_wait(server->events, &event, 1, timeout) != 1)
        return;
    if (event.data.u64 == LISTENER)
        accept_client(server);
    else
        read_client(server, event.data.u64);
}
