#include "cli/fleet.h"

#include <sys/ioctl.h>
#include <unistd.h>

static bool on_terminal(void) {
    return isatty(STDOUT_FILENO) && text_empty(getenv("CI")) && !text_equal(getenv("TERM"), "dumb");
}

static bool is_news(Progress *progress, const char *text) {
    if (text_equal(text, progress->last))
        return false;
    free(progress->last);
    progress->last = xstrdup(text);
    return true;
}

static void redraw(Progress *progress, const json_t *report) {
    AUTO_FREE char *text = NULL;
    size_t length = 0;
    FILE *frame = open_memstream(&text, &length);
    if (!frame)
        abort();
    status_print(report, frame);
    fclose(frame);
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t columns = window.ws_col ? window.ws_col : 80;
    if (progress->drawn_lines)
        printf("\033[%zuF\033[J", progress->drawn_lines);
    fputs(text, stdout);
    progress->drawn_lines = 0;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1)
        progress->drawn_lines += (MAX((size_t)(end - line), 1) + columns - 1) / columns;
}

void progress_show(Progress *progress, const json_t *report) {
    if (progress->json) {
        AUTO_JSON json_t *timeless = json_deep_copy(report);
        json_object_del(timeless, "now");
        AUTO_FREE char *key = json_line(timeless);
        AUTO_FREE char *line = json_line(report);
        if (is_news(progress, key))
            fputs(line, stdout);
    } else if (on_terminal()) {
        redraw(progress, report);
    } else {
        size_t total = json_array_size(json_at(report, "instances"));
        const char *job = json_text(report, "job_url");
        AUTO_FREE char *count =
            xasprintf("[%zu/%zu up to date] ", total - (size_t)json_int(report, "outdated"), total);
        AUTO_FREE char *line =
            xasprintf("%s%s: %s%s%s", json_text(report, "platform") ? "" : count,
                      text_or(json_text(report, "state"), "?"), text_or(json_text(report, "summary"), ""),
                      job ? " " : "", text_or(job, ""));
        if (is_news(progress, text_defuse(line)))
            printf("%.8s %s\n", time_text(json_time(report, "now")).text + strlen("YYYY-MM-DDT"), line);
    }
    fflush(stdout);
}

void progress_trouble(Progress *progress, const Error *error) {
    if (!is_news(progress, error->text))
        return;
    say("%s. Trying again", error->text);
    progress->drawn_lines = 0;
}

void progress_clear(Progress *progress) {
    free_pointer(&progress->last);
}
