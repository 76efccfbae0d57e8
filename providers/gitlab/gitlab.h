/* GitLab's runner: a systemd unit holds one manager, which runs any number of jobs, here or elsewhere. */
#pragma once

#include "base/http.h"
#include "providers/runner_kinds.h"

#define MANAGER_NAME "gitlab-runner"

/* What a manager says on its `listen_address`. */
typedef struct {
    char address[64]; /* empty until it has answered there */
    Millis next_ask;
    bool connected; /* GitLab has accepted a request for a job */
    size_t jobs;
    char job_url[256];
} Account;

/* What is remembered about a unit between looks. */
typedef struct {
    char unit[256];
    ProcessId process;
    bool jobs_are_root;
    Account account;
} Manager;

typedef struct {
    RunnerService service;
    Systemd *systemd;
    NetworkConfig network;
    Http *http;
    Manager *managers;
    size_t manager_count;
} GitLab;

/* job.c. Jobs call the same program to upload artifacts, so the name is not enough. */
bool gitlab_is_manager(const Process *process);
bool gitlab_is_job_url(const char *url);

/* account.c. If the manager does not answer, its last account stands. */
void account_update(Account *account, ProcessId manager, Http *http);
void account_read_jobs(Account *account, const char *list);
bool account_shows_connection(const char *metrics);
