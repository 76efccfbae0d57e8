#include "rollout/control.h"

#include "base/paths.h"
#include "rollout/early_listing.h"
#include "rollout/queue.h"
#include "rollout/report.h"
#include "rollout/state_list.h"

typedef struct {
    const char *by, *reason;
    const FleetConfig *config;
    bool spare, no_spare, urgent;
    Queue queue;
} Order;

static bool request_rollout(Record *record, Millis now, const void *context, Error *error) {
    const Order *order = context;
    record_request(record, now, order->by, order->reason);
    record->queue = order->queue;
    record->wants_spare |= order->spare;
    record->waives_spare = order->no_spare || (record->waives_spare && !order->spare);
    record->urgent |= order->urgent;
    return true;
}

static bool pause_rollouts(Record *record, Millis now, const void *context, Error *error) {
    const Order *order = context;
    Note request = note_make(now, order->by, order->reason);
    history_pause(record->document, &record->pause, &request);
    return true;
}

/* A turn is never taken from an instance that exists. It gets a new deadline, and must prove healthy. */
static bool resume_rollouts(Record *record, Millis now, const void *context, Error *error) {
    const Order *order = context;
    for (size_t i = record->turn_count; i-- > 0;) {
        Turn *turn = &record->turns[i];
        turn->failed_at = 0;
        /* Once a forced delete is carried out, only its turn tells that the fleet is one short. */
        bool with_operator = turn_is_with_operator(turn);
        if (with_operator && now >= turn->deadline) {
            record_free_turn(record, turn, now);
        } else if (!with_operator && record->halt.note.at) {
            turn->deadline = now + (turn->phase == PHASE_VERIFYING ? order->config->health_timeout
                                                                   : order->config->operation_timeout);
            turn->runners = 0;
        }
    }
    if (record->hold.at || record->applying.at)
        record_request(record, now, order->by, "resumed after an apply that did not succeed");
    if (*record->halt.registration)
        SET_TEXT(record->accepted_registration, "%s", record->halt.registration);
    record->pause = record->hold = record->applying = (Note){0};
    record->halt = (Halt){0};
    json_object_del(record->document, "reimages");
    json_object_del(record->document, "spares");
    record_log(record, now, "resumed", NULL, order->by);
    return true;
}

void control_note_record(Control *control, const Record *record) {
    control->at_rest = !record_is_rolling(record) && !record->applying.at;
    SET_TEXT(control->polled_version, "%s", record->version);
}

static bool has_recent_listing(const Control *control) {
    const FleetServices *services = control->services;
    return control->census.presences &&
           services_now(services) - control->census_at < services->config->fleet.poll_interval;
}

/* A listing must be no older than the record, so an early one counts only if that has not changed. */
static bool refresh_census(Control *control, const Record *record, bool fresh, EarlyListing *early,
                           Error *error) {
    FleetServices *services = control->services;
    if (!fresh && has_recent_listing(control) && text_equal(control->census_version, record->version))
        return census_refresh(services, &control->census, NULL, error);
    control->census_at = services_now(services);
    SET_TEXT(control->census_version, "%s", record->version);
    if (!early->services || !text_equal(control->polled_version, record->version)) {
        early_listing_clear(early);
        return census_take(services, &control->census, error);
    }
    return early_listing_end(early, &control->census, error);
}

static json_t *status(Control *control, bool fresh, bool with_states, Error *error) {
    FleetServices *services = control->services;
    AUTO(early_listing_clear) EarlyListing early = {0};
    /* Once for each poll that worked, so that an outage of the store wastes no listings. */
    if (!fresh && control->at_rest && !has_recent_listing(control))
        control->at_rest = !early_listing_begin(&early, services);
    AUTO(record_clear) Record record = {0};
    if (!record_load(services, &record, error))
        return NULL;
    Error trouble = {0};
    AUTO_JSON json_t *states = with_states ? state_list_load(services, &trouble) : NULL;
    if (!refresh_census(control, &record, fresh, &early, error))
        return NULL;
    json_t *report = report_status(&services->identity, services->config, &record, &control->census,
                                   services_now(services));
    if (with_states)
        state_list_add_to_status(services, states, &trouble, &control->census, report);
    return report;
}

