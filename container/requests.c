#include "container/requests.h"

#include "adoption/doctor.h"
#include "container/app.h"
#include "providers/kubernetes/pod.h"
#include "rollout/report.h"

Platform *container_open(const char *app, Error *error) {
    return app ? foundry_open(app, error) : platform_open(error);
}

static json_t *examine(Platform *platform) {
    Site site = {0};
    SET_TEXT(site.identity.fleet, "%s", platform->name);
    Doctor doctor = {&site, .instance = text_or(platform->instance, NULL)};
    Remarks remarks = {0};
    platform->examine(platform, &remarks);
    if (platform->examine == foundry_examine)
        app_examine((Foundry *)platform, &remarks);
    doctor_remark(&doctor, &remarks);
    return doctor_conclude(&doctor);
}

static bool is_shielded(const json_t *status, const char *id) {
    JSON_EACH (each, json_at(status, "instances"))
        if (text_equal(json_text(each, "id"), id))
            return json_flag(each, "protected");
    return false;
}

static json_t *unprotect(Platform *platform, Error *error) {
    AUTO_JSON json_t *before = pod_status(platform, error);
    json_t *after = before && platform->unshield(platform, NULL, error) ? pod_status(platform, error) : NULL;
    if (is_shielded(after, platform->instance)) {
        error_set(error, ERROR_REFUSED,
                  "this pod has a live run. Wait for it, or end it with: launchpadctl cancel RUN");
        json_decref(TAKE(after));
    }
    json_put_flag(after, "lifted", is_shielded(before, platform->instance));
    return after;
}

static json_t *serve_pod(Platform *platform, const char *op, Error *error) {
    if (text_equal(op, "status"))
        return pod_status(platform, error);
    if (text_equal(op, "unprotect"))
        return unprotect(platform, error);
    error_set(error, ERROR_USAGE,
              "on Kubernetes the runners' controller rolls the pods, so there is no '%s' here", op);
    return NULL;
}

json_t *container_serve(Platform *platform, const json_t *request, const char *by, Error *error) {
    const char *op = json_text(request, "op");
    if (text_equal(op, "doctor"))
        return examine(platform);
    json_t *reply = platform->examine == pod_examine ? serve_pod(platform, op, error)
                                                     : app_serve((Foundry *)platform, request, by, error);
    if (!reply)
        return NULL;
    json_put_int(reply, "format", REPORT_FORMAT);
    json_put_text(reply, "fleet", platform->name);
    json_put_text(reply, "instance", text_or(platform->instance, NULL));
    if (!json_at(reply, "now"))
        json_put_time(reply, "now", wall_now());
    return reply;
}
