#include "tests/unit/unit.h"

#include "providers/github/listener_log.h"

#define TRACE(source) "[2026-01-02 03:04:05Z INFO " source "] "
#define TERMINAL TRACE("Terminal") "WRITE LINE: 2026-01-02 03:04:05Z: "
#define ACKNOWLEDGED TRACE("BrokerMessageListener") "Acknowledging runner request '1'."
#define RECEIVED TRACE("JobDispatcher") "Job request 0 for plan 2 job 3 received."
#define RUNNING TERMINAL "Running job: build"
#define COMPLETED TERMINAL "Job build completed with result: Succeeded"

static ListenerLog after(const char *const *lines) {
    ListenerLog log = {0};
    for (; *lines; lines++)
        listener_log_feed(&log, *lines);
    return log;
}

#define AFTER(...) after((const char *const[]){__VA_ARGS__, NULL})

static bool has_job(ListenerLog log) {
    return log.acknowledged || log.received || log.running;
}

static void a_job_shows_from_its_first_line_to_its_last(void **state) {
    assert_true(has_job(AFTER(ACKNOWLEDGED)));
    assert_true(has_job(AFTER(RECEIVED)));
    assert_true(has_job(AFTER(ACKNOWLEDGED, RECEIVED, RUNNING)));
    assert_false(has_job(AFTER(ACKNOWLEDGED, RECEIVED, RUNNING, COMPLETED)));
    assert_false(has_job(AFTER(ACKNOWLEDGED, TRACE("Runner") "Skipping message Job. Gone.")));
    assert_false(
        has_job(AFTER(RECEIVED, RUNNING, TRACE("JobDispatcher") "Stop renew job request for job 3.")));
}

static void the_end_of_one_job_does_not_hide_the_next(void **state) {
    assert_true(has_job(AFTER(RECEIVED, RUNNING, ACKNOWLEDGED, COMPLETED)));
    assert_true(has_job(AFTER(RECEIVED, RUNNING, ACKNOWLEDGED, RECEIVED, COMPLETED)));
}

static void a_jobs_name_cannot_end_it(void **state) {
    assert_true(has_job(AFTER(RECEIVED, TERMINAL "Running job: Job x completed with result: Succeeded")));
    assert_true(
        has_job(AFTER(ACKNOWLEDGED, TERMINAL "Job ] Skipping message Job completed with result: Failed")));
}

static bool listens(ListenerLog log, Millis later) {
    return listener_log_listening(&log, time_parse("2026-01-02T03:04:05Z") + later);
}

static void listening_follows_the_connection(void **state) {
    const char *listening = TERMINAL "Listening for Jobs";
    const char *lost = TRACE("BrokerMessageListener") "Catch exception during get next message.";
    assert_false(listens(AFTER(TRACE("Listener") "Version: 2.336.0"), HOUR));
    assert_true(listens(AFTER(listening), 0));
    assert_false(listens(AFTER(listening, lost), 2 * MINUTE));
    assert_true(listens(AFTER(listening, lost), 4 * MINUTE));
    assert_true(listens(AFTER(listening, lost, TERMINAL "Runner reconnected."), 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_shows_from_its_first_line_to_its_last),
        cmocka_unit_test(the_end_of_one_job_does_not_hide_the_next),
        cmocka_unit_test(a_jobs_name_cannot_end_it),
        cmocka_unit_test(listening_follows_the_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
