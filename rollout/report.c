#include "rollout/report.h"

#include "rollout/batch.h"
#include "rollout/progress.h"
#include "rollout/rules/conditions.h"

typedef struct {
    const char *state;
    Reason what;
    Millis since;
} Headline;

typedef struct {
    size_t outdated;
    bool is_recent; /* the leading turn's phase, so that a missing successor is no news */
    const Instance *unsupervised, *pinned; /* outdated ones */
    const Instance *next;                  /* outdated and supervised; the one with most to say */
} Tally;

static bool counts_as_spare(const Record *record, const Instance *instance) {
    bool successor = successor_is_lacking(record) && !list_has(&record->earlier_instances, instance->id);
    return text_equal(record->spare.instance, instance->id) ||
           ((record->spare.more || record->spare.phase == SPARE_ADDING) &&
            is_spare_instance(record, instance) && !successor);
}

/* The one that the headline is about: that of a halt, or else the oldest. */
static const Turn *leading_turn(const Record *record) {
    const Turn *halted = record_find_turn(record, record->halt.instance);
    return halted ? halted : record_first_turn(record);
}

/* An instance is not done until it has given the turn back. */
static bool is_outdated(const Record *record, const Census *census, const Instance *instance) {
    const Turn *turn = record_turn_of(record, instance->id);
    if (counts_as_spare(record, instance) || turn->retire)
        return false;
    return census_outdated(census, instance) || turn->phase || record_owes_reimage(record, instance->id);
}

static Tally tally(const Record *record, const Census *census) {
    Tally count = {0};
    int best = -1;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++) {
        const Presence *presence = census_presence(census, each);
        if (!is_outdated(record, census, each))
            continue;
        count.outdated++;
        /* Idle instances go first. After a halt, the others only wait for the one that failed. What a stopped
         * instance last said may no longer be true. */
        int weight = presence->waiting.needs_person * 32 + !presence->waiter * 16 +
                     (each->running && !*presence->waiting.job_url) * 8 +
                     (*presence->waiting.text != '\0') * 4 + each->running * 2 +
                     text_equal(each->id, record->halt.instance);
        if (!presence->present) {
            count.unsupervised = each;
        } else if (census_pinned(census, each)) {
            count.pinned = each;
        } else if (weight > best) {
            best = weight;
            count.next = each;
        }
    }
    return count;
}

/* A presence outlives its disk, and what it waited for then is no longer true. */
static const Presence *speaking(const Record *record, const Census *census, const Instance *instance) {
    const Presence *presence = instance ? census_presence(census, instance) : NULL;
    if (!presence || !*presence->waiting.text || !record_is_rolling(record))
        return NULL;
    const Turn *turn = record_find_turn(record, instance->id);
    if (turn)
        return presence->waiting_since >= turn->since ? presence : NULL;
    bool batches = record->batch.limit > 1;
    return batches || !fleet_view_find(&census->view, record_first_turn(record)->instance) ? presence : NULL;
}

static bool newer_model_pending(const Record *record, const Census *census) {
    const Instance *failed = fleet_view_find(&census->view, record->halt.instance);
    if (record->halt.overdue || record->halt.spare)
        return false;
    const Turn *turn = leading_turn(record);
    if (!failed)
        return text_equal(turn->instance, record->halt.instance) && turn->awaits_successor &&
               turn->since > record->halt.note.at;
    if (!turn->phase || (turn->shared && !text_equal(turn->instance, failed->id)))
        return !turn->phase && !text_equal(record->halt.model, census->view.model) &&
               census_outdated(census, failed);
    return turn->since > record->halt.note.at ||
           (turn->phase == PHASE_VERIFYING && census_outdated(census, failed) &&
            census_presence(census, failed)->present && record->request.at);
}

