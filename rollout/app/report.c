/* An app's `status`, and what `doctor` says of its instances. */
#include "rollout/app/app.h"

static const char *activity(const json_t *instance) {
    if (!text_equal(json_text(instance, "state"), "RUNNING"))
        return json_text(instance, "state");
    if (!json_at(instance, "presence"))
        return "unknown";
    if (json_text(instance, "presence.closed_for"))
        return "drained";
    if (json_int(instance, "presence.jobs"))
        return "busy";
    return json_flag(instance, "presence.listening") ? "idle" : "not listening";
}

static json_t *describe(const json_t *instance) {
    json_t *row = json_object();
    AUTO_FREE char *state = text_lower(xstrdup(activity(instance)));
    json_put_text(row, "id", json_text(instance, "id"));
    json_put_text(row, "state", state);
    json_put_flag(row, "supervised", json_at(instance, "presence") != NULL);
    json_put_int(row, "jobs", json_int(instance, "presence.jobs"));
    json_put_text(row, "job_url", json_text(instance, "presence.job_url"));
    return row;
}

static const char *headline(const AppView *view, AppDecision *next) {
    const json_t *document = view->record.document;
    Reason *reason = &next->reason;
    if (view->record.phase == APP_HELD)
        return next->drained ? "drained" : "draining";
    if (view->record.phase > APP_DRAINING || (view->record.phase && !json_at(document, "pause")))
        return "rolling";
    if (!view->record.phase && json_at(document, "failure")) {
        *reason = (Reason){.needs_person = true,
                           .remedy = "see 'cf logs', stage another droplet, and run: launchpadctl rollout"};
        READ_TEXT(reason->text, document, "failure.reason");
        return "halted";
    }
    if (!json_at(document, "pause"))
        return "idle";
    *reason = (Reason){.needs_person = view->record.phase != APP_IDLE, .remedy = "launchpadctl resume"};
    SET_TEXT(reason->text, "%s (%s)", text_or(json_text(document, "pause.reason"), "no reason given"),
             text_or(json_text(document, "pause.by"), "?"));
    return "paused";
}

json_t *app_report(const AppView *view, const AppSettings *settings) {
    const json_t *document = view->record.document;
    AppDecision next = app_decide(view, settings);
    json_t *report =
        json_pack("{ss ss s[]}", "platform", "cloudfoundry", "state", headline(view, &next), "instances");
    json_put_time(report, "now", view->record.now);
    json_put_text(report, "summary", next.reason.text);
    json_put_time(report, "since", json_time(document, "since"));
    json_put_text(report, "job_url", text_or(next.reason.job_url, NULL));
    json_put_text(report, "remedy", text_or(next.reason.remedy, NULL));
    json_put_flag(report, "needs_person", next.reason.needs_person);
    json_put_text(report, "phase", json_text(document, "phase"));
    json_put_text(report, "deployment", json_text(document, "deployment"));
    json_object_set(report, "request",
                    json_at(document, "request") ? json_at(document, "request") : json_null());
    int64_t outdated = 0;
    JSON_EACH (each, view->instances) {
        json_array_append_new(json_at(report, "instances"), describe(each));
        outdated += view->record.phase == APP_DRAINING ||
                    json_lists(json_at(document, "old"), json_text(each, "process"));
    }
    json_put_int(report, "outdated", outdated);
    return report;
}

void app_examine(Foundry *foundry, Remarks *remarks) {
    Error error;
    AUTO_JSON json_t *request = json_pack("{ss}", "op", "status");
    AUTO_JSON json_t *report = app_serve(foundry, request, "doctor", &error);
    if (!report)
        remarks_add(remarks, "instances", "correct that, and run this again", true, "%s", error.text);
    JSON_EACH (each, json_at(report, "instances")) {
        const char *state = json_text(each, "state"), *id = text_or(json_text(each, "id"), "?");
        if (text_equal(state, "unknown"))
            remarks_add(remarks, "instances",
                        "make launchpadd the start command, as deploy/cloudfoundry/manifest.yml does", true,
                        "%s has no supervisor, so no rollout can drain it", id);
        else
            remarks_add(remarks, "instances",
                        TEXT_IS_ONE_OF(state, "idle", "busy", "drained") ? NULL : "see: cf logs", false,
                        "%s is %s", id, state);
    }
}
