/* Terraform's numbers have any precision, and jansson's do not. Where every digit counts, they pass through
 * as tagged strings. */
#include "terraform/state_file.h"

#include "base/encoding.h"

/* Random, so that no string of the user's has it. */
static const char *number_tag(void) {
    static char tag[33];
    AUTO_FREE char *fresh = *tag ? NULL : random_hex(16);
    if (fresh)
        SET_TEXT(tag, "%s", fresh);
    return tag;
}

json_t *numbers_parse_exactly(const Buf *plain, const char *name, Error *error) {
    if (strstr(buf_text(plain), number_tag()))
        return FAIL_NULL(error, ERROR_FAILED, "cannot read the numbers of %s. Run this again", name);
    AUTO_BUF Buf text = {0};
    for (const char *c = buf_text(plain); *c && c < plain->data + plain->length;) {
        size_t length = strspn(c, "-0123456789") ? strspn(c, "-+.eE0123456789") : 0;
        if (length > 15 || (length && strspn(c, "0123456789") < length)) {
            buf_printf(&text, "\"%s%.*s\"", number_tag(), (int)length, c);
            c += length;
            continue;
        }
        if (*c == '"')
            for (length = 1; c[length] && c[length] != '"'; length++)
                length += c[length] == '\\' && c[length + 1];
        length += *c == '"' ? c[length] != '\0' : length == 0;
        buf_add(&text, c, length);
        c += length;
    }
    return json_parse(&text, name, error);
}

char *numbers_restore(const char *text) {
    Buf out = {0};
    for (const char *found; (found = strstr(text, number_tag()));) {
        const char *number = found + strlen(number_tag());
        buf_add(&out, text, (size_t)(found - 1 - text));
        buf_add(&out, number, strcspn(number, "\""));
        text = number + strcspn(number, "\"") + 1;
    }
    buf_add(&out, text, strlen(text));
    return buf_take(&out);
}