static bool describe_stop(const Record *record, const Census *census, Headline *line) {
    Reason *what = &line->what;
    if (record->halt.note.at && !newer_model_pending(record, census)) {
        *line = (Headline){.state = "halted", .since = record->halt.note.at};
        bool left = record->halt.spare && record->spare.phase && *record->spare.instance;
        bool gone = !fleet_view_find(&census->view, record->halt.instance);
        if (gone && record_turn_of(record, record->halt.instance)->awaits_successor)
            return because(what, "%s", record->halt.note.reason) &&
                   remedy(
                       what, true,
                       "the rollout goes on by itself once instance %s has a healthy successor. If none "
                       "comes, raise the quota, or mend what else keeps the cloud from adding an instance. "
                       "If no instance has a supervisor, set the fleet's size again",
                       record->halt.instance);
        if (record->halt.spare)
            return because(what, "%s", record->halt.note.reason) &&
                   remedy(what, true,
                          "no other instance was touched. Apply a corrected model, or fix a cause outside it "
                          "and run: "
                          "launchpadctl rollout. Only if the cloud cannot add a spare, run: sudo "
                          "launchpadctl rollout --no-spare%s%s",
                          left ? ". If the spare stays, delete it once it has no job: instance " : "",
                          left ? record->spare.instance : "");
        /* A newer model is tried only on the instance that failed, or on its successor. */
        if (gone)
            return because(what, "%s", record->halt.note.reason) &&
                   remedy(
                       what, true,
                       "instance %s is gone, so the halt cannot end by itself. Correct the cause, check the "
                       "fleet's size, which a delete may have lowered, and run: sudo launchpadctl resume",
                       record->halt.instance);
        return because(what, "%s", record->halt.note.reason) &&
               remedy(
                   what, true,
                   "apply a corrected model, and the rollout goes on by itself. If you have fixed a cause "
                   "outside it, "
                   "give instance %s another new disk with: sudo launchpadctl rollout --instance %s --force. "
                   "To go on with it as it is, run: sudo launchpadctl resume",
                   record->halt.instance, record->halt.instance);
    }
    if (record->pause.at) {
        *line = (Headline){.state = "paused", .since = record->pause.at};
        return because(what, "paused by %s%s%s", record->pause.by, *record->pause.reason ? ": " : "",
                       record->pause.reason) &&
               remedy(what, true, "to go on, run: sudo launchpadctl resume");
    }
    const Note *apply = record->applying.at ? &record->applying : &record->hold;
    if (!apply->at)
        return false;
    *line = (Headline){.state = record->applying.at ? "applying" : "held", .since = apply->at};
    SET_TEXT(what->job_url, "%s", apply->reason);
    if (record->applying.at)
        return because(what, "an apply is changing the fleet (%s), and a rollout follows if it succeeds",
                       apply->by) &&
               remedy(what, false,
                      "if that run's instance has died, apply again, or run: sudo launchpadctl resume");
    because(what, "an apply that changes the fleet failed (%s), so the model may be half changed", apply->by);
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++)
        if (each->script_failed && !record_find_turn(record, each->id))
            return remedy(
                what, true,
                "Azure stores a change, and then reports the old error of instance %s. If that is the only "
                "error, run 'sudo launchpadctl resume', and apply again once that instance is healthy",
                each->id);
    return remedy(what, true,
                  "apply again, or to roll out the model as it is, run: sudo launchpadctl resume");
}

static const char *phase_in_words(Phase phase) {
    return phase == PHASE_FORCED     ? "being reimaged by force"
           : phase == PHASE_REMOVING ? "being removed"
                                     : phase_name(phase);
}

