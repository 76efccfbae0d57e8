/* Requests to Azure Resource Manager about one scale set. */
#pragma once

#include "providers/azure/azure.h"
#include "providers/azure/devops.h"

#define API_VERSION "api-version=2024-11-01"

typedef struct {
    Fleet fleet;
    Azure *azure;
    char *url;
    struct Flexible *flexible; /* NULL for a Uniform set, and from outside until the first view */
    bool owns_session;
    char remedy[400]; /* for an upgrade mode that is not Manual */
    DevOpsSigns devops;
    char last_read[64]; /* the instance, and whether its disk is ephemeral */
    bool ephemeral;
} ScaleSet;

/* This and arm_patch refuse to change a set that Azure DevOps manages. */
MUST_USE bool arm_send(ScaleSet *set, const char *method, const char *url, const char *body, HttpReply *reply,
                       Error *error);
/* Only for a read, or to lift a protection, which Azure DevOps does not support. */
MUST_USE bool arm_send_to_any(ScaleSet *set, const char *method, const char *url, const char *body,
                              HttpReply *reply, Error *error);
/* With `version`, unless that is empty, only while the resource has that etag. */
MUST_USE bool arm_patch(ScaleSet *set, const char *body, const char *version, HttpReply *reply, Error *error);
json_t *arm_get(ScaleSet *set, const char *url, Error *error);
/* The entries of every page. */
json_t *arm_list(ScaleSet *set, const char *url, Error *error);
/* How much of the set's URL leads to its group's Microsoft.Compute. */
int arm_compute_length(const ScaleSet *set);
char *arm_instance_url(const ScaleSet *set, const char *id, const char *tail);
/* The same, but in a Flexible set that of the plain machine. */
char *arm_machine_url(const ScaleSet *set, const char *id, const char *tail);
/* Azure's words for a failure, with no more of a script's output than its last lines, and with whatever looks
 * like a secret hidden. */
char *arm_tell_failure(const char *message);

/* For an error's code. The other codes for extensions are faults of a handler, which a new disk has too. */
static inline bool arm_blames_script(const char *code) {
    return TEXT_IS_ONE_OF(code, "VMExtensionProvisioningError", "VMExtensionProvisioningTimeout");
}

/* NULL if the reply began no operation. */
char *arm_handle(const HttpReply *reply);
MUST_USE bool arm_poll(ScaleSet *set, const char *handle, Operation *operation, HttpReply *reply,
                       Error *error);
/* Waits for the operation that `reply` began, if any, and leaves the last answer there. */
MUST_USE bool arm_await(ScaleSet *set, Millis timeout, HttpReply *reply, Error *error);

void scale_set_read_machine(const json_t *vm, const char *id, Instance *instance);
bool scale_set_newer_image(Fleet *fleet, const char *id, char **version, Error *error);
bool scale_set_eviction(Fleet *fleet, const char *id, Eviction *eviction, Error *error);
bool scale_set_approve(Fleet *fleet, const Eviction *eviction, Error *error);
bool scale_set_autoscalers(Fleet *fleet, List *names, Error *error);
bool scale_set_permissions(Fleet *fleet, unsigned features, Permissions *permissions, Error *error);
bool scale_set_run_script(Fleet *fleet, const char *id, const char *script, Millis timeout, Buf *out,
                          Error *error);

/* Before each poll of an operation that Launchpad waits for, unless Azure advises a time. */
static inline Millis arm_poll_gap(Millis waited) {
    return SECOND + waited;
}
