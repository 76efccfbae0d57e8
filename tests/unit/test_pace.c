#include "tests/unit/unit.h"

#include "rollout/batch.h"
#include "rollout/coordinator.h"
#include "rollout/queue.h"

#define POLL (15 * SECOND)
#define START (20000 * DAY)

static Config config = {.fleet = {.poll_interval = POLL, .check_interval = 5 * MINUTE}};
static Coordinator coordinator;
static Record *const record = &coordinator.seen.record;

static Millis read_clock(Clock *clock) {
    return coordinator.seen.now;
}

/* Instance "0" of a thousand, which knows of that many turns. The first is its own. */
static void set_up(size_t turns) {
    static Clock clock = {read_clock};
    static FleetServices services = {&config, &clock};
    coordinator_clear(&coordinator);
    coordinator = (Coordinator){&services, .shares_listing = true, .row_since = START};
    coordinator.seen = (Observation){&config, "0", .now = START, .known = FACT_RECORD};
    record->queue = (Queue){1000, 800};
    record->batch = (Batch){200, .upgrade_length = MINUTE, .reimage_length = 70 * SECOND};
    for (size_t i = 0; i < turns; i++) {
        AUTO_FREE char *id = xasprintf("%zu", i);
        record_set_phase(record, record_add_turn(record, id), PHASE_UPGRADING, START, &config.fleet);
    }
}

static void assert_looks_at(const int *seconds) {
    for (; *seconds; seconds++) {
        coordinator.seen.now += pace_pause(&coordinator, PACE_CLOUD);
        assert_int_equal(coordinator.seen.now - START, *seconds * SECOND);
    }
}

static void a_holder_in_a_wide_batch_looks_when_the_first_instance_was_done(void **state) {
    set_up(200);
    assert_looks_at((int[]){60, 65, 75, 105, 145, 0});

    set_up(200);
    record_set_phase(record, record->turns, PHASE_REIMAGING, START, &config.fleet);
    coordinator.seen.now += 20 * SECOND;
    record_set_phase(record, record->turns, PHASE_VERIFYING, coordinator.seen.now, &config.fleet);
    assert_looks_at((int[]){70, 75, 0});
}

static void a_slow_or_unmeasured_first_instance_does_not_slow_the_rest(void **state) {
    set_up(200);
    record->batch.upgrade_length = HOUR;
    assert_looks_at((int[]){40, 80, 120, 0});

    set_up(200);
    record->batch.upgrade_length = 0;
    assert_looks_at((int[]){40, 80, 120, 0});

    set_up(20);
    assert_looks_at((int[]){5, 10, 15, 0});
}

static void only_an_instance_that_goes_alone_is_timed(void **state) {
    set_up(1);
    batch_time_request(record, record->turns, START + 42 * SECOND);
    assert_int_equal(record->batch.upgrade_length, 42 * SECOND);
    assert_int_equal(record->batch.reimage_length, 70 * SECOND);

    set_up(2);
    batch_time_request(record, record->turns, START + 42 * SECOND);
    assert_int_equal(record->batch.upgrade_length, MINUTE);
}

static int begin_turns(Batch *batch, bool replaces, Millis now) {
    int count = 0;
    for (; count < 1000 && batch_can_afford_turn(batch, replaces, now); count++)
        batch_charge_turn(batch, replaces, now);
    return count;
}

static void new_turns_come_out_of_a_budget_that_follows_their_length(void **state) {
    Batch batch = {.upgrade_length = HOUR};
    assert_int_equal(begin_turns(&batch, false, START), 100);
    assert_int_equal(begin_turns(&batch, false, START + 15 * SECOND), 25);
    assert_int_equal(begin_turns(&batch, false, START + HOUR), 100);
    assert_int_equal(begin_turns(&(Batch){.reimage_length = MINUTE}, false, START), 50);
    assert_int_equal(begin_turns(&(Batch){0}, false, START), 25);
    assert_int_equal(begin_turns(&(Batch){.paid_at = START + DAY}, false, START), 25);
}

static void replacements_have_a_smaller_budget(void **state) {
    Batch batch = {.reimage_length = HOUR};
    assert_int_equal(begin_turns(&batch, true, START), 20);
    assert_int_equal(begin_turns(&batch, true, START + 15 * SECOND), 20);
}

static void those_in_line_look_at_different_moments(void **state) {
    int each_second[POLL / SECOND] = {0};
    set_up(0);
    for (int i = 0; i < 1000; i++) {
        AUTO_FREE char *id = xasprintf("%d", i);
        coordinator.seen.self_id = id;
        Millis pause = pace_pause(&coordinator, PACE_RECORD);
        assert_in_range(pause, 1, POLL);
        each_second[(pause - 1) / SECOND]++;
    }
    for (size_t i = 0; i < COUNT(each_second); i++)
        assert_in_range(each_second[i], 40, 100);
}

/* Its copy of the record has the turn that it failed to store. */
static void the_loser_of_a_turn_waits_one_interval_at_most_and_only_in_a_crowd(void **state) {
    set_up(200);
    assert_in_range(pace_after_lost_turn(&coordinator), 1, POLL);
    record->queue.left = 50;
    assert_int_equal(pace_after_lost_turn(&coordinator), 0);
}

static void instances_check_themselves_less_often_only_while_a_wide_batch_moves(void **state) {
    set_up(1);
    assert_int_equal(queue_check_gap(record, &config.fleet), 15 * MINUTE);
    record->halt.note.at = START;
    assert_int_equal(queue_check_gap(record, &config.fleet), 5 * MINUTE);

    set_up(0);
    assert_int_equal(queue_check_gap(record, &config.fleet), 5 * MINUTE);

    set_up(1);
    record->batch.limit = 20;
    assert_int_equal(queue_check_gap(record, &config.fleet), 5 * MINUTE);
}

static void the_timings_survive_a_write(void **state) {
    AUTO(record_clear) Record read = {0};
    Error error;
    set_up(2);
    record->batch.paid_at = START + SECOND;
    record->document = json_pack("{si}", "format", RECORD_FORMAT);
    record_encode(record);
    AUTO_FREE char *text = json_line(record->document);
    assert_true(record_parse(BUF(text), &read, &error));
    assert_int_equal(read.batch.upgrade_length, MINUTE);
    assert_int_equal(read.batch.reimage_length, 70 * SECOND);
    assert_int_equal(read.batch.paid_at, START + SECOND);
    assert_int_equal(read.turns[1].called_at, START);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_holder_in_a_wide_batch_looks_when_the_first_instance_was_done),
        cmocka_unit_test(a_slow_or_unmeasured_first_instance_does_not_slow_the_rest),
        cmocka_unit_test(only_an_instance_that_goes_alone_is_timed),
        cmocka_unit_test(new_turns_come_out_of_a_budget_that_follows_their_length),
        cmocka_unit_test(replacements_have_a_smaller_budget),
        cmocka_unit_test(those_in_line_look_at_different_moments),
        cmocka_unit_test(the_loser_of_a_turn_waits_one_interval_at_most_and_only_in_a_crowd),
        cmocka_unit_test(instances_check_themselves_less_often_only_while_a_wide_batch_moves),
        cmocka_unit_test(the_timings_survive_a_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
