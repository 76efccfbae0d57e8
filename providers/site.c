#include "providers/site.h"

#include "providers/azure/azure.h"

Site *site_open(const Config *config, Clock *clock, Http *http, Error *error) {
    AUTO(site_close) Site *site = xcalloc(1, sizeof(*site));
    *site = (Site){.config = config, .clock = clock, .http = http};
    Azure *azure = azure_open(config, clock, http, &site->identity, error);
    if (!azure)
        return NULL;
    site->credentials = azure;
    site->fleet = azure_fleet_new(azure, site->identity.fleet);
    site->store = azure_store_new(azure, config->fleet.store, site->identity.fleet);
    site->states = xcalloc(config->state_count, sizeof(StateBackend *));
    for (size_t i = 0; i < config->state_count; i++)
        site->states[i] = azure_state_new(azure, config->states[i].url);
    return TAKE(site);
}

void site_close(Site **variable) {
    Site *site = TAKE(*variable);
    if (!site)
        return;
    if (site->credentials) {
        for (size_t i = 0; i < site->config->state_count; i++)
            site->states[i]->destroy(site->states[i]);
        site->store->destroy(site->store);
        site->fleet->destroy(site->fleet);
        azure_close(site->credentials);
    }
    site->http->destroy(site->http);
    free(site->states);
    free(site);
}
