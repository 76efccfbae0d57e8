/* The transition table, held to the safety rules over many made-up observations. */
#include "tests/unit/unit.h"

#include "rollout/capacity/sizing.h"
#include "rollout/rules/conditions.h"

#define ROUNDS 1000000
#define NOW (1000 * DAY)

static uint64_t seed = 1;

static unsigned below(unsigned limit) {
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(seed >> 33) % limit;
}

static bool rarely(void) {
    return below(9) == 0;
}

static Millis some_time_ago(void) {
    static const Millis ages[] = {0, SECOND, MINUTE, 11 * MINUTE, 2 * HOUR};
    return NOW - ages[below(COUNT(ages))];
}

static Millis rarely_some_time_ago(void) {
    return rarely() ? some_time_ago() : 0;
}

typedef struct {
    Observation seen;
    Instance instances[3]; /* this one, "0", its peer, and one that only a batch has */
    Presence presences[3];
    StateLock lock;
    unsigned available;
} World;

static void invent_machine(Observation *seen) {
    bool closed = below(2);
    seen->local = (Local){
        .units = 2,
        .closing = closed,
        .stopped = closed && !rarely() ? 2 : 0,
        .listening = closed || rarely() ? 0 : 2,
        .jobs = rarely(),
        .runs = rarely(),
        .stray = rarely(),
        .outdated = below(4),
        .waiter = rarely(),
    };
    seen->marker.stage = below(2) ? MARK_ABSENT : (MarkStage)below(MARK_SETTLED + 1);
    seen->marker.call = (Call)below(CALL_COUNT);
    seen->marker.at = some_time_ago();
    seen->install_id = below(3) ? "old" : "new";
    seen->protects = below(2);
    SET_TEXT(seen->local.registration, "%s", rarely() ? "other" : "usual");
    seen->health_passed = !rarely();
    seen->may_list = !rarely();
    seen->census_due = seen->may_list && below(2);
    seen->leaving = rarely();
    seen->replaces = rarely();
    seen->local.evicted = below(80) == 0;
    seen->opens_at = rarely() ? NOW + HOUR : NOW;
    seen->blind_since = rarely_some_time_ago();
    seen->failing_since = rarely_some_time_ago();
    seen->failure.kind = below(2) ? ERROR_FAILED : ERROR_UNAVAILABLE;
    seen->drained_since = some_time_ago();
}

static void invent_spare(Record *record, Turn *turn) {
    Spare *spare = &record->spare;
    *spare = (Spare){(SparePhase)below(SPARE_PHASE_COUNT), .capacity = 1, .since = some_time_ago()};
    spare->deadline = spare->since + 30 * MINUTE;
    unsigned which = rarely() ? 2 : below(2);
    if (spare->phase > SPARE_ADDING && !(spare->phase == SPARE_LEAVING && which == 2 && below(2)))
        SET_TEXT(spare->instance, "%u", which);
    if (spare->phase)
        list_add(&spare->others, which ? "0" : "1");
    SET_TEXT(spare->registration, "usual");
    SET_TEXT(spare->version, "%s", rarely() ? "earlier" : "");
    record->wants_spare = below(2);
    turn->retire = spare->phase >= SPARE_LEAVING && which == 0;
    if (rarely())
        record_mark(record, "spares", "fleet", some_time_ago());
    if (below(2))
        *turn = (Turn){0};
}

static void invent_sizing(Record *record, Turn *turn) {
    json_t *sizing = json_pack("{s:i}", "size", 2 + rarely());
    json_object_set_new(record->document, "capacity", sizing);
    json_put_time(sizing, "until", rarely() ? NOW : NOW + MINUTE);
    if (below(2)) {
        json_put_flag(sizing, "growing", true);
        return;
    }
    const char *leaver = turn->phase ? turn->instance : below(4) ? "0" : "1";
    json_put_text(sizing, "leaver", leaver);
    if (turn->phase && !record->spare.phase) {
        turn->retire = true;
        turn->fleet_size = 1 + below(2);
    }
}

