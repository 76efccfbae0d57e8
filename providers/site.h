/* Everything outside the machine that one fleet uses, as the configuration names it. For one thread. */
#pragma once

#include "base/http.h"
#include "providers/fleet.h"
#include "providers/state.h"
#include "providers/store.h"

typedef struct Site {
    const Config *config;
    Clock *clock;
    Identity identity;
    Fleet *fleet;
    Store *store;
    StateBackend **states; /* one for each of config->states */
    Millis skew;           /* the store's clock minus ours, so that all instances agree on deadlines */
    Http *http;
    List environment;
    void *credentials;
} Site;

/* Asks the metadata service who we are, unless the configuration names the fleet. Takes `http`.
 * `variables` may hold credentials, and may be NULL. */
Site *site_open(const Config *config, char *const *variables, Clock *clock, Http *http, Error *error);
/* The cloud's API alone, with the credentials in `variables`: no store, and no states. */
Site *site_open_outside(const Config *config, const char *fleet, char *const *variables, Error *error);
void site_close(Site **site);

/* isolate_identity keeps this process from the metadata service. */
bool identity_is_isolated(void);

static inline Millis site_now(const Site *site) {
    return site->clock->now(site->clock) + site->skew;
}
