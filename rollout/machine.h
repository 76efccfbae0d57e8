/* What the supervisor and the coordinator both know of the real machine. */
#pragma once

#include "rollout/host.h"
#include "run/folder.h"

/* A random id on the OS disk, made on first use. A new one is the only proof of a reimage. */
char *install_id(Error *error);
char *host_name(void);
MUST_USE bool latch_outdated(Error *error);

/* An operator's command, for a minute at most. `name` is its key in the configuration. */
MUST_USE bool shell_run(const char *name, const char *command, char *const *variables, Error *error);

Local local_summary(const Runners *runners, const Runs *runs);
bool local_same(const Local *a, const Local *b);

MUST_USE bool marker_read(Marker *marker, Error *error);
MUST_USE bool marker_write(const Marker *marker, Error *error);
