#pragma once

#include "supervisor/supervisor.h"

/* The whole HTTP reply to what a client has sent so far, or NULL if more must come first. */
char *monitor_reply(Supervisor *supervisor, const Buf *input);