static void invent_record(Record *record) {
    record_clear(record);
    record->document = json_pack("{s{}}", "turn");
    Turn *turn = record->turns = xcalloc(1, sizeof(Turn));
    record->request.at = rarely() ? 0 : some_time_ago();
    record->free_since = some_time_ago();
    record->queue = (Queue){rarely() ? 100 : 0, .at = some_time_ago()};
    record->pause.at = rarely_some_time_ago();
    record->hold.at = rarely_some_time_ago();
    record->halt = (Halt){.note.at = rarely_some_time_ago(), .instance = "1"};
    SET_TEXT(record->halt.model, "%s", below(2) ? "m" : "n");
    *turn = (Turn){(Phase)below(PHASE_COUNT), "0", "old", .since = some_time_ago(), .attempts = below(3)};
    SET_TEXT(turn->instance, "%d", below(4) == 0);
    turn->deadline = turn->since + 30 * MINUTE;
    turn->insist = below(2);
    turn->mends = rarely();
    SET_TEXT(turn->registration, "usual");
    turn->runners = 2 + rarely();
    if (rarely())
        record_mark(record, below(2) ? "reimages" : "setbacks", "0", some_time_ago());
    if (below(2))
        invent_spare(record, turn);
    turn->awaits_successor = turn->phase && rarely();
    if (turn->awaits_successor)
        list_add(&record->earlier_instances, turn->instance);
    if (below(5) == 0)
        invent_sizing(record, turn);
    record->turn_count = turn->phase != PHASE_NONE;
}

static void invent(World *world) {
    Observation *seen = &world->seen;
    invent_machine(seen);
    invent_record(&seen->record);
    for (size_t i = 0; i < COUNT(world->instances); i++) {
        world->instances[i] = (Instance){.id = {(char)('0' + i)}, .latest = below(2), .running = !rarely()};
        world->instances[i].protected = rarely();
        world->instances[i].created = some_time_ago();
        world->instances[i].stopped = !world->instances[i].running && below(2);
        world->instances[i].leaving = seen->replaces && rarely();
        world->instances[i].provisioning = rarely() ? (Provisioning)below(3) : PROVISIONING_DONE;
        world->presences[i] = (Presence){.present = !rarely(), .install_id = "new", .listening = !rarely()};
        world->instances[i].script_failed =
            world->instances[i].provisioning == PROVISIONING_FAILED && below(2);
        world->instances[i].unallocated = world->instances[i].provisioning == PROVISIONING_FAILED && below(2);
        world->presences[i].pinned = below(2);
        world->presences[i].outdated = rarely();
        world->presences[i].script_failed = rarely();
        world->presences[i].runners = !rarely();
        world->presences[i].withdrawn = !world->presences[i].present && below(2);
        world->presences[i].answers = rarely() ? 0 : seen->record.request.at;
    }
    size_t count = rarely() ? 1 : 2;
    seen->self = world->instances[0];
    seen->census = (Census){{.model = "m", .instances = world->instances, .count = count}, world->presences};
    seen->census.view.capacity = rarely() ? 2 : count;
    seen->census.view.manual = !rarely();
    seen->census.view.settled = !rarely();
    seen->resize.state = (OperationState)below(4);
    seen->locks = (StateLocks){&world->lock, rarely()};
    seen->operation.state = seen->marker.stage == MARK_SENT ? (OperationState)below(5) : OPERATION_UNKNOWN;
    seen->operation.script_failed = seen->operation.state == OPERATION_FAILED && below(2);
    seen->superseded_since = seen->operation.state == OPERATION_SUPERSEDED ? some_time_ago() : 0;
    world->available = rarely() ? ~(1U << below(8)) : ~0U;
}

