/* The run process's side of the container watcher: the process that speaks to a container's platform for as
 * long as a run lasts. It is apart for the recorder's reasons.
 *
 * They talk in lines of JSON on its standard input. Each message has the run's "id". "protect" also has
 * "runs", "job_url" and "keeper", and its reply has "dependencies". "lift" ends the protection. A reply has
 * "problem" if that did not work. */
#pragma once

#include "run/process.h"

/* Both do nothing outside a container. The first returns the exit code that ends the run, or 0. */
int container_watcher_start(RunProcess *run);
void container_watcher_stop(RunProcess *run);

/* container_watcher.c. The container watcher, which a run process starts in a container. See
 * run/container_watcher_link.h. */
int container_watcher_main(void);
