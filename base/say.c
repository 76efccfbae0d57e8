/* Apart from the journal, so that the programs that start a run need not load libsystemd. */
#include "base/log.h"

#include <stdio.h>

void say(const char *format, ...) {
    char text[2048];
    SET_FORMATTED(text, format);
    fflush(stdout);
    fprintf(stderr, "launchpad: %s\n", text_defuse(text));
}

int say_error(const Error *error) {
    say("%s", error->text);
    return error_exit_code(error);
}
