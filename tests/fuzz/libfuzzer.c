/* libFuzzer's entry points. LAUNCHPAD_FUZZ_TARGET names the target. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const Target *chosen = targets;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    while (chosen->name && !text_equal(chosen->name, getenv("LAUNCHPAD_FUZZ_TARGET")))
        chosen++;
    REQUIRE(chosen->name);
    fuzz_setup();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_BUF Buf input = {xcalloc(size + 1, 1), size, size + 1}; /* no slack to hide a read past the end */
    memcpy(input.data, data, size);
    chosen->run(&input);
    return 0;
}

static size_t below(unsigned *seed, size_t limit) {
    return (size_t)rand_r(seed) % limit;
}

static json_t *other_value(const json_t *value, unsigned *seed) {
    static const char *const odd[] = {
        "null",
        "true",
        "false",
        "0",
        "-1",
        "1",
        "2",
        "4294967296",
        "9223372036854775807",
        "-9223372036854775808",
        "1e300",
        "\"\"",
        "\"a\\u0000b\"",
        "\"##[a]\\n::b\"",
        "[]",
        "{}",
        "[{}]",
        "[null]",
        "\"0000-01-01T00:00:00.5Z\"",
        "\"9999-12-31T23:59:59-12:00\"",
        "\"2026-01-01T00:00:00Z\"",
    };
    char text[2048];
    if (!json_is_string(value) || below(seed, 3) == 0)
        return json_loads(odd[below(seed, COUNT(odd))], JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    SET_TEXT(text, "%s", json_string_value(value));
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof(text)));
}

/* Drops, doubles or replaces one value somewhere below `parent`. */
static void change(json_t *parent, unsigned *seed) {
    size_t count = json_object_size(parent) + json_array_size(parent);
    if (!count)
        return;
    size_t index = below(seed, count), how = below(seed, 6);
    void *place = json_object_iter(parent);
    for (size_t i = 0; place && i < index; i++)
        place = json_object_iter_next(parent, place);
    json_t *value = place ? json_object_iter_value(place) : json_array_get(parent, index);
    if (json_object_size(value) + json_array_size(value) > 0 && below(seed, 6) > 0)
        change(value, seed);
    else if (place && how == 0)
        json_object_del(parent, json_object_iter_key(place));
    else if (place)
        json_object_iter_set_new(parent, place, other_value(value, seed));
    else if (how == 0)
        json_array_remove(parent, index);
    else if (how < 3)
        json_array_append_new(parent, json_deep_copy(value));
    else
        json_array_set_new(parent, index, other_value(value, seed));
}

/* Most changes of bytes only break the JSON, which tests jansson and not us. So edit a line as JSON too. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    size_t start = below(&seed, size + 1), end = start;
    while (start > 0 && data[start - 1] != '\n')
        start--;
    while (end < size && data[end] != '\n')
        end++;
    AUTO_JSON json_t *line = json_loadb((char *)data + start, end - start, JSON_ALLOW_NUL, NULL);
    if (!line || below(&seed, 4) == 0)
        return LLVMFuzzerMutate(data, size, room);
    change(line, &seed);
    AUTO_FREE char *text = json_dumps(line, JSON_COMPACT);
    size_t length = text ? strlen(text) : room + 1;
    if (!text || start + length + size - end > room)
        return LLVMFuzzerMutate(data, size, room);
    memmove(data + start + length, data + end, size - end);
    memcpy(data + start, text, length);
    return start + length + size - end;
}
