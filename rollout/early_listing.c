#include "rollout/early_listing.h"

static void *list_fleet(void *context) {
    EarlyListing *early = context;
    Fleet *fleet = early->services->fleet;
    early->listed = fleet->view(fleet, &early->view, &early->error);
    return NULL;
}

bool early_listing_begin(EarlyListing *early, FleetServices *services) {
    early->services = services;
    if (!services->fleet_session || pthread_create(&early->thread, NULL, list_fleet, early) != 0)
        early->services = NULL;
    return early->services != NULL;
}

static void join(EarlyListing *early) {
    if (early->services)
        pthread_join(early->thread, NULL);
    early->services = NULL;
}

bool early_listing_end(EarlyListing *early, Census *census, Error *error) {
    FleetServices *services = early->services;
    /* This instance's presence is the one that can be read before the list is known. */
    Instance self = {0};
    Presence own = {0};
    SET_TEXT(self.id, "%s", services->identity.instance);
    census_clear(census);
    if (!presence_load(services, &self, &own, error))
        return false;
    join(early);
    if (!early->listed) {
        *error = early->error;
        return false;
    }
    census->view = early->view;
    early->view = (FleetView){0};
    if (census_refresh(services, census, &own, error))
        return true;
    census_clear(census);
    return false;
}

void early_listing_clear(EarlyListing *early) {
    join(early);
    fleet_view_clear(&early->view);
}
