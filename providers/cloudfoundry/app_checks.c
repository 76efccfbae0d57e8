/* What `doctor` says of a manager's app. */
#include "providers/cloudfoundry/foundry.h"

bool foundry_check_gate(Foundry *foundry, Error *error) {
    AUTO_JSON json_t *process = foundry_get(foundry, error, "/v3/apps/%s/processes/web", foundry->app);
    if (!process && error->kind == ERROR_NOT_FOUND)
        return FAIL(error, ERROR_USAGE,
                    "these credentials see no app %s with a web process. Check its GUID and their role",
                    foundry->app);
    return process && ((text_equal(json_text(process, "readiness_health_check.type"), "http") &&
                        text_equal(json_text(process, "readiness_health_check.data.endpoint"), READY_PATH)) ||
                       FAIL(error, ERROR_REFUSED,
                            "the app has no readiness check, so a deployment would stop the old instances "
                            "for a droplet that does not work. Set readiness-health-check-type: http and "
                            "readiness-health-check-http-endpoint: " READY_PATH));
}

void foundry_examine(Platform *platform, Remarks *remarks) {
    Error error;
    if (foundry_check_gate((Foundry *)platform, &error))
        remarks_add(remarks, "health-gate", NULL, false,
                    "a deployment waits until each new instance is healthy");
    else if (error.kind == ERROR_REFUSED)
        remarks_add(remarks, "health-gate", "push with deploy/cloudfoundry/manifest.yml", true, "%s",
                    error.text);
    else
        remarks_add(remarks, "api",
                    "give the app a space developer's credentials, and let the proxy pass the API and UAA",
                    true, "%s", error.text);
    platform_examine_store(
        platform, "bind an S3 service that takes conditional writes, and let the app reach it", remarks);
}
