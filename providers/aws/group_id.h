#pragma once

#include "providers/fleet.h"

/* The termination hook that Launchpad holds and completes. It touches no other. */
#define HOOK_NAME "launchpad"
#define HOOK_TRANSITION "autoscaling:EC2_INSTANCE_TERMINATING"

typedef struct {
    char region[32], account[16], name[256];
} GroupId;

/* From a group's ARN. */
MUST_USE bool group_id_parse(const char *arn, GroupId *id, Error *error);
