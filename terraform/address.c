#include "terraform/address.h"

#include <ctype.h>

static size_t name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '-' ||
           utf8_length(text + length) > 1)
        length += utf8_length(text + length);
    return length;
}

static void add_code_point(Buf *out, uint32_t point) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    buf_add(out, &(unsigned char){(unsigned char)(leads[more] | point >> (6 * more))}, 1);
    while (more-- > 0)
        buf_add(out, &(unsigned char){(unsigned char)(0x80 | ((point >> (6 * more)) & 0x3f))}, 1);
}

static const char *read_escape(const char *text, Buf *out) {
    static const char letters[] = "nrt\"\\", meanings[] = "\n\r\t\"\\";
    const char *letter = *text ? strchr(letters, *text) : NULL;
    if (letter) {
        buf_add(out, meanings + (letter - letters), 1);
        return text + 1;
    }
    size_t digits = *text == 'u' ? 4 : 8;
    if ((*text != 'u' && *text != 'U') || strspn(text + 1, "0123456789abcdefABCDEF") < digits)
        return NULL;
    AUTO_FREE char *hex = xstrndup(text + 1, digits);
    add_code_point(out, (uint32_t)strtoul(hex, NULL, 16) & 0x1fffff);
    return text + 1 + digits;
}

static const char *read_quoted(const char *text, json_t **key) {
    AUTO_BUF Buf value = {0};
    while (text && *text != '"') {
        if ((unsigned char)*text < ' ' || text_after(text, "${") || text_after(text, "%{"))
            return NULL;
        if (*text == '\\') {
            text = read_escape(text + 1, &value);
            continue;
        }
        size_t doubled = text_after(text, "$${") || text_after(text, "%%{");
        buf_add(&value, text + doubled, 1 + doubled);
        text += 1 + 2 * doubled;
    }
    *key = json_stringn(buf_text(&value), value.length);
    return text && *key ? text + 1 : NULL;
}

static const char *read_index(const char *text, json_t **key) {
    if (*text != '[')
        return text;
    size_t digits = strspn(text + 1, "0123456789");
    if (digits > 0 && digits < 10) {
        *key = json_integer(strtol(text + 1, NULL, 10));
        return text_after(text + 1 + digits, "]");
    }
    return text[1] == '"' ? text_after(read_quoted(text + 2, key), "]") : NULL;
}

const char *address_read(const char *text, Address *address) {
    const char *rest = text;
    address_clear(address);
    for (const char *name; (name = text_after(rest, "module."));) {
        AUTO_JSON json_t *key = NULL;
        rest = name_length(name) ? text_after(read_index(name + name_length(name), &key), ".") : NULL;
    }
    const char *name = rest && name_length(rest) ? text_after(rest + name_length(rest), ".") : NULL;
    if (!name || !name_length(name))
        return NULL;
    address->module = xstrndup(text, rest > text ? (size_t)(rest - text) - 1 : 0);
    address->type = xstrndup(rest, name_length(rest));
    address->name = xstrndup(name, name_length(name));
    return read_index(name + name_length(name), &address->key);
}

bool address_parse(const char *text, Address *address) {
    return text && text_equal(address_read(text, address), "");
}

char *address_identity(const char *module, const char *type, const char *name, const json_t *key) {
    AUTO_FREE char *spelt =
        json_is_string(key) ? json_dumps(key, JSON_ENCODE_ANY) : xasprintf("%.0f", json_number_value(key));
    return xasprintf("%s %s.%s %s", text_or(module, ""), text_or(type, ""), text_or(name, ""),
                     key ? spelt : "");
}

char *address_resource(const char *module, const char *type, const char *name) {
    return xasprintf("%s%s%s.%s", text_or(module, ""), text_empty(module) ? "" : ".", text_or(type, ""),
                     text_or(name, ""));
}

void address_clear(Address *address) {
    free(address->module);
    free(address->type);
    free(address->name);
    json_decref(address->key);
    *address = (Address){0};
}

char *hcl_from_json(const json_t *value) {
    AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    Buf out = {0};
    for (const char *c = text_or(text, "null"); *c; c++) {
        if (*c == '\\' && (c[1] == 'b' || c[1] == 'f'))
            buf_printf(&out, "\\u000%c", *++c == 'b' ? '8' : 'c');
        else if (*c == '\\')
            buf_add(&out, c++, 2);
        else if ((*c == '$' || *c == '%') && c[1] == '{')
            buf_printf(&out, "%c%c", *c, *c);
        else
            buf_add(&out, c, 1);
    }
    return buf_take(&out);
}

char *import_block(const char *address, const char *id) {
    AUTO_JSON json_t *holder = json_object();
    json_put_text(holder, "id", id);
    AUTO_FREE char *quoted = hcl_from_json(json_at(holder, "id"));
    return xasprintf("import {\n  to = %s\n  id = %s\n}\n", address, quoted);
}