static json_t *rollout(Control *control, const json_t *request, Order *order, Error *error) {
    AUTO_JSON json_t *report = status(control, true, false, error);
    if (report && !fleet_may_change(control->services->fleet, error))
        return NULL;
    bool wanted = json_flag(request, "always");
    for (size_t i = 0; i < control->census.view.count; i++)
        wanted |= census_outdated(&control->census, &control->census.view.instances[i]);
    if (report && order->no_spare)
        json_put_int(report, "max_surge", 0);
    if (!report || !wanted || json_flag(request, "dry_run"))
        return TAKE(report);
    const FleetView *view = &control->census.view;
    const Instance *self = fleet_view_find(view, control->services->identity.instance);
    if (self && json_flag(request, "always")) /* it has only just marked itself */
        control->census.presences[self - view->instances].outdated = true;
    if (!view->manual && view->remedy)
        return FAIL_NULL(error, ERROR_REFUSED, "%s. To correct that, %s", view->obstacle, view->remedy);
    queue_plan(&order->queue, &control->census, control->services->identity.instance,
               services_now(control->services));
    AUTO(record_clear) Record record = {0};
    if (!record_update(control->services, request_rollout, order, error) ||
        !record_load(control->services, &record, error))
        return NULL;
    return report_status(&control->services->identity, control->services->config, &record, &control->census,
                         services_now(control->services));
}

/* These need no cloud: a pause must work, and say so, while the cloud's API is down. */
static json_t *serve_from_store(FleetServices *services, const char *op, const Order *order, Error *error) {
    AUTO(record_clear) Record record = {0};
    bool ok = text_equal(op, "history")
                  ? record_load(services, &record, error)
                  : record_update(services, text_equal(op, "pause") ? pause_rollouts : resume_rollouts, order,
                                  error);
    return ok ? history_reply(op, services->identity.fleet, record.document) : NULL;
}

json_t *control_serve(Control *control, const json_t *request, const char *by, Error *error) {
    const char *op = json_text(request, "op");
    Order order = {by,
                   json_text(request, "reason"),
                   &control->services->config->fleet,
                   json_flag(request, "spare"),
                   json_flag(request, "no_spare"),
                   json_flag(request, "now")};
    if (text_equal(op, "status"))
        return status(control, false, json_flag(request, "states"), error);
    if (TEXT_IS_ONE_OF(op, "history", "pause", "resume"))
        return serve_from_store(control->services, op, &order, error);
    order.reason = text_or(order.reason, "asked for");
    if (text_equal(op, "rollout"))
        return rollout(control, request, &order, error);
    return FAIL_NULL(error, ERROR_USAGE,
                     "unknown request '%.60s'. The supervisor may be older than launchpadctl",
                     text_or(op, ""));
}

void control_clear(Control *control) {
    census_clear(&control->census);
}

typedef struct {
    const Run *run;
    const char *notice, *instance;
} ApplyNews;

static bool note_apply(Record *record, Millis now, const void *context, Error *error) {
    const ApplyNews *news = context;
    const json_t *facts = news->run->facts;
    const char *state = json_text(facts, "fleet.state"), *job = json_text(facts, "job_url");
    bool changes = json_flag(facts, "fleet.changes_model");
    AUTO_FREE char *by = xasprintf("run %s on instance %s", news->run->id, news->instance);
    if (state)
        SET_TEXT(record->fleet_state, "%s", state);

    if (text_equal(news->notice, "succeeded")) {
        /* The retry of a failed apply may change nothing more in the fleet, and still lifts its hold. */
        if (changes || record->hold.at || record->applying.at) {
            record->urgent = record->waives_spare = false;
            record_add_commit(record, now, json_text(facts, "commit"), job);
            record_request(record, now, text_or(job, by), "an apply changed the fleet");
            if (json_int(facts, "fleet.instances") > 0)
                queue_begin(&record->queue, json_int(facts, "fleet.instances"), "", now);
        }
        record->applying = record->hold = (Note){0};
    } else if (changes && text_equal(news->notice, "started")) {
        record->applying = note_make(now, by, job);
    } else if (text_equal(record->applying.by, by)) {
        record->applying = (Note){0};
    }
    if (changes && text_equal(news->notice, "failed")) {
        record->hold = note_make(now, by, job);
        record_log(record, now, "held", news->instance, "an apply that changes the fleet failed");
    }
    return true;
}

