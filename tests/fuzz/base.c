/* The configuration, and the small readers that everything else stands on. */
#include "tests/fuzz/fuzz.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/period.h"

void fuzz_config(const Buf *input) {
    AUTO(config_clear) Config config = {0};
    Error error;
    if (!config_parse(&config, input, "it", &error)) {
        REQUIRE(error.kind == ERROR_USAGE && text_after(error.text, "it:"));
        return;
    }
    AUTO_JSON json_t *settings = config_to_json(&config);
    REQUIRE(json_text(settings, "fleet.store") && config.fleet.poll_interval > 0);
    Millis opens = schedule_opens(&config, NOW);
    REQUIRE(!opens || (opens >= NOW && schedule_opens(&config, opens) == opens));
}

static void check_times(const char *text) {
    Millis duration = 0, again = 0, instant = time_parse(text);
    Error error;
    if (duration_parse(text, &duration, &error))
        REQUIRE(duration_parse(duration_text(duration).text, &again, &error) && again == duration);
    REQUIRE(!instant || time_parse(time_text(instant).text) == instant);
    REQUIRE(local_time_parse(text, &(LocalTime){0}, &error) || error.kind == ERROR_USAGE);
}

/* Durations, instants, encodings and shell words. */
void fuzz_text(const Buf *input) {
    const char *text = input->data;
    AUTO_BUF Buf decoded = {0};
    AUTO_BUF Buf typed = {0};
    AUTO_BUF Buf quoted = {0};
    AUTO_LIST List words = {0};
    Error error;
    check_times(text);
    AUTO_FREE char *defused = text_defuse(xstrdup(text));
    REQUIRE(is_defused(defused));
    AUTO_FREE char *encoded = base64_encode(text, input->length);
    REQUIRE(base64_decode(encoded, &decoded) && decoded.length == input->length &&
            memcmp(buf_text(&decoded), text, input->length) == 0);
    free(url_decode(text));
    AUTO_FREE char *escaped = url_encode(text, "");
    AUTO_FREE char *restored = url_decode(escaped);
    REQUIRE(text_equal(restored, text));
    words_quote(&quoted, text);
    REQUIRE(words_split("it", quoted.data, &words, &error) && words.count == 1 &&
            text_equal(*words.items, text));
    REQUIRE(words_split("it", text, &words, &error) || error.kind == ERROR_USAGE);
    buf_add(&typed, input->data, input->length);
    REQUIRE(!file_check_text(&typed, "it", &error) || strlen(buf_text(&typed)) == typed.length);
}

static void visit(void *context, const char *path, const char *text) {
    REQUIRE(*path == '/' && !text_ends(path, "/"));
    *(size_t *)context += strlen(text);
}

/* Nothing expands, but for a byte of Latin-1 to two of UTF-8. */
void fuzz_xml(const Buf *input) {
    size_t total = 0;
    Error error;
    REQUIRE(xml_walk(input, visit, &total, &error) || error.kind == ERROR_FAILED);
    REQUIRE(total <= 2 * input->length);
}
