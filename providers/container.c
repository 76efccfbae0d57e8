#include "providers/container.h"

const char *platform_name(void) {
    if (!text_empty(getenv(POD_UID_VARIABLE)))
        return "kubernetes";
    return text_empty(getenv(APP_VARIABLE)) ? NULL : "cloudfoundry";
}

bool platform_ends_with_job(void) {
    return !text_empty(getenv(POD_UID_VARIABLE));
}

const char *platform_setup_advice(void) {
    return getenv("KUBERNETES_SERVICE_HOST")
               ? "to protect this pod, set it up as deploy/kubernetes/values.yaml does"
               : NULL;
}
