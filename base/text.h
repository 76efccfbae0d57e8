/* Strings, growing buffers and string lists. The comparisons accept NULL, which equals nothing. */
#pragma once

#include "base/memory.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Writes into a char array, cutting what does not fit. */
#define SET_TEXT(array, ...) text_set((array), sizeof(array), __VA_ARGS__)
/* The same, in a function whose last named parameter is `format`. */
#define SET_FORMATTED(array, format)                                                                         \
    do {                                                                                                     \
        va_list args;                                                                                        \
        va_start(args, format);                                                                              \
        text_vset((array), sizeof(array), format, args);                                                     \
        va_end(args);                                                                                        \
    } while (0)
#define TEXT_IS_ONE_OF(text, ...) text_in(text, (const char *const[]){__VA_ARGS__, NULL})

char *xstrdup(const char *text);
char *xstrndup(const char *text, size_t length) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));
void text_set(char *out, size_t size, const char *format, ...) PRINTF(3, 4);
void text_vset(char *out, size_t size, const char *format, va_list args) PRINTF(3, 0);

bool text_empty(const char *text);
bool text_equal(const char *a, const char *b);
bool text_equal_nocase(const char *a, const char *b);
bool text_ends(const char *text, const char *suffix);
/* What follows the prefix, or NULL if the text does not start with it. */
const char *text_after(const char *text, const char *prefix);
/* Non-empty, and only ASCII letters, digits and the characters in `extra`. */
bool text_is_word(const char *text, const char *extra);
/* `choices` ends with NULL. */
bool text_in(const char *text, const char *const *choices);
/* As Go reads a boolean. */
bool text_is_true(const char *text);
bool text_to_number(const char *text, int64_t *number);
const char *text_or(const char *text, const char *fallback);
/* What follows the last slash, or all of it. */
const char *path_name(const char *path);
const char *plural(size_t count);

char *text_trim(char *text);
char *text_lower(char *text);
size_t text_distance(const char *a, const char *b);
/* The length of the UTF-8 character at `text`, or 0 if it is not valid. */
size_t utf8_length(const char *text);
/* Makes foreign text one line of valid UTF-8 that no terminal or CI runner reads as a command. */
char *text_defuse(char *text);

/* `data` is NULL or NUL-terminated. */
typedef struct {
    char *data;
    size_t length, capacity;
} Buf;

#define AUTO_BUF AUTO(buf_clear)

void buf_add(Buf *buf, const void *data, size_t length);
void buf_printf(Buf *buf, const char *format, ...) PRINTF(2, 3);
const char *buf_text(const Buf *buf) __attribute__((returns_nonnull));
char *buf_take(Buf *buf) __attribute__((returns_nonnull));
void buf_clear(Buf *buf);

/* Owns its strings. `items` is NULL or NULL-terminated, as execve wants it. */
typedef struct {
    char **items;
    size_t count;
} List;

#define AUTO_LIST AUTO(list_clear)

void list_add(List *list, const char *text);
void list_addf(List *list, const char *format, ...) PRINTF(2, 3);
void list_extend(List *list, char *const *items);
bool list_has(const List *list, const char *text);
void list_clear(List *list);