static void invent_batch(World *world) {
    Observation *seen = &world->seen;
    Record *record = &seen->record;
    Spare *spare = &record->spare;
    seen->needs_refill = below(3) == 0;
    seen->replaces |= seen->needs_refill;
    record->batch = (Batch){3, below(3), "m"};
    record->earlier_size = 2 + below(2);
    record->surge_cut = rarely();
    record->waives_spare = !record->wants_spare && rarely();
    spare->more = spare->phase > SPARE_ADDING ? below(3) : 0;
    spare->growing = spare->phase == SPARE_SERVING && spare->more && below(2);
    seen->census.view.count += below(2);
    seen->census.view.capacity = seen->census.view.count + rarely();
    for (size_t i = 0; i < COUNT(world->presences); i++) {
        SET_TEXT(world->presences[i].max_unavailable, "%s", rarely() ? "" : "3");
        SET_TEXT(world->presences[i].max_surge, "2");
    }
    if (rarely()) {
        world->instances[1] = (Instance){"1", .provisioning = PROVISIONING_FAILED, .unallocated = below(2)};
        world->presences[1].present = false;
    }
    if (spare->phase && below(2)) {
        spare->capacity = 2;
        list_add(&spare->others, "2");
    }
    if (!record->turn_count)
        return;
    if (rarely())
        SET_TEXT(record->turns->instance, "3");
    if (below(2))
        return;
    Turn *turn = record_add_turn(record, "2");
    Phase phase = below(2) ? PHASE_VERIFYING : PHASE_REIMAGING;
    record_set_phase(record, turn, phase, NOW - MINUTE, &seen->config->fleet);
    turn->awaits_successor = record->earlier_instances.count > 0;
}

static const Row *settle(World *world) {
    Observation *seen = &world->seen;
    seen->tried = seen->known = 0;
    for (;;) {
        Decision decision = decide(seen);
        if (!decision.look)
            return decision.row;
        assert_false(decision.look & seen->tried);
        seen->tried |= decision.look;
        seen->known = seen->tried & world->available;
    }
}

static bool request_may_still_land(const Observation *seen) {
    OperationState state = seen->known & FACT_OPERATION ? seen->operation.state : OPERATION_UNKNOWN;
    bool quiet = NOW - MAX(seen->marker.at, seen->superseded_since) < 10 * MINUTE;
    return seen->marker.stage == MARK_SENT &&
           (state == OPERATION_RUNNING || ((state == OPERATION_UNKNOWN || state == OPERATION_SUPERSEDED) &&
                                           quiet && seen->marker.call == CALL_REIMAGE));
}

static void check_destructive(const World *world) {
    const Observation *seen = &world->seen;
    const Local *local = &seen->local;
    const FleetView *view = &seen->census.view;
    unsigned needed = FACT_HOST | FACT_RECORD | FACT_LOCKS | FACT_CENSUS | FACT_SELF;
    assert_int_equal(seen->known & needed, needed);
    assert_string_equal(record_first_turn(&seen->record)->instance, "0");
    assert_false(local->jobs || local->runs || local->stray || local->stopped < local->units);
    assert_false(seen->record.pause.at || seen->locks.count || seen->self.protected);
    assert_true(!seen->record.hold.at || record_first_turn(&seen->record)->mends);
    assert_false(request_may_still_land(seen));
    assert_true(view->manual && view->count >= view->capacity);
    assert_true(view->count == 1 || !world->presences[1].present || !seen->record.request.at ||
                world->presences[1].answers);
    if (view->count == 2) {
        assert_true(world->instances[1].running);
        assert_true(world->instances[1].provisioning == PROVISIONING_DONE ||
                    (world->instances[1].script_failed && world->presences[1].script_failed &&
                     world->presences[1].outdated));
        assert_true(!world->presences[1].present || world->presences[1].listening);
        assert_false(world->instances[1].leaving);
        /* A successor that is still starting, even if a newer model has overtaken it. */
        assert_false(seen->replaces && !world->presences[1].present &&
                     NOW - world->instances[1].created <= MINUTE);
        assert_false(world->presences[1].withdrawn && !world->presences[1].runners);
    }
}

