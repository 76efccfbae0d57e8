/* No command of the engine lists them, and it applies them only to what its state holds. A block that is
 * missed here leaves an import to a person, and a preview checks each one that is found. */

#include "terraform/address.h"

#include <regex.h>

#define CHAIN_LIMIT 32

static char *argument(const char *body, const char *name) {
    AUTO_FREE char *pattern =
        xasprintf("^[ \t]*%s[ \t]*=[ \t]*(([][[:alnum:]_.-]|\"[^\"]*\")+)[ \t\r]*(#|//|$)", name);
    regex_t line;
    regmatch_t found[2];
    if (regcomp(&line, pattern, REG_EXTENDED | REG_NEWLINE) != 0)
        abort();
    bool matches = regexec(&line, body, COUNT(found), found, 0) == 0;
    regfree(&line);
    return matches ? xstrndup(body + found[1].rm_so, (size_t)(found[1].rm_eo - found[1].rm_so)) : NULL;
}

void moves_read(const char *text, json_t *moves) {
    bool commented = false;
    for (const char *line = text_or(text_after(text, "\xef\xbb\xbf"), text); line;
         line = text_after(strchr(line, '\n'), "\n")) {
        line += strspn(line, " \t");
        commented = (commented || text_after(line, "/*")) && !memmem(line, strcspn(line, "\n"), "*/", 2);
        const char *rest = commented ? NULL : text_after(line, "moved");
        const char *open = rest ? text_after(rest + strspn(rest, " \t"), "{") : NULL;
        AUTO_FREE char *body = open ? xstrndup(open, strcspn(open, "}")) : NULL;
        AUTO_FREE char *from = body ? argument(body, "from") : NULL, *to = body ? argument(body, "to") : NULL;
        if (from && to)
            json_put_text(moves, from, to);
    }
}

/* A block names an instance, a whole resource or a module. */
static char *move_once(const json_t *moves, const char *address) {
    const char *from = NULL;
    json_t *to = NULL;
    json_object_foreach ((json_t *)moves, from, to) {
        const char *rest = text_after(address, from), *target = json_string_value(to);
        bool keyed = text_ends(from, "]") || text_ends(target, "]");
        if (rest && (!*rest || *rest == '.' || (*rest == '[' && !keyed)))
            return xasprintf("%s%s", target, rest);
    }
    return NULL;
}

char *moves_follow(const json_t *moves, const char *address) {
    AUTO_FREE char *now = xstrdup(address);
    AUTO(address_clear) Address parsed = {0};
    char *next = NULL;
    for (int step = 0; step < CHAIN_LIMIT && (next = move_once(moves, now)); step++) {
        free(now);
        now = next;
    }
    return address_parse(now, &parsed) ? TAKE(now) : xstrdup(address);
}
