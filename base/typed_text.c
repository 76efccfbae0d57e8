#include "base/typed_text.h"

#include "base/file.h"

#include <iconv.h>

static const struct {
    const char *from, *to;
} replacements[] = {
    {"\r\r\n", "\n"},       {"\r\n", "\n"},        {"\r", "\n"},          {"\xef\xbb\xbf", ""},
    {"\xe2\x80\x8b", ""},   {"\xc2\xa0", " "},     {"\xe2\x80\xaf", " "}, {"\xe2\x80\x9c", "\""},
    {"\xe2\x80\x9d", "\""}, {"\xe2\x80\x98", "'"}, {"\xe2\x80\x99", "'"}, {"\x1a", ""},
};

static const char *wide_encoding(const Buf *bytes) {
    if (bytes->length < 2)
        return NULL;
    if (text_after(bytes->data, "\xff\xfe") || (bytes->data[0] && !bytes->data[1]))
        return "UTF-16LE";
    return text_after(bytes->data, "\xfe\xff") || (!bytes->data[0] && bytes->data[1]) ? "UTF-16BE" : NULL;
}

static bool convert(const Buf *bytes, const char *encoding, Buf *out) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    size_t unread = bytes->length, room = bytes->length * 2;
    AUTO_FREE char *converted = xcalloc(room, 1);
    char *from = bytes->data, *to = converted;
    bool ok = iconv(converter, &from, &unread, &to, &room) != (size_t)-1;
    iconv_close(converter);
    buf_add(out, converted, (size_t)(to - converted));
    return ok;
}

bool typed_text_narrow(Buf *bytes, Error *error) {
    const char *encoding = wide_encoding(bytes);
    AUTO_BUF Buf wide = encoding ? *bytes : (Buf){0};
    if (encoding)
        *bytes = (Buf){0};
    if ((encoding && !convert(&wide, encoding, bytes)) || strlen(buf_text(bytes)) != bytes->length)
        return FAIL(error, ERROR_USAGE, "this is not a text file. Save it as UTF-8");
    return true;
}

bool typed_text_decode(const Buf *bytes, Buf *text, Error *error) {
    AUTO_BUF Buf source = {0};
    buf_add(&source, buf_text(bytes), bytes->length);
    if (!typed_text_narrow(&source, error))
        return false;
    for (const char *c = buf_text(&source); *c;) {
        size_t i = (unsigned char)*c >= ' ' && (unsigned char)*c < 0x80 ? COUNT(replacements) : 0;
        while (i < COUNT(replacements) && !text_after(c, replacements[i].from))
            i++;
        if (i == COUNT(replacements)) {
            buf_add(text, c++, 1);
            continue;
        }
        buf_add(text, replacements[i].to, strlen(replacements[i].to));
        c += strlen(replacements[i].from);
    }
    return true;
}

char *secret_read_line(const char *path, Error *error) {
    AUTO_BUF Buf bytes = {0};
    if (!file_read(path, 16 * KIB, &bytes, error))
        return NULL;
    if (!typed_text_narrow(&bytes, error)) {
        error_prefix(error, "%s", path);
        return NULL;
    }
    const char *marked = text_after(buf_text(&bytes), "\xef\xbb\xbf");
    const char *line = marked ? marked : buf_text(&bytes);
    size_t length = strcspn(line, "\r\n");
    if (text_in(line + length, (const char *const[]){"", "\n", "\r\n", NULL}))
        return xstrndup(line, length);
    error_set(error, ERROR_USAGE, "%s must hold one line, with no empty line before or after it", path);
    return NULL;
}

char *secret_read(const char *path, Error *error) {
    AUTO_FREE char *line = secret_read_line(path, error);
    if (!line || (*line && !strpbrk(line, " \t")))
        return TAKE(line);
    error_set(error, ERROR_USAGE, "%s must hold one value and nothing else, not even a space", path);
    return NULL;
}