static void describe_rollout(const Record *record, const Census *census, const Tally *count, Headline *line) {
    const Turn *turn = leading_turn(record);
    const Instance *holder = fleet_view_find(&census->view, turn->instance);
    const Instance *spare = fleet_view_find(&census->view, record->spare.instance);
    const Instance *subject = holder ? holder : count->next ? count->next : spare;
    const Presence *voice = speaking(record, census, subject);
    size_t size = MAX(census->view.capacity, turn->awaits_successor ? (size_t)record->earlier_size : 0);
    *line = (Headline){.state = "rolling",
                       .since = turn->phase ? turn->since : MAX(record->request.at, record->free_since)};
    if (voice) {
        line->what = voice->waiting;
        line->since = voice->waiting_since;
        line->state = voice->waiting.needs_person ? "blocked"
                      : voice->waiting.until      ? "scheduled"
                                                  : "rolling";
    }
    const Turn *subjects = subject ? record_find_turn(record, subject->id) : NULL;
    const Instance *failed = batch_failed_disk(record, census, 0);
    if (failed)
        because(&line->what, "instance %s is verifying: provisioning failed: %s", failed->id,
                text_or(failed->problem, "no reason given"));
    else if (subjects && (holder || voice))
        because(&line->what, "instance %s is %s%s%s", subject->id, phase_in_words(subjects->phase),
                voice ? ": " : "", line->what.text);
    else if (record->spare.more && record->spare.phase == SPARE_LEAVING && !count->next && !turn->phase)
        because(&line->what, "the spares leave in turn, and instance %s is next%s%s", record->spare.instance,
                voice ? ": " : "", line->what.text);
    else if (voice)
        because(&line->what, "instance %s is next: %s", subject->id, line->what.text);
    else if (record->spare.phase && ((!count->next && !turn->phase) || record->spare.phase != SPARE_SERVING))
        because(&line->what, "the spare is %s",
                record->spare.phase == SPARE_ADDING ? "being added" : spare_phase_name(record->spare.phase));
    else if (turn->phase)
        because(&line->what, "instance %s %s", turn->instance,
                turn_lacks_successor(turn) ? "has no successor yet"
                : turn->retire             ? "has left"
                                           : "was deleted during its turn");
    else if (subject)
        because(&line->what, "the turn is free, for an outdated instance to take");
    else
        because(&line->what, "the rollout is ending");
    if (record->turn_count > 1)
        because(&line->what, "%zu instances have a turn. Of those, %s", record->turn_count, line->what.text);
    if (failed && !line->what.needs_person)
        remedy(&line->what, false,
               "correct the cause. Unless that instance becomes healthy, the rollout halts at %.19sZ",
               time_text(record_turn_of(record, failed->id)->deadline).text);
    if (!failed && !holder && !voice && subject && !(turn->awaits_successor && count->is_recent))
        remedy(&line->what, false, "if this lasts, check 'systemctl status launchpad' on instance %s",
               subject->id);
    if (!holder && !voice && !count->is_recent && turn->phase && census->view.count < size)
        remedy(&line->what, false, SHORT_FLEET_REMEDY);
    if (!holder && spare && record->spare.phase == SPARE_LEAVING && !census_presence(census, spare)->present)
        remedy(&line->what, line->what.needs_person,
               "Launchpad does not answer on the spare. If this lasts, delete instance %s once it has no job",
               spare->id);
}

static Headline headline(const Record *record, const Census *census, const Tally *count) {
    Headline line = {.state = "idle", .since = record->free_since};
    if (census->view.manager) {
        line = (Headline){.state = "managed"};
        because(&line.what, MANAGED_ELSEWHERE, census->view.manager);
        return line;
    }
    if (describe_stop(record, census, &line))
        return line;
    if (record_is_rolling(record)) {
        describe_rollout(record, census, count, &line);
    } else if (count->next) {
        line = (Headline){.state = "outdated"};
        because(&line.what, "%zu of %zu instances lack the latest model, and no rollout has been requested",
                count->outdated, census->view.count);
        const FleetView *view = &census->view;
        if (view->manual)
            remedy(&line.what, false, "run: launchpadctl rollout");
        else
            remedy(&line.what, false, "%s, then run: launchpadctl rollout",
                   text_or(view->remedy, "let the cloud's own replacement end"));
    } else if (count->pinned) {
        line.state = "blocked";
        because(&line.what,
                "instance %s is outdated, and someone else has protected it, so it keeps its disk",
                count->pinned->id);
        remedy(&line.what, true,
               "to let it go, run 'sudo launchpadctl unprotect' on it, and then: launchpadctl rollout");
    } else if (count->unsupervised) {
        line.state = "blocked";
        because(&line.what,
                "instance %s is outdated and has no supervisor, so nothing knows whether it has a job",
                count->unsupervised->id);
        remedy(&line.what, true, "once it has none, run: sudo launchpadctl rollout --instance %s --force",
               count->unsupervised->id);
    } else {
        because(&line.what, "every instance is up to date");
    }
    for (size_t i = 0; i < census->view.count && !record_is_rolling(record); i++)
        if (census->view.instances[i].leaving)
            because(&line.what, "%s; the cloud is ending instance %s", line.what.text,
                    census->view.instances[i].id);
    return line;
}

