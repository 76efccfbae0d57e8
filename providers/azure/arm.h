/* Requests to Azure Resource Manager about one scale set. */
#pragma once

#include "providers/azure/azure.h"

#define API_VERSION "api-version=2024-11-01"

typedef struct {
    Fleet fleet;
    Azure *azure;
    char *url;
    bool owns_session;
} ScaleSet;

MUST_USE bool arm_send(ScaleSet *set, const char *method, const char *url, const char *body, HttpReply *reply,
                       Error *error);
json_t *arm_get(ScaleSet *set, const char *url, Error *error);
char *arm_instance_url(const ScaleSet *set, const char *id, const char *tail);
void arm_drop_script_output(char *message);

/* NULL if the reply began no operation. */
char *arm_handle(const HttpReply *reply);
MUST_USE bool arm_poll(ScaleSet *set, const char *handle, Operation *operation, HttpReply *reply,
                       Error *error);
/* Waits for the operation that `reply` began, if any, and leaves the last answer there. */
MUST_USE bool arm_await(ScaleSet *set, Millis timeout, HttpReply *reply, Error *error);

bool scale_set_permissions(Fleet *fleet, Permissions *permissions, Error *error);
bool scale_set_run_script(Fleet *fleet, const char *id, const char *script, Millis timeout, Buf *out,
                          Error *error);
