#include "tests/unit/unit.h"

#include "rollout/report.h"

#define START (20000 * DAY)

static const Config config = {.fleet.operation_timeout = HOUR};
static Record record;
static json_t *report;

static int set_up(void **state) {
    record_clear(&record);
    record.request.at = START;
    return 0;
}

/* Of a fleet whose only instance, "0", is up to date. */
static const char *status(const char *field) {
    Instance instance = {.id = "0", .latest = true, .running = true, .provisioning = PROVISIONING_DONE};
    Census census = {.view = {.instances = &instance, .count = 1, .capacity = 1, .manual = true},
                     .presences = &(Presence){.present = true, .listening = 1}};
    json_decref(report);
    report = report_status(&(Identity){.fleet = "runners"}, &config, &record, &census, START + MINUTE);
    return json_text(report, field);
}

static Turn *fail_a_successor(void) {
    Turn *turn = record_add_turn(&record, "1");
    record_set_phase(&record, turn, PHASE_VERIFYING, START, &config.fleet);
    turn->awaits_successor = true;
    Note failure = note_make(START + SECOND, "instance 1", "unhealthy");
    record_halt_turn(&record, turn, &failure, false);
    return turn;
}

static void no_new_disk_is_advised_for_an_instance_that_is_gone(void **state) {
    Turn *turn = fail_a_successor();
    assert_contains(status("remedy"), "once instance 1 has a healthy successor");
    record_free_turn(&record, turn, START + 2 * SECOND);
    assert_string_equal(status("state"), "halted");
    assert_non_null(text_after(status("remedy"), "instance 1 is gone"));
}

static void a_retry_is_not_called_halted_while_its_successor_is_awaited(void **state) {
    record_set_phase(&record, fail_a_successor(), PHASE_REIMAGING, START + 2 * SECOND, &config.fleet);
    assert_string_equal(status("state"), "rolling");
    assert_string_equal(status("summary"), "instance 1 has no successor yet");
}

static void a_successor_that_is_deleted_is_not_said_to_await_another(void **state) {
    record_lift_halt(&record, fail_a_successor());
    assert_string_equal(status("summary"), "instance 1 was deleted during its turn");
}

static void spares_are_said_to_leave_in_turn(void **state) {
    record.spare = (Spare){.phase = SPARE_LEAVING, .instance = "0", .more = 1};
    assert_string_equal(status("summary"), "the spares leave in turn, and instance 0 is next");
}

static void a_free_turn_dates_from_the_end_of_the_last(void **state) {
    record.free_since = START + 5 * SECOND;
    assert_string_equal(status("since"), time_text(record.free_since).text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_new_disk_is_advised_for_an_instance_that_is_gone, set_up),
        cmocka_unit_test_setup(a_retry_is_not_called_halted_while_its_successor_is_awaited, set_up),
        cmocka_unit_test_setup(a_successor_that_is_deleted_is_not_said_to_await_another, set_up),
        cmocka_unit_test_setup(spares_are_said_to_leave_in_turn, set_up),
        cmocka_unit_test_setup(a_free_turn_dates_from_the_end_of_the_last, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
