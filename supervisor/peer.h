/* Who is at the other end of the socket, as the kernel says. Nothing in a message can change it. */
#pragma once

#include "base/process.h"

typedef struct {
    ProcessId process;
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
    bool no_new_privileges;
    const char *confinement; /* what sets it apart from the host, or NULL */
} Peer;

MUST_USE bool peer_identify(int fd, Peer *peer, Error *error);
bool peer_is_admin(const Peer *peer, const char *admin_group);
/* user@host */
char *peer_name(const Peer *peer, const char *host);
void peer_clear(Peer *peer);
