/* The fleet record: one JSON document, changed only by compare-and-swap. Fields that this version does not
 * know are written back as they were. Anyone with the instance's identity can write it, so it is untrusted.
 */
#pragma once

#include "providers/services.h"
#include "rollout/history.h"

#define RECORD_FORMAT 1
#define RECORD_KEY "fleet.json"

typedef enum {
    PHASE_NONE,
    PHASE_DRAINING,
    PHASE_UPGRADING, /* the request may have been sent */
    PHASE_UPGRADED,
    PHASE_REIMAGING, /* the request may have been sent */
    PHASE_VERIFYING,
    PHASE_FORCED,   /* an operator offers it the turn, or (with an attempt) reimages it from elsewhere */
    PHASE_REMOVING, /* the request may have been sent */
    PHASE_COUNT,
} Phase;

typedef struct {
    Phase phase;
    char instance[64];
    char install_id[64]; /* the disk that the reimage must replace */
    char model[160];
    char registration[400]; /* as Local has it, before the reimage */
    char zone[32], fault_domain[8];
    char predecessor[64]; /* the instance that asked to be replaced, once a successor has the turn */
    Millis drained_at;    /* 0 until then, and if an older release saw to it */
    Millis called_at;     /* when it last asked for an upgrade or a reimage, in a fleet that has batches */
    Millis since, deadline;
    int64_t attempts; /* that failed */
    int64_t runners;  /* before the reimage */
    int64_t fleet_size;
    bool insist; /* a job that arrives late does not end the turn */
    bool forced; /* by an operator, so the state of the other instances does not count */
    bool retry;  /* of an instance that is out of service already */
    bool mends;  /* forced, or of a Failed instance, so a hold does not count */
    bool retire; /* a spare's or a surplus instance's, which ends with its removal */
    bool awaits_successor;
    /* It has been out beside another. The one halt then cannot speak for each, so the next two do. */
    bool shared;
    Millis failed_at;
    bool only_late;
    json_t *stored; /* within the record's document */
} Turn;

/* How wide the rollout may go. Absent while `limit` is at most 1. */
typedef struct {
    int64_t limit;  /* as of the last turn that began or ended */
    int64_t proved; /* instances that came back healthy */
    char model[160];
    Millis request; /* that model and that last_request are what they proved */
    /* From the request to its outcome, for the last instance that went alone. 0 until then. */
    Millis upgrade_length, reimage_length;
    Millis paid_at; /* when the budget for new turns is full again */
} Batch;

typedef struct {
    Note note;
    char instance[64];
    char model[160];
    char registration[400]; /* the unexpected one, if that is the cause */
    bool overdue;           /* only late, not failed: it lifts when the turn moves on */
    bool spare;             /* it cost only a spare, so the next request lifts it */
} Halt;

typedef enum {
    SPARE_NONE,
    SPARE_ADDING,
    SPARE_PROVING,
    SPARE_SERVING,
    SPARE_LEAVING,
    SPARE_REMOVING, /* by a peer, since it cannot remove itself */
    SPARE_PHASE_COUNT,
} SparePhase;

/* It belongs to no coordinator: whichever looks next takes the next step. With several spares, `instance` is
 * the one that proves the model or is leaving, and the rest are the instances that are not among `others`. */
typedef struct {
    SparePhase phase;
    char instance[64]; /* empty until it appears */
    char version[64];  /* of the fleet, which alone the request for it fits */
    int64_t capacity;  /* without any */
    int64_t more;      /* how many were asked for beside the first */
    bool growing;      /* those have yet to come */
    int64_t runners;
    char registration[400];
    Millis since, deadline;
    List others; /* the instances that were there before */
} Spare;

/* Who may list a large fleet, and when. See queue.h. Absent when `size` is 0. */
typedef struct {
    int64_t size, left; /* instances, and those that are still to go */
    char next[64];
    Millis at;
} Queue;

typedef struct {
    json_t *document;
    char version[STORE_VERSION_SIZE];
    Note request, pause;
    Note applying, hold; /* an apply that changes the fleet is running, or has failed */
    Turn *turns;
    size_t turn_count;
    List earlier_instances; /* the instances that are no successor, while a turn awaits one */
    int64_t earlier_size;   /* the fleet's, with those */
    Millis unlisted_heir;   /* when one last got its turn by other means than the shared listing */
    Batch batch;
    Millis turn_length; /* a running mean that leaves out the drain, or 0 */
    Halt halt;
    Spare spare;
    Queue queue;
    bool wants_spare, waives_spare, urgent; /* of the request. An urgent one waits for no window. */
    bool surge_cut;                         /* the cloud gave it fewer spares than max_surge */
    Millis last_request;                    /* request.at stays at the first */
    Millis free_since;
    char accepted_registration[400]; /* by an operator, who resumed the halt that it caused */
    char fleet_state[1280];          /* the state that manages the fleet, as state_name gives it */
} Record;

