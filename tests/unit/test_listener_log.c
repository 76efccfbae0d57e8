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
    return listener_log_has_job_coming(&log, time_parse("2026-01-02T03:04:05Z")) || log.running;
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

#define LISTENING TERMINAL "Listening for Jobs"
#define BY_BROKER TRACE("BrokerMessageListener") "Session created."
#define CREDENTIALS TRACE("CredentialManager") "GetCredentialProvider"
#define REQUEST_ENDED TRACE("BrokerServer") "Catch exception during request"

static void a_job_shows_without_an_acknowledgement(void **state) {
    assert_false(has_job(AFTER(BY_BROKER, CREDENTIALS, LISTENING)));
    assert_true(has_job(AFTER(BY_BROKER, LISTENING, CREDENTIALS)));
    assert_false(has_job(AFTER(BY_BROKER, LISTENING, CREDENTIALS, RECEIVED, RUNNING, COMPLETED)));
    assert_false(has_job(AFTER(BY_BROKER, LISTENING, CREDENTIALS, TRACE("Runner") "Skipping message Job.")));
    assert_false(has_job(AFTER(BY_BROKER, LISTENING, CREDENTIALS,
                               TRACE("BrokerMessageListener") "Connection to Broker Server recreated.")));
    ListenerLog log = AFTER(BY_BROKER, LISTENING, CREDENTIALS);
    assert_false(listener_log_has_job_coming(&log, time_parse("2026-01-02T03:10:00Z")));
}

static void the_older_listener_loads_credentials_for_each_poll(void **state) {
    const char *message = TRACE("MessageListener") "Message '7' received from session '1'.";
    assert_false(has_job(AFTER(LISTENING, CREDENTIALS)));
    assert_false(
        has_job(AFTER(BY_BROKER, TRACE("MessageListener") "Session created.", LISTENING, CREDENTIALS)));
    assert_true(has_job(AFTER(LISTENING, message, TRACE("ConfigurationStore") "stored True", CREDENTIALS)));
    assert_false(has_job(AFTER(LISTENING, message,
                               TRACE("JobDispatcher") "Job cancellation request 3 received.", CREDENTIALS)));
}

static void a_dropped_poll_or_one_failed_attempt_is_no_outage(void **state) {
    const char *cancelled =
        TRACE("BrokerServer") "System.Threading.Tasks.TaskCanceledException: The operation was canceled.";
    const char *cause = TRACE("BrokerServer") "System.IO.IOException: Unable to read data";
    assert_true(listens(AFTER(LISTENING, REQUEST_ENDED, cancelled, cause), 0));
    assert_true(
        listens(AFTER(LISTENING, TRACE("GitHubActionsService") "Attempt 1 of GET request to /message"), 0));
    assert_false(
        listens(AFTER(LISTENING, TRACE("GitHubActionsService") "Attempt 2 of GET request to /message"), 0));
}

/* A request that meets 503s fails after about 55 seconds, and a poll is five of them. */
static void no_runner_listens_at_any_time_of_an_outage(void **state) {
    ListenerLog log = AFTER(LISTENING);
    for (int request = 1; request <= 50; request++) {
        time_t at = time_parse("2026-01-02T03:04:05Z") / SECOND + 55L * request;
        char stamp[32];
        strftime(stamp, sizeof(stamp), "%F %TZ", gmtime(&at));
        AUTO_FREE char *first =
            xasprintf("[%s ERR  %s", stamp,
                      request % 5 ? "BrokerServer] Catch exception during request"
                                  : "BrokerMessageListener] Catch exception during get next message.");
        AUTO_FREE char *second =
            xasprintf("[%s ERR  BrokerServer] System.Exception: ServiceUnavailable", stamp);
        listener_log_feed(&log, first);
        listener_log_feed(&log, second);
        assert_false(listener_log_listening(&log, (at + 54) * SECOND));
    }
}

static void a_refused_listener_no_longer_listens(void **state) {
    assert_false(
        listens(AFTER(LISTENING, TRACE("Terminal") "WRITE ERROR: An error occurred: deprecated"), 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_shows_from_its_first_line_to_its_last),
        cmocka_unit_test(the_end_of_one_job_does_not_hide_the_next),
        cmocka_unit_test(a_jobs_name_cannot_end_it),
        cmocka_unit_test(listening_follows_the_connection),
        cmocka_unit_test(a_job_shows_without_an_acknowledgement),
        cmocka_unit_test(the_older_listener_loads_credentials_for_each_poll),
        cmocka_unit_test(a_dropped_poll_or_one_failed_attempt_is_no_outage),
        cmocka_unit_test(no_runner_listens_at_any_time_of_an_outage),
        cmocka_unit_test(a_refused_listener_no_longer_listens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
