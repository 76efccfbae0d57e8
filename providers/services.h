/* Everything outside the machine that one fleet uses, as the configuration names it. For one thread. */
#pragma once

#include "base/http.h"
#include "providers/fleet.h"
#include "providers/state.h"
#include "providers/store.h"

typedef struct FleetServices {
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
    struct FleetServices *fleet_session; /* see services_separate_fleet */
} FleetServices;

/* Asks the metadata service who we are, unless the configuration names the fleet. Takes `http`.
 * `variables` may hold credentials, and may be NULL. */
FleetServices *services_open(const Config *config, char *const *variables, Clock *clock, Http *http,
                             Error *error);
/* The cloud's API alone, with the credentials in `variables`: no store, and no states. */
FleetServices *services_open_outside(const Config *config, const char *fleet, char *const *variables,
                                     Error *error);
/* Gives `fleet` connections and credentials of its own for the life of the process, so that a second thread
 * may use it. If that fails, `fleet_session` stays NULL. */
void services_separate_fleet(FleetServices *services);
void services_close(FleetServices **services);

/* isolate_identity keeps this process from the metadata service. */
bool identity_is_isolated(void);

static inline Millis services_now(const FleetServices *services) {
    return services->clock->now(services->clock) + services->skew;
}
