/* Launchpad only reads local checkouts. In the portable build these take the place of the network code in
 * Debian 12's libgit2.a, so that no second TLS, SSH or Kerberos library is linked in or started.
 * Where libgit2's insides differ, the link fails. */
#define STAND_IN(name, result)                                                                               \
    int name(void);                                                                                          \
    int name(void) {                                                                                         \
        return result;                                                                                       \
    }

STAND_IN(git_mbedtls_stream_global_init, 0)
STAND_IN(git_transport_ssh_global_init, 0)
STAND_IN(git_mbedtls__set_cert_location, -1)
STAND_IN(git_mbedtls_stream_new, -1)
STAND_IN(git_mbedtls_stream_wrap, -1)
STAND_IN(git_smart_subtransport_ssh, -1)
STAND_IN(git_http_auth_negotiate, -1)
