#include "tests/unit/unit.h"

#include "rollout/batch.h"
#include "rollout/progress.h"

/* Every field of format 1. Later versions must go on reading this very text. */
static const char format_1[] =
    "{\"format\":1,\"fleet\":\"f\",\"novel\":[1],"
    "\"request\":{\"at\":\"2026-01-01T00:00:00.000Z\",\"by\":\"a\",\"reason\":\"b\",\"novel\":2},"
    "\"pause\":{\"at\":\"2026-01-01T00:00:01.000Z\",\"by\":\"c\",\"reason\":\"d\"},"
    "\"applying\":{\"at\":\"2026-01-01T00:00:02.000Z\",\"by\":\"e\",\"reason\":\"f\"},"
    "\"hold\":{\"at\":\"2026-01-01T00:00:03.000Z\",\"by\":\"g\",\"reason\":\"h\"},"
    "\"halt\":{\"at\":\"2026-01-01T00:00:04.000Z\",\"by\":\"i\",\"reason\":\"j\",\"instance\":\"3\","
    "\"model\":\"m\",\"overdue\":true},"
    "\"turn\":{\"instance\":\"3\",\"phase\":\"reimaging\",\"since\":\"2026-01-01T00:00:05.000Z\","
    "\"deadline\":\"2026-01-01T00:40:05.000Z\",\"install_id\":\"old\",\"model\":\"m\",\"attempts\":1,"
    "\"runners\":5,\"fleet_size\":3,\"insist\":true, \"forced\": false,\"novel\":3},"
    "\"last_request\":\"2026-01-01T00:00:06.000Z\",\"free_since\":\"2026-01-01T00:00:07.000Z\","
    "\"fleet_state\":\"azurerm:a/c/k\",\"reimages\":{\"3\":[\"2026-01-01T00:00:08.000Z\"]},"
    "\"history\":[{\"at\":\"2026-01-01T00:00:09.000Z\",\"event\":\"requested\",\"instance\":null,\"detail\":"
    "\"k\"}]}";

static void format_1_opens_whole_and_keeps_unknown_fields(void **state) {
    AUTO(record_clear) Record record = {0};
    Error error;
    assert_true(record_parse(BUF(format_1), &record, &error));
    assert_int_equal(record.turns->phase, PHASE_REIMAGING);
    assert_int_equal(record.turns->deadline - record.turns->since, 40 * MINUTE);
    assert_int_equal(record_marks_since(&record, "reimages", "3", 0), 1);
    record_encode(&record);
    AUTO_JSON json_t *original = json_parse(BUF(format_1), "", &error);
    assert_true(json_equal(original, record.document));
}

static void a_queue_and_an_owed_reimage_survive_a_write(void **state) {
    AUTO(record_clear) Record record = {0};
    AUTO(record_clear) Record again = {0};
    Error error;
    assert_true(record_parse(BUF(format_1), &record, &error));
    record.queue = (Queue){100, 40, "7", record.request.at};
    record_owe_reimage(&record, "7", true);
    record_owe_reimage(&record, "8", true);
    record_owe_reimage(&record, "8", false);
    record_encode(&record);
    AUTO_FREE char *text = json_line(record.document);
    assert_true(record_parse(BUF(text), &again, &error));
    assert_true(again.queue.size == 100 && again.queue.left == 40 && again.queue.at == record.request.at);
    assert_string_equal(again.queue.next, "7");
    assert_true(record_owes_reimage(&again, "7") && !record_owes_reimage(&again, "8"));
}

static void a_part_that_cannot_be_read_is_not_taken_for_absent(void **state) {
    static const char *const damaged[] = {
        "{\"format\":1,\"pause\":true}",
        "{\"format\":1,\"halt\":{\"at\":\"yesterday\"}}",
        "{\"format\":1,\"turn\":{\"instance\":\"0\",\"phase\":\"draining\"}}",
        "{\"format\":1,\"more_turns\":[{\"instance\":\"0\"}]}",
        "{\"turn\":null}",
        "",
    };
    for (size_t i = 0; i < COUNT(damaged); i++) {
        AUTO(record_clear) Record record = {0};
        Error error;
        assert_false(record_parse(BUF(damaged[i]), &record, &error));
    }
}

