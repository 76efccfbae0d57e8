#include "supervisor/peer.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>

static bool shares_with_init(pid_t pid, const char *entry) {
    AUTO_FREE char *own = xasprintf("/proc/%d/%s", pid, entry);
    AUTO_FREE char *init = xasprintf("/proc/1/%s", entry);
    struct stat a, b;
    return stat(own, &a) == 0 && stat(init, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* A run starts on the host. For a caller in a container or sandbox, that would be a way out of it. */
static const char *find_confinement(pid_t pid, uid_t uid) {
    static const char *const entries[][2] = {
        {"ns/user", "a user namespace"},   {"ns/pid", "a PID namespace"}, {"ns/mnt", "a mount namespace"},
        {"ns/net", "a network namespace"}, {"root", "a chroot"},
    };
    for (size_t i = 0; i < COUNT(entries); i++)
        if (!shares_with_init(pid, entries[i][0]))
            return entries[i][1];
    if (process_status(pid, "Seccomp_filters", 10) > process_status(1, "Seccomp_filters", 10))
        return "a system call filter";
    const char *capabilities = uid == 0 ? "CapEff" : "CapBnd";
    return process_status(1, capabilities, 16) & ~process_status(pid, capabilities, 16)
               ? "reduced capabilities"
               : NULL;
}

static bool read_groups(int fd, Peer *peer) {
    socklen_t size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return false;
    peer->group_count = size / sizeof(gid_t);
    peer->groups = xcalloc(peer->group_count, sizeof(gid_t));
    return getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->groups, &size) == 0;
}

bool peer_identify(int fd, Peer *peer, Error *error) {
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 || !read_groups(fd, peer))
        return FAIL_ERRNO(error, "cannot tell who is calling");
    peer->uid = credentials.uid;
    peer->gid = credentials.gid;
    peer->process = process_id(credentials.pid);
    peer->no_new_privileges = process_status(credentials.pid, "NoNewPrivs", 10) != 0;
    peer->confinement = find_confinement(credentials.pid, credentials.uid);
    return true;
}

bool peer_is_admin(const Peer *peer, const char *admin_group) {
    struct group entry, *group = NULL;
    char room[16 * KIB];
    getgrnam_r(admin_group, &entry, room, sizeof(room), &group);
    bool member = group && peer->gid == group->gr_gid;
    for (size_t i = 0; group && i < peer->group_count; i++)
        member |= peer->groups[i] == group->gr_gid;
    /* Root in a job's container is not the machine's root. */
    return member || (peer->uid == 0 && !peer->confinement);
}

char *peer_name(const Peer *peer, const char *host) {
    struct passwd entry, *user = NULL;
    char room[4 * KIB];
    getpwuid_r(peer->uid, &entry, room, sizeof(room), &user);
    return user ? xasprintf("%s@%s", user->pw_name, host) : xasprintf("%u@%s", peer->uid, host);
}

void peer_clear(Peer *peer) {
    free_pointer(&peer->groups);
}
