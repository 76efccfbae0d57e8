/* The record's turns, and the halts that they cause. */
#include "rollout/record.h"

static const Turn no_turn;

Turn *record_find_turn(const Record *record, const char *instance) {
    EACH_TURN (turn, record)
        if (text_equal(turn->instance, instance))
            return turn;
    return NULL;
}

const Turn *record_turn_of(const Record *record, const char *instance) {
    const Turn *turn = record_find_turn(record, instance);
    return turn ? turn : &no_turn;
}

const Turn *record_first_turn(const Record *record) {
    return record->turn_count ? record->turns : &no_turn;
}

Turn *record_add_turn(Record *record, const char *instance) {
    EACH_TURN (other, record)
        other->shared = true;
    Turn *turn = APPEND(record->turns, record->turn_count);
    *turn = (Turn){.shared = record->turn_count > 1};
    SET_TEXT(turn->instance, "%s", instance);
    return turn;
}

static void drop_successor(Record *record, Turn *turn) {
    turn->awaits_successor = false;
    EACH_TURN (other, record)
        if (other->awaits_successor)
            return;
    list_clear(&record->earlier_instances);
}

void record_free_turn(Record *record, Turn *turn, Millis now) {
    drop_successor(record, turn);
    size_t later = --record->turn_count - (size_t)(turn - record->turns);
    memmove(turn, turn + 1, later * sizeof(*turn));
    record->free_since = now;
}

void record_set_phase(Record *record, Turn *turn, Phase phase, Millis now, const FleetConfig *config) {
    Millis allowed = config->operation_timeout + config->quiet_period;
    if (phase == PHASE_DRAINING || phase == PHASE_UPGRADED)
        allowed = config->drain_timeout + config->operation_timeout;
    if (phase == PHASE_VERIFYING)
        allowed = config->health_timeout;
    if (phase == PHASE_DRAINING || phase == PHASE_FORCED || turn->phase == PHASE_DRAINING)
        turn->drained_at = phase == PHASE_DRAINING ? 0 : now;
    if (phase == PHASE_DRAINING || phase == PHASE_FORCED)
        drop_successor(record, turn);
    if (record->batch.limit > 1 && (phase == PHASE_UPGRADING || phase == PHASE_REIMAGING))
        turn->called_at = now;
    turn->phase = phase;
    turn->since = now;
    turn->deadline = now + allowed;
    if (turn->only_late)
        turn->failed_at = 0;
    if (record->halt.overdue)
        record_lift_halt(record, turn);
}

bool turn_phase_is_listed(const Turn *turn, Millis listed_at) {
    return !listed_at || listed_at > turn->since;
}

bool turn_lacks_successor(const Turn *turn) {
    return turn->awaits_successor && turn->phase != PHASE_VERIFYING;
}

bool successor_is_lacking(const Record *record) {
    EACH_TURN (turn, record)
        if (turn_lacks_successor(turn))
            return true;
    return false;
}

int64_t record_shortfall(const Record *record, const FleetView *view) {
    return record->earlier_size - (int64_t)fleet_view_staying(view);
}

bool turn_is_with_operator(const Turn *turn) {
    return turn->phase == PHASE_FORCED && !turn->forced;
}

void turn_take_from_operator(Turn *turn) {
    turn->forced |= turn->phase == PHASE_FORCED;
}

/* While another turn lacks its successor, that may be among those in the view. */
void record_expect_successor(Record *record, Turn *turn, const FleetView *view) {
    turn->awaits_successor = true;
    EACH_TURN (other, record)
        if (other != turn && turn_lacks_successor(other))
            return;
    record->earlier_size = (int64_t)fleet_view_staying(view);
    list_clear(&record->earlier_instances);
    for (size_t i = 0; i < view->count; i++)
        list_add(&record->earlier_instances, view->instances[i].id);
}

bool record_turn_has_halted(const Record *record, const Turn *turn) {
    Millis at = record->halt.note.at;
    return (turn->shared && at ? turn->failed_at : at) >= turn->since;
}

static void set_halt(Record *record, const Turn *turn, const Note *note, bool only_late) {
    record->halt = (Halt){.note = *note, .overdue = only_late};
    SET_TEXT(record->halt.instance, "%s", turn->instance);
    SET_TEXT(record->halt.model, "%s", turn->model);
}

static bool halt_is_anothers(const Record *record, const Turn *turn) {
    return turn->shared && record->halt.note.at && !text_equal(record->halt.instance, turn->instance);
}

void record_halt_turn(Record *record, Turn *turn, const Note *note, bool only_late) {
    if (turn->shared) {
        turn->failed_at = note->at;
        turn->only_late = only_late;
    }
    record->batch.proved = 0;
    if (!halt_is_anothers(record, turn) || (record->halt.overdue && !only_late))
        set_halt(record, turn, note, only_late);
}

void record_halt_and_free_turn(Record *record, Turn *turn, const Note *note) {
    if (record_turn_of(record, record->halt.instance)->failed_at)
        record->halt = (Halt){0};
    record_halt_turn(record, turn, note, false);
    record_free_turn(record, turn, note->at);
}

void record_lift_halt(Record *record, Turn *turn) {
    turn->failed_at = 0;
    if (halt_is_anothers(record, turn) || !record->halt.note.at)
        return;
    record->halt = (Halt){0};
    EACH_TURN (other, record) {
        if (!other->failed_at || (record->halt.note.at && other->only_late))
            continue;
        AUTO_FREE char *why = xasprintf("instance %s has %s too. See why with: launchpadctl history",
                                        other->instance, other->only_late ? "missed its deadline" : "failed");
        Note note = note_make(other->failed_at, "the batch", why);
        set_halt(record, other, &note, other->only_late);
    }
}