static void history_and_marks_stay_bounded(void **state) {
    AUTO(record_clear) Record record = {0};
    Error error;
    assert_true(record_parse(BUF(format_1), &record, &error));
    Millis later = record.request.at + 2 * DAY;
    for (int i = 0; i < 500; i++)
        record_log(&record, later, "event", NULL, NULL);
    record_mark(&record, "reimages", "4", later);
    assert_int_equal(json_array_size(json_at(record.document, "history")), 200);
    assert_null(json_at(record.document, "reimages.3"));
    assert_int_equal(record_last_mark(&record, "reimages", "4"), later);
}

static void reopen(Record *record) {
    record_encode(record);
    AUTO_FREE char *text = json_line(record->document);
    record_clear(record);
    assert_true(record_parse(BUF(text), record, &(Error){0}));
}

static Turn *add_turn(Record *record, const char *instance, Phase phase) {
    Turn *turn = record_add_turn(record, instance);
    record_set_phase(record, turn, phase, record->request.at, &(FleetConfig){.health_timeout = MINUTE});
    return turn;
}

static void the_first_turn_stands_where_the_last_release_reads_it(void **state) {
    AUTO(record_clear) Record record = {0};
    assert_true(record_parse(BUF(format_1), &record, &(Error){0}));
    add_turn(&record, "7", PHASE_DRAINING);
    Turn *last = add_turn(&record, "8", PHASE_VERIFYING);
    record_expect_successor(&record, last, &(FleetView){.instances = &(Instance){.id = "old"}, .count = 1});
    reopen(&record);
    assert_int_equal(record.turn_count, 3);
    assert_null(json_at(record.document, "turn.elders"));

    json_object_del(record.document, "turn"); /* as that release gives a turn back */
    AUTO_FREE char *text = json_line(record.document);
    record_clear(&record);
    assert_true(record_parse(BUF(text), &record, &(Error){0}));
    reopen(&record);
    assert_string_equal(json_text(record.document, "turn.instance"), "7");
    record_free_turn(&record, record.turns, record.request.at);
    reopen(&record);
    assert_string_equal(json_text(record.document, "turn.instance"), "8");
    assert_true(json_lists(json_at(record.document, "turn.elders"), "old"));
    assert_true(!json_at(record.document, "more_turns") && !json_at(record.document, "elders"));
}

static void a_halt_lasts_until_every_failed_turn_has_passed(void **state) {
    AUTO(record_clear) Record record = {0};
    assert_true(record_parse(BUF(format_1), &record, &(Error){0}));
    record.halt = (Halt){0};
    add_turn(&record, "7", PHASE_VERIFYING);
    add_turn(&record, "8", PHASE_VERIFYING);
    Note note = note_make(record.request.at + MINUTE, "test", "it failed");
    record_halt_turn(&record, record_find_turn(&record, "7"), &note, false);
    assert_false(record_turn_has_halted(&record, record_turn_of(&record, "8")));
    record_halt_turn(&record, record_find_turn(&record, "8"), &note, false);
    reopen(&record);
    record_lift_halt(&record, record.turns);
    assert_string_equal(record.halt.instance, "7");
    record_lift_halt(&record, record_find_turn(&record, "7"));
    assert_string_equal(record.halt.instance, "8");
    record_lift_halt(&record, record_find_turn(&record, "8"));
    assert_false(record.halt.note.at);

    record_halt_turn(&record, record_find_turn(&record, "7"), &note, false);
    record_halt_and_free_turn(&record, record_find_turn(&record, "8"), &note);
    record_lift_halt(&record, record_find_turn(&record, "7"));
    assert_string_equal(record.halt.instance, "8");
}

static void a_batch_grows_with_its_proofs_and_the_end_follows_it(void **state) {
    Record record = {.turn_length = MINUTE, .last_request = 1, .batch.request = 1};
    size_t widths[] = {1, 11, 20, 20};
    for (size_t i = 0; i < COUNT(widths); i++, record.batch.proved++)
        assert_int_equal(batch_width(&record, 20), widths[i]);
    assert_int_equal(progress_end(&record, 20, 41, DAY), DAY + 3 * MINUTE);
    record.last_request++;
    assert_int_equal(batch_width(&record, 20), 1);
    assert_int_equal(progress_end(&record, 20, 100, DAY), DAY + 7 * MINUTE); /* 1, 11 and five times 20 */
    assert_int_equal(progress_end(&record, 1, 100, DAY), DAY + 100 * MINUTE);
    record.turn_length = 0;
    assert_int_equal(progress_end(&record, 1, 100, DAY), 0);
}

