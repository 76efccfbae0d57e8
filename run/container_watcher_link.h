/* How the run process talks to the container watcher, which protects a run's pod or app for as long as the
 * run lasts. Like the recorder, it is a process of its own, so that it outlives a run process that is killed.
 *
 * They talk in lines of JSON on its standard input. Each message has the run's "id". "protect" also has
 * "runs", "job_url" and "keeper", and its reply has "dependencies". "lift" ends the protection. A reply has
 * "problem" if that did not work. */
#pragma once

#include "run/process.h"

/* Both do nothing outside a container. The first returns the exit code that ends the run, or 0. */
int container_watcher_start(RunProcess *run);
void container_watcher_stop(RunProcess *run);

/* container_watcher.c: the watcher's own side. */
int container_watcher_main(void);
