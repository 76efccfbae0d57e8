#include "tests/unit/unit.h"

#include "tests/unit/clock.h"

#include "rollout/coordinator.h"

#define SIZE 6
#define POLL (15 * SECOND)
#define START (20000 * DAY)

/* Six instances. Launchpad's is "0". */
static struct {
    Millis read_time; /* of one presence */
    Millis busy_until[SIZE], answers_at[SIZE];
    int listings;
    char *stored;
    Record record;
    Census census;
    Listing listing;
} world;

static bool describe(Fleet *fleet, const char *id, Instance *instance, Error *error) {
    bool busy = test_now < world.busy_until[*id - '0'];
    *instance = (Instance){
        .latest = true, .running = true, .provisioning = busy ? PROVISIONING_BUSY : PROVISIONING_DONE};
    SET_TEXT(instance->id, "%s", id);
    return true;
}

static bool view(Fleet *fleet, FleetView *out, Error *error) {
    world.listings++;
    *out = (FleetView){.capacity = SIZE, .count = SIZE, .manual = true};
    out->instances = xcalloc(SIZE, sizeof(Instance));
    for (int i = 0; i < SIZE; i++)
        describe(fleet, (char[]){(char)('0' + i), 0}, &out->instances[i], error);
    return true;
}

static bool get(Store *store, const char *key, Stored *stored, Error *error) {
    const char *id = text_after(key, "instances/");
    if (id) {
        bool answered = test_now >= world.answers_at[*id - '0'];
        AUTO_JSON json_t *presence =
            presence_to_json(&(Presence){.present = true, .listening = 1, .answers = answered ? START : 0});
        AUTO_FREE char *text = json_line(presence);
        buf_printf(&stored->body, "%s", text);
        test_now += world.read_time;
    } else if (text_equal(key, LISTING_KEY) && world.stored) {
        buf_printf(&stored->body, "%s", world.stored);
    }
    SET_TEXT(stored->version, "%s", stored->body.length ? "1" : "");
    return true;
}

static bool put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    free(world.stored);
    world.stored = xstrdup(body);
    return true;
}

static int set_up(void **state) {
    free(world.stored);
    record_clear(&world.record);
    census_clear(&world.census);
    listing_clear(&world.listing);
    memset(&world, 0, sizeof(world));
    test_now = world.record.request.at = world.record.last_request = START;
    return 0;
}

static Config config = {.fleet.poll_interval = POLL};
static FleetServices services = {
    &config, &test_clock, {.instance = "0"}, &(Fleet){view, describe}, &(Store){get, put}};

static void take(void) {
    Error error;
    assert_true(listing_take(&services, &world.record, false, &world.census, &world.listing, &error));
}

static void the_first_listing_waits_a_little_for_the_answers(void **state) {
    world.answers_at[1] = START + 3 * SECOND;
    take();
    assert_false(presence_is_silent(&world.census.presences[1], START));
    assert_in_range(test_now - START, 3 * SECOND, 4 * SECOND);
}

static void a_supervisor_that_does_not_answer_stays_silent(void **state) {
    world.answers_at[1] = START + DAY;
    take();
    assert_true(presence_is_silent(&world.census.presences[1], START));
    assert_in_range(test_now - START, 0, POLL);
}

static void the_first_listing_tells_a_short_change_from_one_that_lasts(void **state) {
    world.read_time = SECOND;
    world.busy_until[1] = START + 2 * SECOND;
    world.busy_until[2] = START + HOUR;
    take();
    assert_true(list_has(&world.listing.passing, "1"));
    assert_false(list_has(&world.listing.passing, "2"));
}

static void a_change_in_two_listings_lasts_unless_the_first_was_of_a_turn(void **state) {
    world.busy_until[1] = world.busy_until[2] = START + HOUR;
    record_add_turn(&world.record, "1");
    take();
    record_free_turn(&world.record, world.record.turns, START);
    world.busy_until[3] = START + HOUR;
    test_now += POLL;
    take();
    assert_int_equal(world.listings, 2);
    assert_true(list_has(&world.listing.passing, "1"));
    assert_false(list_has(&world.listing.passing, "2"));
    assert_true(list_has(&world.listing.passing, "3"));
}

static void a_holder_leaves_a_long_listing_to_others_for_one_interval(void **state) {
    world.read_time = 5 * SECOND;
    take();
    record_add_turn(&world.record, "0");
    test_now += 2 * POLL - 1;
    take();
    assert_int_equal(world.listings, 1);
    test_now++;
    take();
    assert_int_equal(world.listings, 2);
}

/* The upgrade may have brought a model that the spare has not tried. */
static void with_a_spare_no_reimage_goes_by_a_listing_from_before_the_upgrade(void **state) {
    AUTO(coordinator_clear) Coordinator coordinator = {&services, .seen = {&config, "0"},
                                                       .shares_listing = true};
    Record *record = &coordinator.seen.record;
    Error error;
    take();
    *record = (Record){.request.at = START, .last_request = START, .wants_spare = true};
    test_now += SECOND;
    record_set_phase(record, record_add_turn(record, "0"), PHASE_UPGRADED, test_now, &config.fleet);
    assert_false(gather_fact(&coordinator, FACT_CENSUS, &error));
    assert_contains(error.text, "a new listing");
    test_now += POLL;
    assert_true(gather_fact(&coordinator, FACT_CENSUS, &error));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_first_listing_waits_a_little_for_the_answers, set_up),
        cmocka_unit_test_setup(a_supervisor_that_does_not_answer_stays_silent, set_up),
        cmocka_unit_test_setup(the_first_listing_tells_a_short_change_from_one_that_lasts, set_up),
        cmocka_unit_test_setup(a_change_in_two_listings_lasts_unless_the_first_was_of_a_turn, set_up),
        cmocka_unit_test_setup(a_holder_leaves_a_long_listing_to_others_for_one_interval, set_up),
        cmocka_unit_test_setup(with_a_spare_no_reimage_goes_by_a_listing_from_before_the_upgrade, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
