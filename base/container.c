#include "base/container.h"

const char *platform_name(void) {
    if (!text_empty(getenv(POD_UID_VARIABLE)))
        return "kubernetes";
    return text_empty(getenv(APP_VARIABLE)) ? NULL : "cloudfoundry";
}

/* By their command lines, since a job can move the folder of its runs. */
size_t keepers_signal(int signal) {
    AUTO_FREE Process *processes = NULL;
    size_t count = 0, keepers = 0;
    Error ignored;
    if (!process_list(&processes, &count, &ignored))
        return 1;
    for (const Process *each = processes; each < processes + count; each++) {
        AUTO_LIST List arguments = {0};
        process_arguments(each->id.pid, &arguments);
        if (arguments.count != 2 || !text_equal(arguments.items[0], "launchpad-run") ||
            !text_equal(arguments.items[1], "--keeper"))
            continue;
        keepers++;
        if (signal)
            process_signal(each->id, signal);
    }
    return keepers;
}