static json_t *describe_instance(const Record *record, const Census *census, const Instance *instance) {
    static const char *const provisioning[] = {"updating", "succeeded", "failed"};
    const Presence *presence = census_presence(census, instance), *voice = speaking(record, census, instance);
    const Turn *turn = record_find_turn(record, instance->id);
    json_t *object = json_object();
    json_put_text(object, "id", instance->id);
    json_put_text(object, "host", text_or(instance->host, text_or(presence->host, NULL)));
    json_put_flag(object, "outdated", is_outdated(record, census, instance));
    json_put_flag(object, "running", instance->running);
    json_put_flag(object, "leaving", instance->leaving);
    json_put_text(object, "provisioning", provisioning[instance->provisioning]);
    json_put_flag(object, "protected", instance->protected);
    json_put_flag(object, "pinned", census_pinned(census, instance));
    json_put_flag(object, "supervised", presence->present);
    json_put_text(object, "version", text_or(presence->version, NULL));
    json_put_int(object, "runners", presence->runners);
    json_put_int(object, "listening", instance->running ? presence->listening : 0);
    json_put_flag(object, "waiter", presence->waiter);
    json_put_flag(object, "spare", counts_as_spare(record, instance));
    json_put_text(object, "phase", turn ? phase_name(turn->phase) : NULL);
    json_object_set_new(object, "waiting",
                        voice ? reason_to_json(&voice->waiting, voice->waiting_since) : json_null());
    return object;
}

static json_t *pick(const json_t *source, const char *const *keys) {
    json_t *object = source ? json_object() : json_null();
    for (; source && *keys; keys++)
        json_object_set(object, *keys, json_at(source, *keys) ? json_at(source, *keys) : json_null());
    return object;
}

json_t *report_status(const Identity *identity, const Config *config, const Record *record,
                      const Census *census, Millis now) {
    static const char *const note_keys[] = {"at", "by", "reason", NULL};
    static const char *const turn_keys[] = {"instance", "phase", "since", "deadline", "attempts", NULL};
    Tally count = tally(record, census);
    count.is_recent = now < leading_turn(record)->since + config->fleet.operation_timeout / 6;
    Headline line = headline(record, census, &count);
    json_t *report = json_pack("{si}", "format", REPORT_FORMAT);
    json_put_text(report, "fleet", identity->fleet);
    json_put_text(report, "instance", text_or(identity->instance, NULL));
    json_put_time(report, "now", now);
    json_put_text(report, "state", line.state);
    json_put_text(report, "summary", line.what.text);
    json_put_time(report, "since", line.since);
    json_put_text(report, "job_url", text_or(line.what.job_url, NULL));
    json_put_text(report, "remedy", text_or(line.what.remedy, NULL));
    json_put_flag(report, "needs_person", line.what.needs_person);
    json_put_int(report, "capacity", (int64_t)census->view.capacity);
    json_put_int(report, "outdated", (int64_t)count.outdated);
    json_object_set_new(report, "request", pick(json_at(record->document, "request"), note_keys));
    json_object_set_new(report, "turn", pick(leading_turn(record)->stored, turn_keys));
    bool advances = text_equal(line.state, "rolling") && !batch_failed_disk(record, census, 0);
    json_object_set_new(report, "progress", progress_to_json(record, census, advances ? now : 0));
    json_put_int(report, "max_unavailable", (int64_t)unavailable_limit(record, census));
    json_put_int(report, "max_surge", record->waives_spare ? 0 : (int64_t)surge_limit(record, census));
    json_put_time(report, "opens_at", line.what.until);
    json_object_set_new(report, "spare",
                        pick(json_at(record->document, "spare"),
                             (const char *const[]){"phase", "instance", "since", "deadline", NULL}));
    bool awaited = record->request.at && count.next && record->spare.phase != SPARE_SERVING;
    json_put_flag(report, "awaits_spare", awaited && record_needs_spare(record, &config->fleet));
    json_t *alerts = json_array(), *alert = NULL;
    AUTO_JSON json_t *stored = record_alerts(record);
    const char *name = NULL;
    json_object_foreach (stored, name, alert) {
        json_t *object = pick(alert, (const char *const[]){"since", "text", NULL});
        json_put_text(object, "state", name);
        json_put_flag(object, "kept", json_flag(alert, "kept"));
        json_array_append_new(alerts, object);
    }
    json_object_set_new(report, "alerts", alerts);
    json_t *instances = json_array();
    for (size_t i = 0; i < census->view.count; i++)
        json_array_append_new(instances, describe_instance(record, census, &census->view.instances[i]));
    json_object_set_new(report, "instances", instances);
    return report;
}
