/* Accepts connections and reads one request from each, without ever waiting for a client. */
#include "supervisor/supervisor.h"

#include "base/message.h"
#include "build_info.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define CONNECTION_LIMIT 256
#define CONNECTIONS_PER_USER 32
#define SLOW_READER_LIMIT 64
#define CLIENT_TIMEOUT (10 * SECOND)

typedef struct {
    Supervisor *supervisor;
    int fd;
    Peer peer;
    Buf input;
    sd_event_source *readable, *timeout;
} Connection;

static Connection *connections[CONNECTION_LIMIT];

/* What is left of a reply that did not fit the socket's buffer. */
typedef struct {
    int fd;
    char *text;
} Rest;

static atomic_int slow_readers;

static void rest_free(Rest *rest) {
    close(rest->fd);
    free(rest->text);
    free(rest);
    slow_readers--;
}

static void *send_rest(void *context) {
    Rest *rest = context;
    socket_send(rest->fd, rest->text, CLIENT_TIMEOUT);
    rest_free(rest);
    return NULL;
}

/* The loop and the workers all reply, and none of them may wait for a client. So a thread does. */
void server_reply(int fd, json_t *reply, const Error *error) {
    AUTO_JSON json_t *message = reply ? reply : message_from_error(error);
    AUTO_FREE char *line = json_line(message);
    const char *unsent = socket_send(fd, line, 0);
    if (!*unsent) {
        close(fd);
        return;
    }
    Rest *rest = xcalloc(1, sizeof(*rest));
    *rest = (Rest){fd, xstrdup(unsent)};
    pthread_t thread;
    if (++slow_readers <= SLOW_READER_LIMIT && pthread_create(&thread, NULL, send_rest, rest) == 0)
        pthread_detach(thread);
    else
        rest_free(rest);
}

static void connection_free(Connection **variable) {
    Connection *connection = *variable;
    if (!connection)
        return;
    for (size_t i = 0; i < CONNECTION_LIMIT; i++)
        if (connections[i] == connection)
            connections[i] = NULL;
    sd_event_source_disable_unref(connection->readable);
    sd_event_source_disable_unref(connection->timeout);
    close_descriptor(&connection->fd);
    peer_clear(&connection->peer);
    buf_clear(&connection->input);
    free(connection);
}

static void finish(Connection *finished) {
    AUTO(connection_free) Connection *connection = finished;
    connection->readable = sd_event_source_disable_unref(connection->readable);
    Error error;
    AUTO_JSON json_t *request = message_parse(&connection->input, &error);
    if (request)
        request_dispatch(connection->supervisor, take_descriptor(&connection->fd), &connection->peer,
                         request);
    else
        server_reply(take_descriptor(&connection->fd), NULL, &error);
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
    Connection *connection = context;
    char chunk[64 * KIB];
    ssize_t got = read(fd, chunk, sizeof(chunk));
    if (got < 0 && errno == EAGAIN)
        return 0;
    if (got <= 0) {
        connection_free(&connection);
        return 0;
    }
    buf_add(&connection->input, chunk, (size_t)got);
    if (memchr(chunk, '\n', (size_t)got) || connection->input.length > MESSAGE_LIMIT)
        finish(connection);
    return 0;
}

static int on_timeout(sd_event_source *source, uint64_t now, void *context) {
    Connection *connection = context;
    Error error;
    error_set(&error, ERROR_FAILED, "the request did not come within the limit of %s. Try again",
              duration_text(CLIENT_TIMEOUT).text);
    connection->readable = sd_event_source_disable_unref(connection->readable);
    server_reply(take_descriptor(&connection->fd), NULL, &error);
    connection_free(&connection);
    return 0;
}

static bool admit(Connection *connection, Error *error) {
    size_t all = 0, own = 0, slot = CONNECTION_LIMIT;
    for (size_t i = 0; i < CONNECTION_LIMIT; i++) {
        if (!connections[i])
            slot = i;
        all += connections[i] != NULL;
        own += connections[i] && connections[i]->peer.uid == connection->peer.uid;
    }
    /* A job with subordinate ids is many users, and must not shut root out. */
    size_t limit = CONNECTION_LIMIT - (connection->peer.uid == 0 ? 0 : CONNECTIONS_PER_USER);
    if (all >= limit)
        return FAIL(error, ERROR_FAILED, "too many connections to the supervisor (%zu in all). Try again",
                    limit);
    if (own >= CONNECTIONS_PER_USER)
        return FAIL(error, ERROR_FAILED,
                    "too many connections to the supervisor (%d for each user). Try again",
                    CONNECTIONS_PER_USER);
    sd_event *loop = connection->supervisor->loop;
    if (sd_event_add_io(loop, &connection->readable, connection->fd, EPOLLIN, on_readable, connection) < 0 ||
        sd_event_add_time_relative(loop, &connection->timeout, CLOCK_MONOTONIC, CLIENT_TIMEOUT * 1000, 0,
                                   on_timeout, connection) < 0)
        return FAIL(error, ERROR_FAILED, "the supervisor is out of resources. Try again");
    connections[slot] = connection;
    return true;
}

static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context) {
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return 0;
    Connection *connection = xcalloc(1, sizeof(*connection));
    *connection = (Connection){.supervisor = context, .fd = fd};
    Error error;
    bool admitted = peer_identify(fd, &connection->peer, &error) && admit(connection, &error);
    AUTO_JSON json_t *greeting =
        admitted ? json_pack("{si ss}", "format", MESSAGE_FORMAT, "version", LAUNCHPAD_VERSION)
                 : message_from_error(&error);
    message_send(fd, greeting, 0); /* one who only nudges has left already, and its request still waits */
    if (!admitted)
        connection_free(&connection);
    return 0;
}

bool server_start(Supervisor *supervisor, Error *error) {
    int fd = SD_LISTEN_FDS_START;
    if (sd_listen_fds(1) != 1 || sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) <= 0)
        return FAIL(error, ERROR_USAGE,
                    "launchpadd gets its socket from systemd. Run: systemctl start launchpad");
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        sd_event_add_io(supervisor->loop, NULL, fd, EPOLLIN, on_connection, supervisor) < 0)
        return FAIL(error, ERROR_FAILED, "cannot listen on the socket");
    return true;
}
