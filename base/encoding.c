#include "base/encoding.h"

#include <ctype.h>
#include <resolv.h>
#include <sys/random.h>

/* glibc's, since loading libcrypto for this alone would add milliseconds to every run's start. */
char *base64_encode(const void *data, size_t length) {
    size_t size = length / 3 * 4 + 5;
    char *text = xcalloc(size, 1);
    b64_ntop(data, length, text, size);
    return text;
}

bool base64_decode(const char *text, Buf *out) {
    if (!text || (*text && !text_is_word(text, "+/=")))
        return false;
    size_t size = strlen(text) + 1;
    AUTO_FREE unsigned char *bytes = xcalloc(size, 1);
    int length = b64_pton(text, bytes, size);
    if (length >= 0)
        buf_add(out, bytes, (size_t)length);
    return length >= 0;
}

char *url_encode(const char *text, const char *keep) {
    Buf out = {0};
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text) || strchr(keep, *text))
            buf_add(&out, text, 1);
        else
            buf_printf(&out, "%%%02X", (unsigned char)*text);
    }
    return buf_take(&out);
}

void form_add(Buf *form, const char *name, const char *value) {
    AUTO_FREE char *encoded = value ? url_encode(value, "") : NULL;
    if (encoded)
        buf_printf(form, "%s%s=%s", form->length ? "&" : "", name, encoded);
}

char *url_decode(const char *text) {
    Buf out = {0};
    for (; *text; text++) {
        char byte = *text;
        if (byte == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
            byte = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        buf_add(&out, &byte, 1);
    }
    return buf_take(&out);
}

char *random_hex(size_t bytes) {
    unsigned char random[32];
    if (bytes > sizeof(random) || getrandom(random, bytes, 0) != (ssize_t)bytes)
        abort();
    Buf out = {0};
    for (size_t i = 0; i < bytes; i++)
        buf_printf(&out, "%02x", random[i]);
    return buf_take(&out);
}

char *list_pack(const List *list) {
    AUTO_BUF Buf bytes = {0};
    for (size_t i = 0; i < list->count; i++)
        buf_add(&bytes, list->items[i], strlen(list->items[i]) + 1);
    return base64_encode(buf_text(&bytes), bytes.length);
}

bool list_unpack(const char *packed, List *list) {
    AUTO_BUF Buf bytes = {0};
    if (!base64_decode(packed, &bytes))
        return false;
    for (size_t at = 0; at < bytes.length; at += strlen(bytes.data + at) + 1)
        list_add(list, bytes.data + at);
    return true;
}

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
