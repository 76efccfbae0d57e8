/* Azure appends a failed script's output to its error. Its end is the cause, but may hold a token. */
#include "providers/azure/arm.h"

#include <ctype.h>

#define LINES 2
#define TAIL_LIMIT 280
#define HEAD_LIMIT 240
#define HIDDEN "(hidden)"
#define SEPARATORS " \t\"'`=:&?,;()<>[]{}"

static bool names_a_secret(const char *word) {
    static const char *const endings[] = {"token", "secret", "password", "passwd", "key",
                                          "sig",   "bearer", "basic",    "pat"};
    AUTO_FREE char *lower = text_lower(xstrdup(word));
    for (size_t i = 0; i < COUNT(endings); i++)
        if (text_ends(lower, endings[i]))
            return true;
    return false;
}

/* Words, paths and names have no long stretch that is more than lower-case letters. */
static bool looks_random(const char *word) {
    size_t length = 0, odd = 0;
    for (const char *c = word; *c && *c != '@'; c++) {
        bool breaks = !isalnum((unsigned char)*c) && !strchr("+~", *c);
        length = breaks ? 0 : length + 1;
        odd = breaks ? 0 : odd + !islower((unsigned char)*c);
        if (length >= 12 && odd >= 5)
            return true;
    }
    return strchr(word, '@') != NULL;
}

static void add_masked(Buf *out, const char *line) {
    for (bool is_value = false; *line;) {
        size_t length = strcspn(line, SEPARATORS), gap = strspn(line + length, SEPARATORS);
        AUTO_FREE char *word = xstrndup(line, length);
        buf_printf(out, "%s", length && (is_value || looks_random(word)) ? HIDDEN : word);
        buf_add(out, line + length, gap);
        /* "--token X", "Bearer X", "token=X" and "token: X", but not "the token has expired". */
        bool assigns = *word == '-' || text_equal_nocase(word, "bearer") ||
                       text_equal_nocase(word, "basic") || memchr(line + length, '=', gap) ||
                       memchr(line + length, ':', gap);
        is_value = assigns && names_a_secret(word);
        line += length + gap;
    }
}

static void add_last_lines(Buf *out, const char *start, size_t length) {
    AUTO_FREE char *text = xstrndup(start, length);
    char *advice = strstr(text, "More information on troubleshooting"), *rest = NULL;
    if (advice)
        *advice = '\0';
    AUTO_LIST List lines = {0};
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
        if (line[strspn(line, "\"'. \t")])
            list_add(&lines, text_trim(line));
    for (size_t i = lines.count - MIN(lines.count, LINES); i < lines.count; i++) {
        buf_printf(out, "%s", out->length ? " / " : "");
        add_masked(out, lines.items[i]);
    }
}

char *arm_tell_failure(const char *message) {
    const char *out = strstr(message, "[stdout]"), *err = strstr(message, "[stderr]");
    const char *output = out && (!err || out < err) ? out : err;
    if (!output)
        return text_defuse(xstrdup(message));
    AUTO_BUF Buf tail = {0};
    if (err)
        add_last_lines(&tail, err + strlen("[stderr]"), strlen(err) - strlen("[stderr]"));
    if (!tail.length && output == out)
        add_last_lines(&tail, out + strlen("[stdout]"),
                       (err ? (size_t)(err - out) : strlen(out)) - strlen("[stdout]"));
    AUTO_FREE char *head = text_trim(xstrndup(message, (size_t)(output - message)));
    const char *end = buf_text(&tail) + tail.length - MIN(tail.length, TAIL_LIMIT);
    return text_defuse(xasprintf("%.*s%s%s", HEAD_LIMIT, head, *end ? ": " : "", end));
}
