/* Built into each program for `tools/test sanitized`. A run process and a unit get no variables of the
 * test's. */
#include "build_info.h"

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

/* The leak check traces its own process, which neither a run process nor a confined unit allows. */
const char *__asan_default_options(void) {
    return "log_path=" SANITIZER_REPORTS
           "/report:detect_leaks=0:handle_abort=1:detect_stack_use_after_return=1";
}

const char *__ubsan_default_options(void) {
    return "log_path=" SANITIZER_REPORTS "/report:print_stacktrace=1";
}
