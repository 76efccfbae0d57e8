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
} Notifier;

/* The one notice that cannot go through the store. Each instance sends its own. */
static bool tell_loss(Notifier *notifier, const FleetSummary *summary, Error *error) {
    FleetServices *services = notifier->worker.services;
    if (notifier->told_loss == summary->lost_at ||
        monotonic_now() - summary->lost_at < POLLS_BEFORE_ALARM * services->config->fleet.poll_interval)
        return true;
    AUTO_JSON json_t *entry =
        json_pack("{ss ss}", "event", "store-unreachable", "instance", services->identity.instance);
    json_put_time(entry, "at", wall_now());
    json_put_text(entry, "detail", summary->trouble.text);
    Notice notice = notice_from(services->identity.fleet, entry);
    if (notifier->channel->wants(&notice) && !notifier->channel->send(services, &notice, error))
        return false;
    notifier->told_loss = summary->lost_at;
    return true;
}

static Millis work(Worker *worker, const Local *local) {
    Notifier *notifier = (Notifier *)worker;
    pthread_mutex_lock(&worker->supervisor->lock);
    FleetSummary summary = worker->supervisor->summary;
    pthread_mutex_unlock(&worker->supervisor->lock);
    if (!summary.lost_at && text_equal(summary.version, notifier->version))
        return HOUR;
    if (monotonic_now() < notifier->retry_at)
        return notifier->retry_at - monotonic_now();
    Error error;
    bool ok = worker_connect(worker, &error) &&
              (summary.lost_at ? tell_loss(notifier, &summary, &error)
                               : outbox_deliver(worker->services, notifier->channel, &error));
    if (ok && !summary.lost_at)
        SET_TEXT(notifier->version, "%s", summary.version);
    bool peer_sends = !ok && error.kind == ERROR_CONFLICT;
    Millis poll = worker->supervisor->config.fleet.poll_interval;
    log_trouble(&worker->trouble, "notify-failed", ok || peer_sends ? NULL : &error);
    notifier->retry_gap = ok ? 0
                          : peer_sends
                              ? poll
                              : MIN(MAX(2 * notifier->retry_gap, MIN(poll, 5 * SECOND)), LONGEST_RETRY);
    notifier->retry_at = monotonic_now() + notifier->retry_gap;
    return ok ? HOUR : notifier->retry_gap;
}

Worker *notifier_new(Supervisor *supervisor, const Channel *channel) {
    if (!channel->is_set(&supervisor->config.notify))
        return NULL;
    Notifier *notifier = xcalloc(1, sizeof(*notifier));
    notifier->worker = (Worker){supervisor, channel->name, work, .wake = PTHREAD_COND_INITIALIZER};
    notifier->channel = channel;
    return &notifier->worker;
}