static void check_spare(const World *world, Action action) {
    const Observation *seen = &world->seen;
    const Spare *spare = &seen->record.spare;
    const FleetView *view = &seen->census.view;
    if ((action == ACTION_UPGRADE || action == ACTION_REIMAGE) && seen->record.wants_spare)
        assert_true(spare->phase == SPARE_SERVING && text_equal(spare->instance, "1") &&
                    world->instances[1].latest);
    if (action == ACTION_UPGRADE || action == ACTION_REIMAGE)
        assert_true(seen->opens_at <= NOW && !seen->local.evicted);
    if (action == ACTION_REMOVE_SPARE) {
        const Presence *presence = &world->presences[1];
        assert_string_equal(spare->instance, "1");
        assert_false(world->instances[1].protected);
        assert_true(world->instances[1].stopped ||
                    (world->instances[1].provisioning == PROVISIONING_FAILED && !presence->runners));
    }
    /* Someone's request for it may still be on its way. */
    if (action == ACTION_FORGET_SPARE && spare->phase == SPARE_LEAVING && !*spare->instance)
        assert_true(NOW - spare->since >= 2 * MINUTE);
    if (action == ACTION_RESTORE_SIZE)
        assert_true((int64_t)view->count <= spare->capacity);
    if (action == ACTION_PLAN_SPARE)
        assert_false(spare->phase || seen->record.halt.note.at || seen->record.pause.at);
}

static bool is_asked_to_leave(const Record *record) {
    if (record->spare.phase)
        return record->spare.phase >= SPARE_LEAVING && text_equal(record->spare.instance, "0");
    return text_equal(json_text(sizing_of(record), "leaver"), "0");
}

static void check_size(const World *world, Action action) {
    const Observation *seen = &world->seen;
    const Record *record = &seen->record;
    const FleetView *view = &seen->census.view;
    const json_t *sizing = sizing_of(record);
    if (action == ACTION_REMOVE) {
        assert_true(is_asked_to_leave(record) && view->capacity == 2);
        assert_true(record->spare.phase || json_int(sizing, "size") == 2);
        assert_true(local_drained(&seen->local) && !seen->locks.count);
        assert_true(view->count == 2 && world->instances[1].running);
    }
    /* Otherwise the cloud would choose an instance to remove. */
    if (action == ACTION_LOWER_SIZE)
        assert_true(view->settled && view->count < view->capacity);
    if (action == ACTION_TAKE_TURN)
        assert_false(json_flag(sizing, "growing") && NOW < json_time(sizing, "until"));
}

static void check(const World *world, Action action) {
    const Observation *seen = &world->seen;
    if (action == ACTION_UPGRADE || action == ACTION_REIMAGE)
        check_destructive(world);
    if (action == ACTION_UPGRADE || action == ACTION_REIMAGE || action == ACTION_TAKE_TURN ||
        action == ACTION_ACCEPT_FORCE)
        assert_false(seen->leaving);
    if (action == ACTION_REIMAGE)
        assert_true(seen->self.latest || seen->replaces);
    if (action == ACTION_UPGRADE)
        assert_false(seen->replaces);
    if (action == ACTION_PASS_ON_TURN)
        assert_true(seen->census.view.count == 1 || world->instances[1].leaving);
    if (action == ACTION_REOPEN || action == ACTION_YIELD || action == ACTION_GIVE_UP ||
        action == ACTION_EXIT)
        assert_false(request_may_still_land(seen));
    if (action == ACTION_TAKE_TURN) {
        assert_int_equal(record_first_turn(&seen->record)->phase, PHASE_NONE);
        assert_true(is_asked_to_leave(&seen->record) ||
                    (seen->local.outdated && seen->record.request.at && !seen->record.halt.note.at));
    }
    if (action == ACTION_FREE_TURN)
        assert_true(seen->census.view.count == 1 && seen->census.view.capacity == 1);
    if (action == ACTION_UNPROTECT)
        assert_true(seen->protects);
    if (action == ACTION_COMPLETE)
        assert_string_equal(seen->local.registration, "usual");
    if (action == ACTION_COMPLETE)
        assert_true(seen->local.listening == 2 && seen->health_passed &&
                    seen->self.provisioning == PROVISIONING_DONE);
}

