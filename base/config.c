/* Reads the INI text. inih splits the lines; sections, quotes and comments after a value are read here,
 * because inih cuts long section names and sees comments inside quotes. */
#include "base/config.h"

#include "base/config_keys.h"
#include "base/file.h"
#include "base/period.h"

#include <ini.h>

#define FILE_LIMIT (256 * KIB)
#define LINE_LIMIT 4096
#define SECTION_LIMIT 64
#define NO_BREAK_SPACE "\xc2\xa0"

typedef struct {
    Config *config;
    const char *rest;
    int line;
    const char *section;
    void *item; /* of a named section, else NULL */
    int section_line;
    int set_on[CONFIG_KEY_LIMIT]; /* the line that set each key */
    bool failed;
    Error *error;
} Reader;

static void *section_base(const Reader *reader) {
    return reader->item ? reader->item : reader->config;
}

/* Applies the defaults of the named section that just ended, and checks that it is whole. */
static bool end_item(Reader *reader) {
    for (size_t i = 0; reader->item && i < config_key_count; i++) {
        const ConfigKey *key = &config_keys[i];
        if (!text_equal(key->section, reader->section))
            continue;
        bool unset = !*(char **)((char *)reader->item + key->offset);
        bool applies = config_key_applies(key, reader->item);
        if (!unset && !applies) {
            reader->line = reader->set_on[i];
            return FAIL(reader->error, ERROR_USAGE, "'%s' needs 'backend = %s' in this section", key->name,
                        key->backend);
        }
        if (unset && applies && key->required) {
            reader->line = reader->section_line;
            return FAIL(reader->error, ERROR_USAGE, "this [%s] section needs a '%s'", reader->section,
                        key->name);
        }
        if (unset && key->fallback && !config_key_set(key, reader->item, key->fallback, reader->error))
            return false;
        reader->set_on[i] = 0;
    }
    const PeriodConfig *period = TAKE(reader->item);
    if (!period || text_equal(reader->section, "state") || period_parse(period, &(Period){0}, reader->error))
        return true;
    reader->line = reader->section_line;
    return false;
}

/* A no-break space, as pasted from a page, is white space too. */
static char *trim(char *text) {
    for (char *space; text_after(space = text_trim(text), NO_BREAK_SPACE) ||
                      (text_ends(text, NO_BREAK_SPACE) && (space = text + strlen(text) - 2));)
        space[0] = space[1] = ' ';
    return text;
}

/* Strips quotes and a trailing comment, in place. What stands between the quotes is never changed. */
static bool unquote(char *value, bool shell, Error *error) {
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    for (size_t i = 0; i < COUNT(quotes); i++) {
        const char *inside = text_after(value, quotes[i][0]),
                   *end = inside ? strstr(inside, quotes[i][1]) : NULL;
        if (inside && !end)
            return FAIL(error, ERROR_USAGE, "the closing quote is missing");
        const char *rest = text_after(end, quotes[i][1]);
        if (inside && strchr("#;", rest[strspn(rest, " \t")])) {
            memmove(value, inside, (size_t)(end - inside));
            value[end - inside] = '\0';
            return true;
        }
    }
    /* A command may quote its own arguments, and a # inside them starts no comment. */
    char quote = 0;
    for (char *c = value; *c; c++) {
        if (quote && *c == quote)
            quote = 0;
        else if (!quote && (*c == '"' || *c == '\'') && strchr(c + 1, *c))
            quote = *c;
        else if (!quote && strchr("#;", *c) && (c == value || strchr(" \t", c[-1]))) {
            if (shell && *c == ';' && c != value)
                return FAIL(error, ERROR_USAGE,
                            "' ;' could start a comment or join two commands. Quote the value, or start the "
                            "comment with #");
            *c = '\0';
            break;
        }
    }
    trim(value);
    return true;
}

