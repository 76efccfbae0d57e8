/* Closing and opening this machine's intake, so that either can be finished after a crash or a boot. */
#pragma once

#include "providers/runner.h"

MUST_USE bool intake_close(RunnerService *service, Error *error);
/* Keeps the closed runners from starting while the marker exists: an upgrade may reboot the machine. */
MUST_USE bool intake_seal(RunnerService *service, Systemd *systemd, Error *error);
/* Removes the marker too. */
MUST_USE bool intake_open(RunnerService *service, Systemd *systemd, Error *error);
/* For when the coordinator has ended. Opens intake unless the marker exists. */
MUST_USE bool intake_release(RunnerService *service, Systemd *systemd, Error *error);
