/* Accepts connections and reads one request from each, without ever waiting for a client. */
#include "supervisor/supervisor.h"

#include "base/log.h"
#include "base/message.h"
#include "build_info.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define CONNECTION_LIMIT 256
#define CONNECTIONS_PER_USER 32
#define REQUEST_TIMEOUT_US (10ULL * 1000 * 1000)

typedef struct {
    Supervisor *supervisor;
    int fd;
    Peer peer;
    Buf input;
    sd_event_source *readable, *timeout;
} Connection;

static Connection *connections[CONNECTION_LIMIT];

void server_reply(int fd, json_t *reply, const Error *error) {
    AUTO_JSON json_t *message = reply ? reply : message_from_error(error);
    /* The whole reply must fit the buffer, since we do not wait for the client to read. */
    int room = (int)MESSAGE_LIMIT;
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room));
    message_send(fd, message, 0);
    close(fd);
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
    connection_free(&connection);
    return 0;
}

static bool admit(Connection *connection, Error *error) {
    size_t own = 0, slot = CONNECTION_LIMIT;
    for (size_t i = 0; i < CONNECTION_LIMIT; i++) {
        if (!connections[i])
            slot = i;
        own += connections[i] && connections[i]->peer.uid == connection->peer.uid;
    }
    if (slot == CONNECTION_LIMIT || own >= CONNECTIONS_PER_USER)
        return FAIL(error, ERROR_FAILED,
                    "too many connections to the supervisor (%d for each user). Try again",
                    CONNECTIONS_PER_USER);
    sd_event *loop = connection->supervisor->loop;
    if (sd_event_add_io(loop, &connection->readable, connection->fd, EPOLLIN, on_readable, connection) < 0 ||
        sd_event_add_time_relative(loop, &connection->timeout, CLOCK_MONOTONIC, REQUEST_TIMEOUT_US, 0,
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
