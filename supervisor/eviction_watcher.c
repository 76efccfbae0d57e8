/* Guards runs against the end of the machine: the cloud's notice of eviction, and a shutdown from within.
 * The notice is kept in a file, from where the coordinator closes intake and the main thread interrupts. */
#include "supervisor/supervisor.h"

#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/paths.h"

#include <signal.h>

#define NOTICE_FORMAT 1
#define RETRY_GAP (5 * SECOND)
/* A notice that cannot be checked any more does not keep the runners stopped for good. */
#define STALE_AFTER (15 * MINUTE)

typedef struct {
    Worker worker;
    Systemd systemd;
    int inhibitor;
    Millis next_poll, next_inhibit;
    char approved[sizeof(((Eviction *)0)->id)];
    Error inhibitor_trouble;
} EvictionWatcher;

static json_t *read_notice(void) {
    Error ignored;
    return json_read_file(EVICTION_PATH, NOTICE_FORMAT, &ignored);
}

bool eviction_is_imminent(void) {
    AUTO_JSON json_t *notice = read_notice();
    return notice && wall_now() >= json_time(notice, "interrupt_at");
}

/* A run process passes on only the first signal, however many it gets. */
void eviction_interrupt(const Runs *runs) {
    if (!eviction_is_imminent())
        return;
    for (const Run *run = runs->items; run < runs->items + runs->count; run++)
        if (run->state == RUN_RUNNING && !json_at(run->facts, "interrupted"))
            process_signal(json_process(run->facts, "keeper"), SIGTERM);
}

static bool write_notice(const Eviction *eviction, Millis margin, Error *error) {
    AUTO_JSON json_t *notice =
        json_pack("{si ss ss}", "format", NOTICE_FORMAT, "id", eviction->id, "kind", eviction->kind);
    json_put_time(notice, "due", wall_now() + eviction->left);
    json_put_time(notice, "interrupt_at", wall_now() + eviction->left - margin);
    bool written = json_write_file(EVICTION_PATH, notice, 0644, error);
    supervisor_nudge();
    return written;
}

static bool withdraw_notice(Error *error) {
    if (!file_exists(EVICTION_PATH))
        return true;
    log_event(LOG_NOTICE, "eviction-over", NULL, "the cloud's notice no longer stands");
    return file_remove(EVICTION_PATH, error);
}

/* No run starts once the notice says that time is up, so the runs read after that are all there will be. */
static bool approve(EvictionWatcher *watcher, const Eviction *eviction, Error *error) {
    Fleet *fleet = watcher->worker.services->fleet;
    AUTO(runs_clear) Runs runs = {0};
    if (!write_notice(eviction, eviction->left, error) || !runs_read(RUNS_FOLDER, &runs, error))
        return false;
    if (local_summary(&(Runners){0}, &runs).runs)
        return true;
    log_event(LOG_NOTICE, "eviction-approved", NULL, "drained, so the %s may begin", eviction->kind);
    if (!fleet->approve(fleet, eviction, error))
        return false;
    SET_TEXT(watcher->approved, "%s", eviction->id);
    return true;
}

static bool heed(EvictionWatcher *watcher, const Eviction *eviction, const Local *local, Error *error) {
    AUTO_JSON json_t *notice = read_notice();
    /* The cloud can bring an event forward, as when a peer approves one that names both. */
    bool sooner = wall_now() + eviction->left < json_time(notice, "due") - 2 * SECOND;
    if (sooner || !text_equal(json_text(notice, "id"), eviction->id)) {
        log_event(LOG_WARNING, "eviction", NULL, "the cloud gives notice of a %s in %s", eviction->kind,
                  duration_rough(eviction->left).text);
        if (!write_notice(
                eviction,
                MIN(watcher->worker.supervisor->config.fleet.eviction_margin, eviction->left * 2 / 3), error))
            return false;
    }
    if (!local->closing)
        return systemd_start(&watcher->systemd, COORDINATOR_UNIT, error);
    /* A look from before the notice may be of a drain that has since been called off. With no runner
     * at all, one may be about to be installed, and nothing would keep it closed. */
    return !eviction->own || !local->evicted || !local->units || !local_drained(local) ||
           text_equal(watcher->approved, eviction->id) || approve(watcher, eviction, error);
}

/* A boot removes the notice. So an event that has begun with no notice here is the one that caused the boot.
 */
static bool lies_ahead(const Eviction *eviction) {
    AUTO_JSON json_t *notice = eviction->begun ? read_notice() : NULL;
    return *eviction->id && (!eviction->begun || text_equal(json_text(notice, "id"), eviction->id));
}

static bool poll_cloud(EvictionWatcher *watcher, const Local *local, Error *error) {
    Eviction eviction;
    FleetServices *services = worker_connect(&watcher->worker, error) ? watcher->worker.services : NULL;
    if (services && services->fleet->eviction(services->fleet, services->identity.instance, &eviction, error))
        return lies_ahead(&eviction) ? heed(watcher, &eviction, local, error) : withdraw_notice(error);
    AUTO_JSON json_t *notice = read_notice();
    if (notice && wall_now() > json_time(notice, "due") + STALE_AFTER)
        withdraw_notice(&(Error){0});
    return false;
}

static void inhibit(EvictionWatcher *watcher, bool wanted) {
    if (!wanted)
        close_descriptor(&watcher->inhibitor);
    if (!wanted || watcher->inhibitor >= 0 || monotonic_now() < watcher->next_inhibit)
        return;
    Error error;
    watcher->inhibitor = systemd_inhibit(&watcher->systemd, "a Terraform run is in progress", &error);
    watcher->next_inhibit = watcher->inhibitor < 0 ? monotonic_now() + MINUTE : 0;
    log_trouble(&watcher->inhibitor_trouble, "inhibit-failed", watcher->inhibitor < 0 ? &error : NULL);
}

static Millis work(Worker *worker, const Local *local) {
    EvictionWatcher *watcher = (EvictionWatcher *)worker;
    Millis gap = worker->supervisor->config.fleet.eviction_poll;
    inhibit(watcher, local->runs > 0);
    if (monotonic_now() >= watcher->next_poll) {
        Error error;
        bool ok = gap ? poll_cloud(watcher, local, &error) : withdraw_notice(&error);
        log_trouble(&worker->trouble, "eviction-check-failed", ok ? NULL : &error);
        watcher->next_poll = monotonic_now() + (!gap ? HOUR : ok || local->runs ? gap : MAX(gap, RETRY_GAP));
    }
    return MAX(watcher->next_poll - monotonic_now(), 0);
}

Worker *eviction_watcher_new(Supervisor *supervisor) {
    EvictionWatcher *watcher = xcalloc(1, sizeof(*watcher));
    watcher->worker = (Worker){supervisor, "eviction", work, .wake = PTHREAD_COND_INITIALIZER};
    watcher->inhibitor = -1;
    return &watcher->worker;
}