static void check_batch(const World *world, Action action) {
    const Observation *seen = &world->seen;
    const Record *record = &seen->record;
    const FleetView *view = &seen->census.view;
    bool destructive = action == ACTION_UPGRADE || action == ACTION_REIMAGE;
    if (destructive || action == ACTION_REMOVE)
        assert_true(holds_turn(seen) && local_drained(&seen->local) && !request_may_still_land(seen));
    if (destructive && seen->needs_refill)
        assert_true(view->count > 1);
    if ((destructive && record->turn_count > 1) || (action == ACTION_TAKE_TURN && record->turn_count)) {
        assert_true(record->batch.proved && !record->halt.note.at);
        for (size_t i = 0; i < view->count; i++)
            assert_true(!world->presences[i].present || *world->presences[i].max_unavailable ||
                        record->spare.phase == SPARE_SERVING);
    }
    if (action == ACTION_TAKE_TURN)
        assert_true(record->turn_count < 2 && !record->spare.growing);
    if (action == ACTION_REFILL)
        assert_true(view->settled && (int64_t)view->count < record->earlier_size);
    if (action == ACTION_PLAN_SURGE)
        assert_true(record->spare.phase == SPARE_SERVING && !record->halt.note.at && !record->pause.at);
    if (action == ACTION_RESTORE_SIZE)
        assert_true(view->settled && view->count < view->capacity);
    /* The size may be low only until an operator's --force has asked for its successor. */
    if (action == ACTION_COUNT_SPARES && seen->needs_refill)
        assert_true(record->surge_cut && view->settled);
}

static void no_observation_leads_to_an_unsafe_step_and_every_row_is_reached(void **state) {
    AUTO(config_clear) Config config = {0};
    config_defaults(&config);
    config.fleet.max_reimages_per_day = 1;
    config.capacity.on = true;
    static World world = {.seen = {.self_id = "0", .host_name = "here", .now = NOW}, .lock.who = "user@here"};
    world.seen.config = &config;
    AUTO_FREE bool *reached = xcalloc(rollout_table_size, sizeof(bool));
    for (int round = 0; round < ROUNDS; round++) {
        invent(&world);
        const Row *row = settle(&world);
        reached[row - rollout_table] = true;
        assert_false(world.seen.replaces && text_equal(row->name, "new-disk"));
        /* Whatever else holds: the cloud no longer calls it outdated, so the disk must. */
        Phase phase = holds_turn(&world.seen) ? own_turn(&world.seen)->phase : PHASE_NONE;
        if ((phase == PHASE_UPGRADING || phase == PHASE_UPGRADED) && (world.seen.known & FACT_HOST) &&
            !world.seen.local.outdated)
            assert_int_equal(row->action, ACTION_LATCH);
        /* Alone, as if no row stood above it. */
        if (world.seen.known == world.seen.tried && (world.seen.known & FACT_LOCKS) &&
            (world.seen.known & FACT_SELF) && (world.seen.known & FACT_CENSUS) &&
            safe_to_reimage(&world.seen, &(Reason){0}))
            check(&world, ACTION_REIMAGE);
        check(&world, row->action);
        check_spare(&world, row->action);
        check_size(&world, row->action);
    }
    free(config.fleet.max_surge);
    config.fleet.max_surge = xstrdup("2");
    for (int round = 0; round < ROUNDS; round++) {
        invent(&world);
        invent_batch(&world);
        const Row *row = settle(&world);
        reached[row - rollout_table] = true;
        check_batch(&world, row->action);
        /* Any other failure may be the model's. */
        if (text_equal(row->name, "spare-not-started"))
            assert_true(
                fleet_view_find(&world.seen.census.view, world.seen.record.spare.instance)->unallocated);
    }
    record_clear(&world.seen.record);
    AUTO_BUF Buf wrong = {0};
    for (size_t i = 0; i < rollout_table_size; i++)
        if (reached[i] == rollout_table[i].backstop)
            buf_printf(&wrong, " %s", rollout_table[i].name);
    if (wrong.length)
        fail_msg("these rows were not reached, or are backstops that were:%s", buf_text(&wrong));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_observation_leads_to_an_unsafe_step_and_every_row_is_reached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
