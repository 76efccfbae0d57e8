/* launchpad-run. A program of its own, because it starts faster without libcurl. */
#include "base/log.h"
#include "build_info.h"
#include "run/process.h"

int main(int argc, char **argv) {
    json_setup();
    if (argc == 1)
        return run_process_main(LIBEXEC_FOLDER "/launchpadctl");
    say("the supervisor starts this program. To run a command, use: launchpadctl run -- COMMAND");
    return EXIT_USAGE;
}