static void the_end_is_a_whole_turn_away_until_the_drain_is_over(void **state) {
    FleetConfig config = {0};
    AUTO(record_clear) Record record = {.turn_length = MINUTE};
    Turn *turn = record_add_turn(&record, "0");
    record_set_phase(&record, turn, PHASE_DRAINING, DAY, &config);
    assert_int_equal(progress_end(&record, 1, 1, DAY + HOUR), DAY + HOUR + MINUTE);
    record_set_phase(&record, turn, PHASE_UPGRADING, DAY + HOUR, &config);
    record_set_phase(&record, turn, PHASE_REIMAGING, DAY + HOUR + SECOND, &config);
    assert_int_equal(progress_end(&record, 1, 1, DAY + HOUR + 2 * SECOND), DAY + HOUR + MINUTE);
}

static void no_zone_loses_more_than_its_share_of_a_batch(void **state) {
    Instance instances[12] = {0};
    Presence presences[COUNT(instances)] = {0};
    Census census = {{COUNT(instances), .instances = instances, .count = COUNT(instances)}, presences};
    for (size_t i = 0; i < COUNT(instances); i++) {
        SET_TEXT(instances[i].zone, "%d", i < 2 ? 1 : 2);
        presences[i] = (Presence){.present = true, .max_unavailable = "50%"};
    }
    AUTO(record_clear) Record record = {0};
    size_t taken[2] = {0};
    for (size_t i = 0; i < COUNT(instances); i++) {
        if (batch_domain_is_full(&record, &census, &instances[i]))
            continue;
        Turn *turn = record_add_turn(&record, "any");
        SET_TEXT(turn->zone, "%s", instances[i].zone);
        taken[i >= 2]++;
    }
    assert_true(taken[0] == 1 && taken[1] == 5);
    *presences[3].max_unavailable = '\0';
    assert_int_equal(batch_limit(&record, &census), 1);
}

static void a_batch_does_not_push_a_halt_out_of_the_history(void **state) {
    AUTO(record_clear) Record record = {.document = json_object()};
    record_log(&record, DAY, "halted", "3", NULL);
    for (int i = 0; i < 500; i++)
        record_log(&record, DAY + SECOND, "yielded", NULL, NULL);
    assert_int_equal(record_last_event(&record, "halted"), DAY);
}

typedef struct {
    Store store;
    int conflicts, writes;
    Millis ahead;
} Contested;

static bool contested_get(Store *store, const char *key, Stored *stored, Error *error) {
    buf_printf(&stored->body, "{\"format\":1}");
    SET_TEXT(stored->version, "v%d", ((Contested *)store)->conflicts);
    stored->server_time = wall_now() + ((Contested *)store)->ahead;
    return true;
}

static bool contested_put(Store *store, const char *key, const char *body, const char *version,
                          Error *error) {
    Contested *self = (Contested *)store;
    if (self->conflicts-- > 0)
        return FAIL(error, ERROR_CONFLICT, "someone else wrote");
    assert_string_equal(version, "v0");
    self->writes++;
    return true;
}

static bool request(Record *record, Millis now, const void *context, Error *error) {
    record_request(record, now, "test", "test");
    return true;
}

static void an_update_starts_over_after_a_conflict_and_goes_by_the_stores_clock(void **state) {
    Contested store = {.store = {contested_get, contested_put}, .conflicts = 3, .ahead = 10 * MINUTE};
    FleetServices services = {.clock = clock_system(), .store = &store.store};
    Error error;
    assert_true(record_update(&services, request, NULL, &error));
    assert_int_equal(store.writes, 1);
    assert_in_range(services.skew, 9 * MINUTE, 10 * MINUTE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(format_1_opens_whole_and_keeps_unknown_fields),
        cmocka_unit_test(a_queue_and_an_owed_reimage_survive_a_write),
        cmocka_unit_test(a_part_that_cannot_be_read_is_not_taken_for_absent),
        cmocka_unit_test(history_and_marks_stay_bounded),
        cmocka_unit_test(the_first_turn_stands_where_the_last_release_reads_it),
        cmocka_unit_test(a_halt_lasts_until_every_failed_turn_has_passed),
        cmocka_unit_test(a_batch_grows_with_its_proofs_and_the_end_follows_it),
        cmocka_unit_test(the_end_is_a_whole_turn_away_until_the_drain_is_over),
        cmocka_unit_test(no_zone_loses_more_than_its_share_of_a_batch),
        cmocka_unit_test(a_batch_does_not_push_a_halt_out_of_the_history),
        cmocka_unit_test(an_update_starts_over_after_a_conflict_and_goes_by_the_stores_clock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
