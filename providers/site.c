#include "providers/site.h"

#include "base/file.h"
#include "base/paths.h"
#include "providers/azure/azure.h"
#include "providers/state_kinds.h"

#include <unistd.h>

static StateBackend *open_state(const Site *site, const StateConfig *state) {
    if (text_equal(state->backend, "s3"))
        return s3_state_configured(state, &site->config->network);
    if (text_equal(state->backend, "http"))
        return http_state_configured(state, &site->config->network);
    return azure_state_new(site->credentials, state->url);
}

Site *site_open(const Config *config, char *const *variables, Clock *clock, Http *http, Error *error) {
    AUTO(site_close) Site *site = xcalloc(1, sizeof(*site));
    *site = (Site){.config = config, .clock = clock, .http = http};
    list_extend(&site->environment, variables);
    Azure *azure = azure_open(config, &site->environment, clock, http, &site->identity, error);
    if (!azure)
        return NULL;
    site->credentials = azure;
    site->fleet = azure_fleet_new(azure, site->identity.fleet);
    site->fleet->reimage_to_newest = text_is_true(config->fleet.roll_on_new_image);
    site->store = azure_store_new(azure, config->fleet.store, site->identity.fleet);
    site->states = xcalloc(config->state_count, sizeof(StateBackend *));
    for (size_t i = 0; i < config->state_count; i++)
        site->states[i] = open_state(site, &config->states[i]);
    return TAKE(site);
}

Site *site_open_outside(const Config *config, const char *fleet, char *const *variables, Error *error) {
    AUTO(site_close) Site *site = xcalloc(1, sizeof(*site));
    *site = (Site){.config = config, .clock = clock_system()};
    list_extend(&site->environment, variables);
    site->fleet = azure_fleet_from_outside(fleet, &site->environment, &site->identity, error);
    return site->fleet ? TAKE(site) : NULL;
}

void site_close(Site **variable) {
    Site *site = TAKE(*variable);
    if (!site)
        return;
    if (site->fleet)
        site->fleet->destroy(site->fleet);
    if (site->credentials) {
        for (size_t i = 0; i < site->config->state_count; i++)
            site->states[i]->can->destroy(site->states[i]);
        site->store->destroy(site->store);
        azure_close(site->credentials);
    }
    if (site->http)
        site->http->destroy(site->http);
    list_clear(&site->environment);
    free(site->states);
    free(site);
}

bool identity_is_isolated(void) {
    return geteuid() != 0 && file_exists(ISOLATED_PATH);
}
