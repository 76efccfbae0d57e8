/* What the agent learns from the store, kept for the metrics and the notifiers. */
#include "supervisor/supervisor.h"

static void wake_notifiers(Supervisor *supervisor) {
    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        if (supervisor->notifiers[i])
            worker_wake(supervisor->notifiers[i]);
}

void fleet_summary_take(Supervisor *supervisor, const Record *record) {
    pthread_mutex_lock(&supervisor->lock);
    FleetSummary *summary = &supervisor->summary;
    bool news = !text_equal(summary->version, record->version);
    summary->read_at = wall_now();
    summary->requested_at = record->request.at;
    if (news)
        summary->finished_at = record_last_event(record, "finished");
    summary->halted = record->halt.note.at != 0;
    summary->paused = record->pause.at != 0;
    summary->held = record->hold.at != 0;
    summary->spare = record->spare.phase != SPARE_NONE;
    summary->large = record->queue.size > 0;
    AUTO_JSON json_t *alerts = record_alerts(record);
    summary->alerts = json_object_size(alerts);
    summary->kept_locks = json_object_size(json_at(record->document, "kept_locks"));
    SET_TEXT(summary->version, "%s", record->version);
    pthread_mutex_unlock(&supervisor->lock);
    if (news)
        wake_notifiers(supervisor);
}

bool fleet_summary_note_store(Supervisor *supervisor, bool works, const Error *error) {
    pthread_mutex_lock(&supervisor->lock);
    FleetSummary *summary = &supervisor->summary;
    bool news = !works || summary->lost_at;
    if (works || !summary->lost_at)
        summary->lost_at = works ? 0 : monotonic_now();
    if (!works)
        summary->trouble = *error;
    pthread_mutex_unlock(&supervisor->lock);
    if (news)
        wake_notifiers(supervisor);
    return works;
}
