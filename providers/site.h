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
void site_close(Site **site);

static inline Millis site_now(const Site *site) {
    return site->clock->now(site->clock) + site->skew;
}
