/* The limits of docs/limits.md that need no supervisor. Where it is cheap, each is tried from both sides. */
#include "tests/unit/unit.h"

#include "base/encoding.h"
#include "base/message.h"
#include "providers/aws/aws.h"
#include "recovery/journal.h"
#include "recovery/rescue.h"
#include "rollout/record.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static void repeat(Buf *text, const char *piece, size_t times) {
    for (size_t length = strlen(piece); times > 0; times--)
        buf_add(text, piece, length);
}

/* A document of exactly `size` bytes. */
static Buf padded(size_t size) {
    static const char document[] = "{\"format\":1}";
    Buf text = {memset(xcalloc(size + 1, 1), ' ', size), size, size + 1};
    memcpy(text.data, document, sizeof(document) - 1);
    return text;
}

static void a_request_is_limited_in_size_and_in_values(void **state) {
    for (size_t over = 0; over < 2; over++) {
        AUTO_BUF Buf large = padded(4 * MIB + over);
        AUTO_BUF Buf many = {0};
        Error errors[2];
        buf_printf(&many, "{\"format\":1,\"text\":\"\\\"");
        repeat(&many, ",[{", 2000);
        buf_printf(&many, "\\\\\",\"list\":[0");
        repeat(&many, ",0", 996 + over);
        buf_printf(&many, "]}");
        AUTO_JSON json_t *first = message_parse(&large, &errors[0]);
        AUTO_JSON json_t *second = message_parse(&many, &errors[1]);
        assert_true(over ? !first && !second : first && second);
        if (over) {
            assert_contains(errors[0].text, "limit of 4 MiB");
            assert_contains(errors[1].text, "limit of 1000 JSON values");
        }
    }
}

static void ignore(void *context, const char *path, const char *text) {
}

static void nesting_is_limited(void **state) {
    for (size_t over = 0; over < 2; over++) {
        AUTO_BUF Buf json = {0};
        AUTO_BUF Buf xml = {0};
        Error errors[2];
        repeat(&json, "{\"a\":", 2047 + over);
        repeat(&json, "{}", 1);
        repeat(&json, "}", 2047 + over);
        repeat(&xml, "<a>", 31 + over);
        repeat(&xml, "<b/>", 2);
        repeat(&xml, "</a>", 31 + over);
        AUTO_JSON json_t *document = json_parse(&json, "it", &errors[0]);
        assert_int_equal(document == NULL, over);
        assert_int_equal(xml_walk(&xml, ignore, NULL, &errors[1]), !over);
        if (over) {
            assert_contains(errors[0].text, "limit of 2048");
            assert_contains(errors[1].text, "limit of 32");
        }
    }
}

static void the_record_is_limited_and_keeps_itself_small(void **state) {
    AUTO_BUF Buf text = padded(4 * MIB + 1);
    AUTO(record_clear) Record record = {0};
    Error error;
    assert_false(record_parse(&text, &record, &error));
    assert_contains(error.text, "limit of 4 MiB");
    text.length--;
    assert_true(record_parse(&text, &record, &error));
    for (int i = 0; i < 300; i++) {
        AUTO_FREE char *name = xasprintf("%d", i);
        record_alert(&record, DAY, ALERT_OTHER, name, "text");
        record_log(&record, DAY, "event", NULL, NULL);
    }
    assert_int_equal(json_array_size(json_at(record.document, "history")), 200);
    assert_int_equal(json_object_size(json_at(record.document, "alerts")), 100);
}

static void named_sections_are_limited(void **state) {
    AUTO_BUF Buf text = {0};
    Error error;
    buf_printf(&text, "[fleet]\nstore=https://a.blob.test/c\n");
    for (int count = 1; count <= 65; count++) {
        AUTO(config_clear) Config config = {0};
        buf_printf(&text, "[state s%d]\nurl=https://a.blob.test/s\n", count);
        if (count >= 64)
            assert_int_equal(config_parse(&config, &text, "it", &error), count == 64);
    }
    assert_contains(error.text, "more than 64 [state] sections");
}

static void an_overlong_line_of_output_is_passed_over(void **state) {
    for (size_t over = 0; over < 2; over++) {
        AUTO_BUF Buf text = {0};
        AUTO(output_clear) OutputReader reader = {0};
        buf_printf(&text, "%-*s\nt.next: Creating...\n", (int)(64 * KIB + over), "t.long: Creating...");
        output_feed(&reader, text.data, text.length);
        assert_int_equal(reader.events, 2 - over);
    }
}

