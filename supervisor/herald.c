/* Announces the fleet's history on one channel. Nothing waits for it, so a dead channel delays nothing. */
#include "supervisor/supervisor.h"

#include "base/log.h"

#define LONGEST_RETRY (10 * MINUTE)
#define POLLS_BEFORE_ALARM 20

typedef struct {
    Worker worker;
    const Channel *channel;
    char version[STORE_VERSION_SIZE]; /* of the record, when all of it had been told */
    Millis retry_at, retry_gap, told_loss;
} Herald;

/* The one notice that cannot go through the store. Each instance sends its own. */
static bool tell_loss(Herald *herald, const Pulse *pulse, Error *error) {
    Site *site = herald->worker.site;
    if (herald->told_loss == pulse->lost_at ||
        monotonic_now() - pulse->lost_at < POLLS_BEFORE_ALARM * site->config->fleet.poll_interval)
        return true;
    AUTO_JSON json_t *entry =
        json_pack("{ss ss}", "event", "store-unreachable", "instance", site->identity.instance);
    json_put_time(entry, "at", wall_now());
    json_put_text(entry, "detail", pulse->trouble.text);
    Notice notice = notice_from(site->identity.fleet, entry);
    if (herald->channel->wants(&notice) && !herald->channel->send(site, &notice, error))
        return false;
    herald->told_loss = pulse->lost_at;
    return true;
}

static Millis work(Worker *worker, const Local *local) {
    Herald *herald = (Herald *)worker;
    pthread_mutex_lock(&worker->supervisor->lock);
    Pulse pulse = worker->supervisor->pulse;
    pthread_mutex_unlock(&worker->supervisor->lock);
    if (!pulse.lost_at && text_equal(pulse.version, herald->version))
        return HOUR;
    if (monotonic_now() < herald->retry_at)
        return herald->retry_at - monotonic_now();
    Error error;
    bool ok = worker_connect(worker, &error) &&
              (pulse.lost_at ? tell_loss(herald, &pulse, &error)
                             : outbox_deliver(worker->site, herald->channel, &error));
    if (ok && !pulse.lost_at)
        SET_TEXT(herald->version, "%s", pulse.version);
    bool peer_sends = !ok && error.kind == ERROR_CONFLICT;
    Millis poll = worker->supervisor->config.fleet.poll_interval;
    log_trouble(&worker->trouble, "notify-failed", ok || peer_sends ? NULL : &error);
    herald->retry_gap = ok           ? 0
                        : peer_sends ? poll
                                     : MIN(MAX(2 * herald->retry_gap, MIN(poll, 5 * SECOND)), LONGEST_RETRY);
    herald->retry_at = monotonic_now() + herald->retry_gap;
    return ok ? HOUR : herald->retry_gap;
}

Worker *herald_new(Supervisor *supervisor, const Channel *channel) {
    if (!channel->is_set(&supervisor->config.notify))
        return NULL;
    Herald *herald = xcalloc(1, sizeof(*herald));
    herald->worker = (Worker){supervisor, channel->name, work, .wake = PTHREAD_COND_INITIALIZER};
    herald->channel = channel;
    return &herald->worker;
}
