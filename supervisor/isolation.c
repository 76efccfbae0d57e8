/* isolate_identity: firewall rules that leave the metadata service, and so the instance's tokens, to root. */
#include "supervisor/supervisor.h"

#include "base/file.h"
#include "base/paths.h"
#include "terraform/engine.h"

#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>

/* One transaction, so there is no moment without the rules. */
#define CLEAR "add table inet launchpad; delete table inet launchpad; "
/* Azure's host agent hands out the extensions' secrets here. Its DNS stays open. */
#define WIRE_SERVER "168.63.129.16 . 80, 168.63.129.16 . 32526"
#define MATCH "ip daddr . tcp dport @guarded"
/* EC2 can serve its metadata over IPv6 too. */
#define MATCH_6 "ip6 daddr fd00:ec2::254 tcp dport 80"

static bool load_rules(const char *rules, Error *error) {
    AUTO_FREE char *program = program_find("nft", error);
    if (!program)
        return FAIL(error, ERROR_USAGE, "isolate_identity needs nft. Install the package nftables");
    List argv = {(char *[]){"nft", (char *)rules, NULL}, 2};
    pid_t child = launch(&(Launch){program, -1, &argv, &(List){0}, STDERR_FILENO, STDERR_FILENO, -1}, error);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return false;
    return status == 0 ||
           FAIL(error, ERROR_FAILED, "nft did not take the rules of isolate_identity, for the reason above");
}

bool isolation_apply(const Config *config, Error *error) {
    if (!text_is_true(config->fleet.isolate_identity))
        return !file_exists(ISOLATED_PATH) || (load_rules(CLEAR, error) && file_remove(ISOLATED_PATH, error));
    AUTO_FREE char *host = url_host(config_metadata_url(config));
    AUTO_FREE char *port = url_port(config_metadata_url(config));
    struct in_addr address;
    if (!host || !port || inet_pton(AF_INET, host, &address) != 1)
        return FAIL(error, ERROR_USAGE, "isolate_identity needs an IPv4 address in metadata_url, not a name");
    /* A container's packets are forwarded, and have no owner. */
    AUTO_FREE char *rules = xasprintf(
        CLEAR "table inet launchpad {\n"
              "set guarded { type ipv4_addr . inet_service; elements = { %s . %s, " WIRE_SERVER " }; }\n"
              "chain output { type filter hook output priority -110; " MATCH
              " meta skuid != 0 reject with tcp reset; " MATCH_6 " meta skuid != 0 reject with tcp reset; }\n"
              "chain forward { type filter hook forward priority -10; " MATCH
              " reject with tcp reset; " MATCH_6 " reject with tcp reset; }\n"
              "}",
        host, port);
    if (load_rules(rules, error))
        return file_exists(ISOLATED_PATH) || file_write(ISOLATED_PATH, "", 0644, error);
    unlink(ISOLATED_PATH);
    return false;
}