static bool begin_item(Reader *reader, const NamedSection *named, char *name) {
    Config *config = reader->config;
    if (!unquote(name, false, reader->error))
        return false;
    if (!text_is_word(name, "-_."))
        return FAIL(reader->error, ERROR_USAGE,
                    "name this section with letters, digits, '-', '_' and '.', as in [%s prod]", named->kind);
    for (size_t i = 0; i < named_count(named, config); i++)
        if (text_equal(*(char **)named_item(named, config, i), name))
            return FAIL(reader->error, ERROR_USAGE, "[%s %s] appears twice. Rename one", named->kind, name);
    if (named_count(named, config) == SECTION_LIMIT)
        return FAIL(reader->error, ERROR_USAGE, "more than %d [%s] sections", SECTION_LIMIT, named->kind);
    reader->item = named_add(named, config, name);
    return true;
}

static bool begin_section(Reader *reader, const char *line) {
    const char *close = strchr(line, ']');
    if (!close || !strchr("#;", close[1 + strspn(close + 1, " \t")]))
        return FAIL(reader->error, ERROR_USAGE, "a section's name must be alone on its line, as in [fleet]");
    if (!end_item(reader))
        return false;
    AUTO_FREE char *title = text_lower(text_trim(xstrndup(line + 1, (size_t)(close - line) - 1)));
    AUTO_FREE char *label = text_trim(xstrdup(title + strcspn(title, " \t")));
    title[strcspn(title, " \t")] = '\0';
    const char *nearest = config_keys[0].section;
    for (size_t i = 1; i < config_key_count; i++)
        if (text_distance(title, config_keys[i].section) < text_distance(title, nearest))
            nearest = config_keys[i].section;
    const NamedSection *named = named_section(nearest);
    if (!text_equal(title, nearest) || (*label && !named))
        return FAIL(reader->error, ERROR_USAGE, "unknown section %.*s. Did you mean [%s%s]?",
                    (int)(close - line) + 1, line, nearest, named ? " NAME" : "");
    reader->config->capacity.on |= text_equal(nearest, "capacity");
    reader->section = nearest;
    reader->section_line = reader->line;
    return !named || begin_item(reader, named, label);
}

static const ConfigKey *nearest_key(const char *section, const char *name) {
    const ConfigKey *nearest = config_keys;
    size_t best = SIZE_MAX;
    for (const ConfigKey *key = config_keys; key < config_keys + config_key_count; key++) {
        size_t distance = text_distance(name, key->name);
        /* "timeout" for "drain_timeout" is a near miss, however many letters it lacks. */
        if (distance > 2 && strlen(name) > 3 && strstr(key->name, name))
            distance = 2;
        size_t score = distance * 2 + !text_equal(key->section, section);
        if (score < best) {
            best = score;
            nearest = key;
        }
    }
    return nearest;
}

/* In a list or a name it would pass unseen, and match nothing. */
static bool check_plain(const char *value, Error *error) {
    static const char *const pasted[] = {NO_BREAK_SPACE, "\u202f", "\u200b", "\ufeff", "“", "”", "‘", "’"};
    for (size_t i = 0; i < COUNT(pasted); i++)
        if (strstr(value, pasted[i]))
            return FAIL(error, ERROR_USAGE,
                        "the value holds a typographic quote or an invisible space. Type it again");
    return true;
}

static bool set_key(Reader *reader, const char *typed_name, const char *typed_value) {
    AUTO_FREE char *name = text_lower(trim(xstrdup(typed_name)));
    const ConfigKey *key = nearest_key(reader->section, name);
    Error *error = reader->error;
    if (!text_equal(key->name, name))
        return FAIL(error, ERROR_USAGE, "unknown key '%.60s'. Did you mean '%s' in [%s]?", typed_name,
                    key->name, key->section);
    if (!text_equal(key->section, reader->section))
        return FAIL(error, ERROR_USAGE, "'%s' belongs under a [%s%s] line", name, key->section,
                    named_section(key->section) ? " NAME" : "");
    int *set_on = &reader->set_on[key - config_keys];
    if (*set_on)
        return FAIL(error, ERROR_USAGE, "'%s' is already set on line %d. Keep one of the two", name, *set_on);
    *set_on = reader->line;
    AUTO_FREE char *value = trim(xstrdup(typed_value));
    /* An empty value, as a template leaves it, keeps the default. */
    bool shell = text_ends(key->name, "command");
    if (unquote(value, shell, error) && (shell || check_plain(value, error)) &&
        (!*value || config_key_set(key, section_base(reader), value, error)))
        return true;
    return FAIL_WITHIN(error, "%s", name);
}

