/* A platform that rolls its own containers, as seen from inside one. For one thread. */
#pragma once

#include "providers/container.h"
#include "providers/fleet.h"
#include "providers/store.h"

/* What has become of another container. */
typedef struct {
    bool gone;                     /* by the platform's account */
    Millis linger;                 /* for how long it can still run after that */
    bool namesake;                 /* a third container has its host name now */
    char sign[STORE_VERSION_SIZE]; /* changes for as long as it runs, if the platform can tell */
    char evidence[300];
} Fate;

typedef struct Platform {
    /* For claims: {"id", "scope", ...}. Within one scope, each container can learn the others' fates. It has
     * the id even if the platform does not answer. */
    json_t *(*container)(struct Platform *platform);
    void (*fate)(struct Platform *platform, const json_t *container, Fate *fate);
    /* What this container depends on, for the guard: see terraform/guard/rules.h. */
    json_t *(*dependencies)(struct Platform *platform, Error *error);
    /* ERROR_NOT_FOUND if there is none. The store must not outlive the platform. */
    Store *(*store)(struct Platform *platform, const char *folder, Error *error);
    /* `run` has its "id", "job_url" and "processes". The protection stays while any of those lives. */
    bool (*protect)(struct Platform *platform, const json_t *run, Error *error);
    /* For that run, unless NULL, and for those that have died. */
    bool (*unprotect)(struct Platform *platform, const char *run, Error *error);
    /* Called every few seconds during a run. True once the platform has begun to end this container. */
    bool (*attend)(struct Platform *platform);
    void (*examine)(struct Platform *platform, Remarks *remarks);
    void (*destroy)(struct Platform *platform);
    /* The report for `status`, on a platform whose own controller rolls the containers. Else NULL. */
    json_t *(*status)(struct Platform *platform, Error *error);
    struct Foundry *app;          /* the app that Launchpad rolls, or NULL */
    char name[256], instance[64]; /* for people */
} Platform;

/* That of platform_name. Needs no network. */
Platform *platform_open(Error *error);
void platform_close(Platform **platform);
/* Adds to the remarks whether the store can be written. */
void platform_examine_store(Platform *platform, const char *fix, Remarks *remarks);