bool control_report_runs(FleetServices *services, bool *news, Error *error) {
    AUTO(runs_clear) Runs runs = {0};
    if (!runs_read(RUNS_FOLDER, &runs, error))
        return false;
    for (const Run *run = runs.items; run < runs.items + runs.count; run++) {
        const char *notice = run_notice(run);
        if (notice && (!record_update(services, note_apply,
                                      &(ApplyNews){run, notice, services->identity.instance}, error) ||
                       !run_notice_delivered(run, notice, error)))
            return false;
        *news |= notice != NULL;
    }
    return true;
}

bool control_report_drift(FleetServices *services, const Record *record, const char *cause, Error *error) {
    const FleetConfig *config = &services->config->fleet;
    if (text_equal(config->automatic, "false"))
        return true;
    /* A fleet with a queue has rolled before, and is too large for each of its instances to list it. */
    AUTO(fleet_view_clear) FleetView view = {0};
    if (!record->queue.size && !services->fleet->view(services->fleet, &view, error))
        return false;
    int64_t size = record->queue.size ? record->queue.size : (int64_t)view.count;
    /* The only instance is not put at risk unasked. With a spare, it is at none. */
    if (!(view.manual || record->queue.size) ||
        !(size > 1 || cause || text_is_true(config->spare) || text_equal(config->automatic, "true")))
        return true;
    AUTO_FREE char *by = xasprintf("instance %s", services->identity.instance);
    Order order = {by, text_or(cause, "found outdated"), config};
    queue_begin(&order.queue, size, services->identity.instance, services_now(services));
    return record_update(services, request_rollout, &order, error);
}

typedef struct {
    const char *instance; /* NULL for the fleet as a whole */
    const char *detail;
} Wait;

static bool note_wait(Record *record, Millis now, const void *context, Error *error) {
    const Wait *wait = context;
    const char *who = text_or(wait->instance, "fleet");
    if (now - record_last_mark(record, "calls", who) < HOUR)
        return true;
    record_mark(record, "calls", who, now);
    record_log(record, now, "needs-person", wait->instance, wait->detail);
    return true;
}

/* A new wait is told at most hourly, and the same one daily. */
static bool told_lately(const Record *record, const char *who, Millis since, Millis now) {
    Millis last = record_last_mark(record, "calls", who);
    return now - last < (last < since ? HOUR : DAY);
}

/* Nothing but its own instance ends an apply's hold on rollouts, and that instance may have died. */
static bool report_long_apply(FleetServices *services, const Record *record, Error *error) {
    Millis now = services_now(services);
    if (now - record->applying.at < services->config->fleet.lock_alert ||
        told_lately(record, "fleet", record->applying.at, now))
        return true;
    AUTO_FREE char *detail = xasprintf("an apply (%s) has held rollouts for %s. Next: if it has died, apply "
                                       "again, or run: sudo launchpadctl resume",
                                       record->applying.by, duration_rough(now - record->applying.at).text);
    return record_update(services, note_wait, &(Wait){NULL, detail}, error);
}

bool control_report_wait(FleetServices *services, const Record *record, const Presence *presence, bool busy,
                         Error *error) {
    if (record->applying.at)
        return report_long_apply(services, record, error);
    if (!record_is_rolling(record))
        return true;
    const Reason *why = &presence->waiting;
    Millis now = services_now(services);
    /* A person made the pause, and the other two have entries of their own. */
    bool known = record->pause.at || record->halt.note.at || record->hold.at;
    const FleetConfig *config = &services->config->fleet;
    Millis waited = now - presence->waiting_since;
    /* A peer that is down, or a lock, may pass by itself. A job or a window does. */
    bool stuck = *why->remedy && !why->until && !busy && waited >= config->health_timeout;
    bool lasts = stuck || (why->needs_person && waited >= 4 * config->poll_interval);
    if (known || !lasts || told_lately(record, services->identity.instance, presence->waiting_since, now))
        return true;
    AUTO_FREE char *detail = xasprintf("%s%s%s", why->text, *why->remedy ? ". Next: " : "", why->remedy);
    return record_update(services, note_wait, &(Wait){services->identity.instance, detail}, error);
}
