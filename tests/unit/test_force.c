#include "tests/unit/unit.h"

#include "tests/unit/clock.h"

#include "rollout/control.h"

#define START (20000 * DAY)

/* A fleet that replaces its instances. "1" had the turn and is gone, and "2" has come since. */
static struct {
    size_t count, listings;
    char *stored;
    Record record;
} world;

static bool view(Fleet *fleet, FleetView *out, Error *error) {
    size_t count = world.listings++ ? world.count : 2;
    *out = (FleetView){.capacity = count, .count = count, .manual = true};
    out->instances = xcalloc(count, sizeof(Instance));
    for (size_t i = 0; i < count; i++) {
        out->instances[i] = (Instance){.latest = true, .running = true, .provisioning = PROVISIONING_DONE};
        SET_TEXT(out->instances[i].id, "%zu", 2 * i);
    }
    return true;
}

static bool call(Fleet *fleet, Call kind, const char *id, char **handle, Error *error) {
    return true;
}

static bool get(Store *store, const char *key, Stored *stored, Error *error) {
    /* Each instance has a supervisor, which never takes the turn. */
    AUTO_JSON json_t *presence = presence_to_json(&(Presence){.present = true, .listening = 1});
    AUTO_FREE char *text = json_line(presence);
    buf_printf(&stored->body, "%s", text_after(key, "instances/") ? text : text_or(world.stored, ""));
    SET_TEXT(stored->version, "%s", stored->body.length ? "1" : "");
    return true;
}

static bool put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    if (text_after(key, "instances/"))
        return true;
    free(world.stored);
    world.stored = xstrdup(body);
    return true;
}

static Config config = {.fleet = {.poll_interval = 15 * SECOND, .operation_timeout = HOUR}};
static FleetServices services = {&config,
                                 &test_clock,
                                 {.fleet = "runners"},
                                 &(Fleet){view, .call = call, .replaces = true},
                                 &(Store){get, put}};

static Turn *begin(Phase phase) {
    free_pointer(&world.stored);
    test_now = START;
    world.count = 2;
    world.listings = 0;
    assert_true(record_load(&services, &world.record, &(Error){0}));
    Turn *turn = record_add_turn(&world.record, "1");
    record_set_phase(&world.record, turn, phase, START, &config.fleet);
    turn->awaits_successor = true;
    SET_TEXT(turn->install_id, "old");
    list_add(&world.record.earlier_instances, "0");
    list_add(&world.record.earlier_instances, "1");
    return turn;
}

static const Halt *force(const char *id) {
    Error error;
    assert_true(record_save(&services, &world.record, &error));
    test_now += 2 * HOUR;
    assert_true(force_reimage(&services, id, "an operator", &error));
    assert_true(record_load(&services, &world.record, &error));
    assert_string_equal(record_first_turn(&world.record)->instance, id);
    return &world.record.halt;
}

static void forcing_another_before_the_successor_is_proved_halts_the_rollout(void **state) {
    begin(PHASE_REIMAGING);
    const Halt *halt = force("0");
    assert_string_equal(halt->instance, "1");
    assert_string_equal(halt->note.reason,
                        "instance 0 was forced before the successor of instance 1 had proved healthy");
    AUTO_FREE char *history = json_line(json_at(world.record.document, "history"));
    assert_contains(history, "\"halted\"");
}

static void an_instance_that_comes_during_a_force_is_not_the_successor(void **state) {
    begin(PHASE_FORCED);
    world.count = 3;
    force("0");
    assert_true(list_has(&world.record.earlier_instances, "4"));
}

static void the_halt_for_a_missed_deadline_does_not_stand_in_for_that(void **state) {
    Note late = note_make(START + HOUR, "instance 0", "late");
    record_halt_turn(&world.record, begin(PHASE_REIMAGING), &late, true);
    const Halt *halt = force("0");
    assert_true(halt->note.at && !halt->overdue);
}

static void a_forced_successor_can_lift_the_halt(void **state) {
    begin(PHASE_REIMAGING);
    assert_string_equal(force("2")->instance, "2");
    assert_false(record_turn_has_halted(&world.record, record_first_turn(&world.record)));
}

static void one_force_after_another_halts_nothing(void **state) {
    begin(PHASE_FORCED);
    assert_int_equal(force("0")->note.at, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forcing_another_before_the_successor_is_proved_halts_the_rollout),
        cmocka_unit_test(an_instance_that_comes_during_a_force_is_not_the_successor),
        cmocka_unit_test(the_halt_for_a_missed_deadline_does_not_stand_in_for_that),
        cmocka_unit_test(a_forced_successor_can_lift_the_halt),
        cmocka_unit_test(one_force_after_another_halts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
