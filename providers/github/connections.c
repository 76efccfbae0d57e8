/* A frozen Listener's connections to GitHub, reached through copies of its descriptors. */
#include "providers/github/github.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef bool Visit(int fd);

/* Whether every visit returns true. */
static bool each_connection(ProcessId listener, Visit *visit, bool *refused) {
    AUTO_CLOSE int process = process_watch(listener);
    AUTO_LIST List targets = {0};
    AUTO_LIST List links = {0};
    process_descriptors(listener.pid, &targets, &links);
    bool all = true;
    for (size_t i = 0; i < targets.count; i++) {
        int64_t number = 0;
        if (!text_after(targets.items[i], "socket:") || !text_to_number(path_name(links.items[i]), &number))
            continue;
        AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_getfd, process, (int)number, 0);
        int protocol = 0, listens = 0;
        socklen_t size = sizeof(int);
        *refused |= fd < 0;
        if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
            protocol == IPPROTO_TCP && getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 &&
            !listens)
            all &= visit(fd);
    }
    return all;
}

static bool is_quiet(int fd) {
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    int unread = 0;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 || !info.tcpi_data_segs_in ||
           info.tcpi_last_data_recv >= LOGGING_TIME || (ioctl(fd, FIONREAD, &unread) == 0 && unread > 0);
}

bool connections_just_read(ProcessId listener) {
    bool refused = false;
    return !each_connection(listener, is_quiet, &refused);
}

/* Linux takes in no more data once both directions are shut, but still hands out what it has. */
static bool cut(int fd) {
    char discarded[16 * KIB];
    shutdown(fd, SHUT_RDWR);
    for (int chunks = 0; chunks < 1024; chunks++)
        if (recv(fd, discarded, sizeof(discarded), MSG_DONTWAIT) <= 0)
            return true;
    return false;
}

bool connections_cut(ProcessId listener) {
    bool refused = false;
    return each_connection(listener, cut, &refused) && !refused;
}
