/* What the agent learns from the store, kept for the metrics and the heralds. */
#include "supervisor/supervisor.h"

static void wake_heralds(Supervisor *supervisor) {
    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        if (supervisor->heralds[i])
            worker_wake(supervisor->heralds[i]);
}

void pulse_take(Supervisor *supervisor, const Record *record) {
    pthread_mutex_lock(&supervisor->lock);
    Pulse *pulse = &supervisor->pulse;
    bool news = !text_equal(pulse->version, record->version);
    pulse->read_at = wall_now();
    pulse->requested_at = record->request.at;
    if (news)
        pulse->finished_at = record_last_event(record, "finished");
    pulse->halted = record->halt.note.at != 0;
    pulse->paused = record->pause.at != 0;
    pulse->held = record->hold.at != 0;
    pulse->spare = record->spare.phase != SPARE_NONE;
    pulse->large = record->queue.size > 0;
    AUTO_JSON json_t *alerts = record_alerts(record);
    pulse->alerts = json_object_size(alerts);
    pulse->kept_locks = json_object_size(json_at(record->document, "kept_locks"));
    SET_TEXT(pulse->version, "%s", record->version);
    pthread_mutex_unlock(&supervisor->lock);
    if (news)
        wake_heralds(supervisor);
}

bool pulse_note_store(Supervisor *supervisor, bool works, const Error *error) {
    pthread_mutex_lock(&supervisor->lock);
    Pulse *pulse = &supervisor->pulse;
    bool news = !works || pulse->lost_at;
    if (works || !pulse->lost_at)
        pulse->lost_at = works ? 0 : monotonic_now();
    if (!works)
        pulse->trouble = *error;
    pthread_mutex_unlock(&supervisor->lock);
    if (news)
        wake_heralds(supervisor);
    return works;
}
