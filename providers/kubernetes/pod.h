/* The pod that this process runs in, as a Platform. */
#pragma once

#include "providers/kubernetes/kube.h"
#include "providers/platform.h"

/* On a protected pod: the label that its budget selects, and the annotation that lists its runs. */
#define PROTECTION_NAME "launchpad-shield"

typedef struct {
    Platform platform;
    Kube kube;
    char *space, *name, *path;
    const char *store_space;
    char scope[64]; /* the namespace's UID, once it is known */
} Pod;

Platform *pod_open(Error *error);
/* Refuses a namesake: ERROR_NOT_FOUND. */
json_t *pod_read(Pod *pod, Error *error);
json_t *pod_read_node(Pod *pod, const char *name, Error *error);

/* protection.c */
MUST_USE bool pod_protect(Platform *platform, const json_t *run, Error *error);
MUST_USE bool pod_unprotect(Platform *platform, const char *run, Error *error);
/* The budgets of the pod's namespace, as a list. */
json_t *pod_budgets(Pod *pod, Error *error);
/* The report for `status`. */
json_t *pod_status(Platform *platform, Error *error);

/* pod_checks.c */
void pod_examine(Platform *platform, Remarks *remarks);
