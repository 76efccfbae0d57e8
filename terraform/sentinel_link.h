/* The keeper's side of the sentinel: the process that speaks to a container's platform for as long as a run
 * lasts. It is apart for the scribe's reasons.
 *
 * They talk in lines of JSON on its standard input. Each message has the run's "id".
 *   "shield"   with "runs", "job_url" and "keeper". The reply has "ground", and "problem" if there is no
 * shield "lift"     the reply has "problem" if the shield stays */
#pragma once

#include "terraform/keeper.h"

/* Both do nothing outside a container. The first returns the exit code that ends the run, or 0. */
int sentinel_start(Keeper *keeper);
void sentinel_stop(Keeper *keeper);