static int on_pair(void *context, const char *section, const char *name, const char *value) {
    Reader *reader = context;
    reader->failed = !set_key(reader, name, value);
    return 1;
}

static char *next_line(char *out, int size, void *context) {
    Reader *reader = context;
    if (reader->failed || !*reader->rest)
        return NULL;
    size_t length = strcspn(reader->rest, "\r\n");
    AUTO_FREE char *line = trim(xstrndup(reader->rest, length));
    reader->rest += length + (text_after(reader->rest + length, "\r\n") ? 2 : reader->rest[length] != '\0');
    reader->line++;
    bool pair = !strchr("#;[", *line);
    if (*line == '[')
        reader->failed = !begin_section(reader, line);
    else if (pair && strlen(line) > LINE_LIMIT)
        reader->failed = !FAIL(reader->error, ERROR_USAGE, "the line is longer than %d bytes", LINE_LIMIT);
    else if (pair && (!strpbrk(line, "=:") || text_after(strpbrk(line, "=:"), "://")))
        reader->failed =
            !FAIL(reader->error, ERROR_USAGE, "expected 'key = value', a [section] or a # comment");
    text_set(out, (size_t)size, "%s\n", pair ? line : "");
    return reader->failed ? NULL : out;
}

static bool add_text(Config *config, const Buf *bytes, const char *name, Error *error) {
    AUTO_BUF Buf text = {0};
    buf_add(&text, buf_text(bytes), bytes->length);
    if (!file_check_text(&text, name, error))
        return false;
    Reader reader = {.config = config, .rest = buf_text(&text), .error = error};
    ini_max_line = LINE_LIMIT + 8;
    ini_initial_alloc = ini_max_line;
    ini_allow_inline_comments = false;
    ini_allow_multiline = false;
    int bad_line = ini_parse_stream(next_line, &reader, on_pair, &reader);
    if (bad_line != 0)
        return FAIL(error, ERROR_USAGE, "%s:%d: expected 'key = value'", name, bad_line);
    if (reader.failed || !end_item(&reader))
        return FAIL_WITHIN(error, "%s:%d", name, reader.line);
    return true;
}

bool config_parse(Config *config, const Buf *bytes, const char *name, Error *error) {
    config_defaults(config);
    return add_text(config, bytes, name, error) &&
           (config_check_whole(config, error) || FAIL_WITHIN(error, "%s", name));
}

static bool add_file(Config *config, const char *path, Error *error) {
    AUTO_BUF Buf bytes = {0};
    if (file_read(path, FILE_LIMIT, &bytes, error))
        return add_text(config, &bytes, path, error);
    const char *hint = error->kind == ERROR_NOT_FOUND ? ". Create it, with a 'store' under [fleet]" : "";
    return FAIL(error, ERROR_USAGE, "%s%s", error->text, hint);
}

bool config_load(Config *config, const char *path, Error *error) {
    config_defaults(config);
    AUTO_FREE char *folder = xasprintf("%s.d", path);
    AUTO_LIST List names = {0};
    if (!add_file(config, path, error))
        return false;
    if (!folder_list(folder, &names, error))
        return FAIL(error, ERROR_USAGE, "%s", error->text);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *part = xasprintf("%s/%s", folder, names.items[i]);
        if (text_ends(part, ".conf") && !add_file(config, part, error))
            return false;
    }
    return config_check_whole(config, error) || FAIL_WITHIN(error, "%s", path);
}
