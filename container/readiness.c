#include "container/parent.h"

#include "base/message.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

bool readiness_listen(Readiness *readiness, const char *port, Error *error) {
    int64_t number = 0;
    if (!text_to_number(port, &number) || number < 1 || number > 65535)
        return FAIL(error, ERROR_USAGE, "PORT is not a port. The platform sets it for an app's web process");
    for (size_t i = 0; i < READINESS_CLIENTS; i++)
        readiness->clients[i] = -1;
    struct sockaddr_in address = {AF_INET, htons((uint16_t)number)};
    int fd = readiness->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, 16) == 0) ||
           FAIL_ERRNO(error, "cannot listen on port %s, for the readiness check", port);
}

static void answer(int *client, bool ready) {
    char request[4 * KIB] = "";
    if (recv(*client, request, sizeof(request) - 1, 0) > 0) {
        const char *status = !text_after(request, "GET " READY_PATH " ") ? "404 Not Found"
                             : ready                                     ? "200 OK"
                                                                         : "503 Service Unavailable";
        AUTO_FREE char *reply =
            xasprintf("HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", status);
        socket_send(*client, reply, 100);
    }
    close_descriptor(client);
}

void readiness_serve(Readiness *readiness, bool ready, int other, Millis timeout) {
    struct pollfd waits[READINESS_CLIENTS + 2] = {{readiness->listener, POLLIN, 0}, {other, POLLIN, 0}};
    for (size_t i = 0; i < READINESS_CLIENTS; i++)
        waits[i + 2] = (struct pollfd){readiness->clients[i], POLLIN, 0};
    poll(waits, COUNT(waits), (int)timeout);
    for (size_t i = 0; i < READINESS_CLIENTS; i++)
        if (waits[i + 2].revents)
            answer(&readiness->clients[i], ready);
    int fd = waits[0].revents ? accept4(readiness->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
    if (fd < 0)
        return;
    /* A client that stalls loses its place to a later one. */
    int *place = &readiness->clients[readiness->next++ % READINESS_CLIENTS];
    close_descriptor(place);
    *place = fd;
}