const char *phase_name(Phase phase);
const char *spare_phase_name(SparePhase phase);

/* Also corrects services->skew. */
MUST_USE bool record_load(FleetServices *services, Record *record, Error *error);
/* ERROR_CONFLICT if someone else wrote first. Load again before the next save. */
MUST_USE bool record_save(FleetServices *services, Record *record, Error *error);
MUST_USE bool record_parse(const Buf *text, Record *record, Error *error);
/* Brings `document` up to date with the fields. */
void record_encode(Record *record);
void record_clear(Record *record);

/* Returns false, with the error set, to write nothing. */
typedef bool RecordEdit(Record *record, Millis now, const void *context, Error *error);
/* Loads, edits and saves, again after each conflict. */
MUST_USE bool record_update(FleetServices *services, RecordEdit *edit, const void *context, Error *error);

void record_log(Record *record, Millis now, const char *event, const char *instance, const char *detail);
/* When the history last had that event, or 0. */
Millis record_last_event(const Record *record, const char *event);
/* Kept locks have a list of their own, since release 0.1 removes an alert for which it sees no reason. */
typedef enum {
    ALERT_OTHER,
    ALERT_KEPT_LOCK,
} AlertKind;
/* What a state needs a person for; NULL for nothing. True if that is news. */
bool record_alert(Record *record, Millis now, AlertKind kind, const char *state, const char *text);
/* Those of both kinds, by state. */
json_t *record_alerts(const Record *record);
void record_request(Record *record, Millis now, const char *by, const char *reason);
/* The commit whose apply asked for the rollout. The entries "applied", "halted" and "finished" name those
 * that are open. */
void record_add_commit(Record *record, Millis now, const char *commit, const char *job_url);
/* A rollout is asked for, or its turn or its spare is still out. */
bool record_is_rolling(const Record *record);
/* Whether this rollout is to prove its model on a spare. */
bool record_needs_spare(const Record *record, const FleetConfig *config);
/* Then it halts for want of one, where max_surge alone would go on without. */
bool record_insists_on_spare(const Record *record, const FleetConfig *config);

/* record_turns.c */
#define EACH_TURN(turn, record)                                                                              \
    for (Turn * (turn) = (record)->turns; (turn) && (turn) < (record)->turns + (record)->turn_count; (turn)++)
/* NULL if that instance has none. */
Turn *record_find_turn(const Record *record, const char *instance);
/* These two give one in PHASE_NONE if there is none. */
const Turn *record_turn_of(const Record *record, const char *instance);
const Turn *record_first_turn(const Record *record);
/* It and record_free_turn move the other turns. */
Turn *record_add_turn(Record *record, const char *instance);
void record_free_turn(Record *record, Turn *turn, Millis now);
void record_set_phase(Record *record, Turn *turn, Phase phase, Millis now, const FleetConfig *config);
void record_expect_successor(Record *record, Turn *turn, const FleetView *view);
/* Its phase began before that listing. `listed_at` is 0 for a census that was taken just now. */
bool turn_phase_is_listed(const Turn *turn, Millis listed_at);
/* Its holder has asked to be replaced, and no successor has the turn yet. */
bool turn_lacks_successor(const Turn *turn);
bool successor_is_lacking(const Record *record);
/* How many instances the fleet is short of its size before those were asked for. */
int64_t record_shortfall(const Record *record, const FleetView *view);
/* An operator's command holds it. Once that has deleted the instance, the turn is the fleet's own affair. */
bool turn_is_with_operator(const Turn *turn);
void turn_take_from_operator(Turn *turn);
/* In its present phase. An older halt is from the model before, and must not hide that this try failed too.
 */
bool record_turn_has_halted(const Record *record, const Turn *turn);
/* Of several failures, the first stays the cause. */
void record_halt_turn(Record *record, Turn *turn, const Note *note, bool only_late);
/* For a turn that ends with its failure, and so cannot remember it. */
void record_halt_and_free_turn(Record *record, Turn *turn, const Note *note);
/* The halt passes to another turn that has failed, if there is one. */
void record_lift_halt(Record *record, Turn *turn);

/* A forced reimage that was begun from outside and has not succeeded. Its upgrade may have cleared the
 * cloud's only sign that the disk is old. */
void record_owe_reimage(Record *record, const char *instance, bool owed);
bool record_owes_reimage(const Record *record, const char *instance);

/* Instants kept for each instance for a day, under "reimages", "drain_timeouts", "setbacks" or "calls"; and
 * under "spares" for "fleet" and "served". */
void record_mark(Record *record, const char *kind, const char *instance, Millis now);
void record_move_marks(Record *record, const char *kind, const char *from, const char *to);
size_t record_marks_since(const Record *record, const char *kind, const char *instance, Millis since);
Millis record_last_mark(const Record *record, const char *kind, const char *instance);
