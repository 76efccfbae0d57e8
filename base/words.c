#include "base/encoding.h"

bool words_split(const char *name, const char *text, List *words, Error *error) {
    for (const char *c = text_or(text, ""); *(c += strspn(c, " \t\r\n"));) {
        AUTO_BUF Buf word = {0};
        char quote = 0;
        for (; *c && (quote || !strchr(" \t\r\n", *c)); c++) {
            if (*c == '\\' && quote != '\'' && c[1])
                buf_add(&word, ++c, 1);
            else if (*c == quote)
                quote = 0;
            else if (!quote && (*c == '"' || *c == '\''))
                quote = *c;
            else
                buf_add(&word, c, 1);
        }
        if (quote)
            return FAIL(error, ERROR_USAGE, "%s has a quote that is never closed", name);
        list_add(words, buf_text(&word));
    }
    return true;
}

void words_quote(Buf *script, const char *word) {
    buf_add(script, "'", 1);
    for (; *word; word++)
        buf_add(script, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buf_add(script, "'", 1);
}
