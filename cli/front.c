/* The launchpadctl on PATH. Loading libcurl and libgit2 takes a third of all that `apply` adds to Terraform,
 * and starting a run needs neither. So this does only that, and hands all else to the whole program in
 * libexec. */
#include "cli/cli.h"

#include "build_info.h"

#include <errno.h>
#include <libgen.h>
#include <unistd.h>

int main(int argc, char **argv) {
    json_setup();
    if (argc > 1 && (text_equal(argv[1], "apply") || text_equal(argv[1], "run")))
        return command_main(text_equal(argv[1], "run") ? &command_run : &command_apply, argv + 2, NULL);
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *beside = self ? xasprintf("%s/../libexec/launchpad/launchpadctl", dirname(self)) : NULL;
    if (beside)
        execv(beside, argv);
    execv(LIBEXEC_FOLDER "/launchpadctl", argv);
    say("cannot run " LIBEXEC_FOLDER "/launchpadctl: %s. Install Launchpad again", strerror(errno));
    return EXIT_FAILED;
}
