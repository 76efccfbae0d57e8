#include "base/log.h"

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool use_journal;

void log_to_journal(void) {
    use_journal = getenv("JOURNAL_STREAM") != NULL;
}

void log_event(int priority, const char *event, const char *field, const char *format, ...) {
    char text[2048];
    SET_FORMATTED(text, format);
    if (!use_journal)
        say("%s", text);
    else
        sd_journal_send("MESSAGE=%s", text_defuse(text), "PRIORITY=%d", priority, "LAUNCHPAD_EVENT=%s", event,
                        field ? "%s" : NULL, field, NULL);
}

void log_trouble(Error *last, const char *event, const Error *error) {
    if (error && !text_equal(last->text, error->text))
        log_event(LOG_WARNING, event, NULL, "%s", error->text);
    *last = error ? *error : (Error){0};
}
