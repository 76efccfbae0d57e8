/* GitHub's runner: a systemd unit holds one Runner.Listener, which starts one Runner.Worker for each job. */
#pragma once

#include "providers/github/listener_log.h"
#include "providers/github/memory.h"
#include "providers/runner_kinds.h"

#define LISTENER_NAME "Runner.Listener"
#define WORKER_NAME "Runner.Worker"

/* What is remembered about a unit between looks. */
typedef struct {
    char unit[256];
    char *root;
    Memory memory;
    ListenerLog log;
    ProcessId settled; /* the Listener whose settings are in `memory` */
    ProcessId worker;
    char job_url[256];
    Millis frozen_since;
    ProcessId dismissed; /* a Listener that was told to stop, and is closing its session */
} Known;

typedef struct {
    RunnerService service;
    Systemd *systemd;
    Known *known;
    size_t known_count;
} GitHub;

bool github_look(RunnerService *service, Runners *runners, Error *error);
Known *github_known(GitHub *github, const char *unit);
Hooks github_hooks(RunnerService *service, const Runner *runner);