static bool endless_get(Store *store, const char *key, Stored *stored, Error *error) {
    buf_printf(&stored->body, "{\"format\":1,\"run\":\"r\"}\n");
    SET_TEXT(stored->version, "1");
    return true;
}

static void a_journal_without_end_is_refused(void **state) {
    AUTO(journal_clear) Journal journal = {.segments = 99990};
    Error error;
    assert_false(
        journal_load(&(State){.ledger_store = &(Store){endless_get, .where = ""}}, "r", &journal, &error));
    assert_int_equal(journal.segments, 100000);
    assert_contains(error.text, "limit of 100000 segments");
}

static bool endless_send(Http *http, const HttpRequest *request, HttpReply *reply, Error *error) {
    reply->status = 200;
    buf_printf(&reply->body,
               "<ListBucketResult><NextContinuationToken>t</NextContinuationToken></ListBucketResult>");
    return true;
}

static void a_listing_without_end_is_refused(void **state) {
    List none = {0};
    Aws aws = {.environment = &none, .http = &(Http){endless_send}, .region = "r", .keys = {"id", "secret"}};
    Error error;
    assert_false(s3_list(&aws, "https://s3.test/b", ".tflock", &none, &error));
    assert_contains(error.text, "more than 1000 pages");
}

static void a_rescued_state_is_limited(void **state) {
    char path[] = "/tmp/launchpad-test-XXXXXX";
    AUTO_CLOSE int fd = mkostemp(path, O_CLOEXEC);
    AUTO_JSON json_t *rescue = json_pack("{ss}", "path", path);
    AUTO_BUF Buf body = {0};
    Error error = {0};
    bool refused = ftruncate(fd, (off_t)(1024 * MIB + 1)) == 0 && !rescue_read(rescue, &body, &error);
    unlink(path);
    assert_true(refused);
    assert_contains(error.text, "at most 1024 MiB");
}

typedef struct {
    int listener;
    const char *head, *piece;
} Flood;

static void *flood(void *context) {
    const Flood *what = context;
    AUTO_CLOSE int fd = accept(what->listener, NULL, NULL);
    AUTO_BUF Buf chunk = {0};
    repeat(&chunk, what->piece, 64 * KIB);
    socket_send(fd, what->head, MINUTE);
    for (size_t sent = 0; sent < 128 * MIB && !*socket_send(fd, chunk.data, MINUTE);)
        sent += chunk.length;
    return NULL;
}

static void a_reply_without_end_is_refused(void **state) {
    static const char *const cases[][3] = {{"HTTP/1.1 200 OK\r\n\r\n", "x", "limit of 64 MiB"},
                                           {"HTTP/1.1 200 OK\r\n", "A: b\r\n", "limit of 256 header lines"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof(address);
        assert_true(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0 &&
                    getsockname(listener, (struct sockaddr *)&address, &size) == 0);
        Flood what = {listener, cases[i][0], cases[i][1]};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, flood, &what), 0);
        AUTO_FREE char *url = xasprintf("http://127.0.0.1:%d/", ntohs(address.sin_port));
        AUTO(http_reply_clear) HttpReply reply = {0};
        NetworkConfig network = {0};
        Http *http = http_new(&network);
        Error error;
        bool replied = http->send(http, &(HttpRequest){"GET", url, .direct = true}, &reply, &error);
        http->destroy(http);
        pthread_join(thread, NULL);
        assert_false(replied);
        assert_int_equal(error.kind, ERROR_UNKNOWN);
        assert_contains(error.text, cases[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_limited_in_size_and_in_values),
        cmocka_unit_test(nesting_is_limited),
        cmocka_unit_test(the_record_is_limited_and_keeps_itself_small),
        cmocka_unit_test(named_sections_are_limited),
        cmocka_unit_test(an_overlong_line_of_output_is_passed_over),
        cmocka_unit_test(a_journal_without_end_is_refused),
        cmocka_unit_test(a_listing_without_end_is_refused),
        cmocka_unit_test(a_rescued_state_is_limited),
        cmocka_unit_test(a_reply_without_end_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
