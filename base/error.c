#include "base/error.h"

#include <errno.h>

void error_set(Error *error, ErrorKind kind, const char *format, ...) {
    error->kind = kind;
    error->cause = CAUSE_OTHER;
    SET_FORMATTED(error->text, format);
    text_defuse(error->text);
}

void error_set_errno(Error *error, const char *format, ...) {
    int code = errno;
    SET_FORMATTED(error->text, format);
    error_set(error, code == ENOENT ? ERROR_NOT_FOUND : ERROR_FAILED, "%s: %s%s", error->text, strerror(code),
              code == ENOSPC || code == EDQUOT ? ". Free some space on that disk" : "");
}

void error_prefix(Error *error, const char *format, ...) {
    char context[512];
    SET_FORMATTED(context, format);
    SET_TEXT(error->text, "%s: %s", text_defuse(context), error->text);
}

int error_exit_code(const Error *error) {
    if (error->kind == ERROR_USAGE)
        return EXIT_USAGE;
    return error->kind == ERROR_REFUSED ? EXIT_REFUSED : EXIT_FAILED;
}

ErrorKind error_kind_of_exit_code(int64_t code) {
    if (code == EXIT_USAGE)
        return ERROR_USAGE;
    return code == EXIT_REFUSED ? ERROR_REFUSED : ERROR_FAILED;
}
