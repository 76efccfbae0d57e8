#include "providers/site.h"

#include "base/file.h"
#include "base/paths.h"
#include "providers/aws/group.h"
#include "providers/azure/azure.h"
#include "providers/state_kinds.h"

#include <unistd.h>

static StateBackend *open_state(const Site *site, const StateConfig *state) {
    if (text_equal(state->backend, "s3"))
        return s3_state_configured(state, site->config);
    if (text_equal(state->backend, "http"))
        return http_state_configured(state, &site->config->network);
    return azure_state_new(site->credentials, state->url);
}

static bool open_azure(Site *site, Error *error) {
    const Config *config = site->config;
    Azure *azure = azure_open(config, &site->environment, site->clock, site->http, &site->identity, error);
    if (!azure)
        return false;
    site->credentials = azure;
    site->fleet = azure_fleet_new(azure, site->identity.fleet);
    site->fleet->reimage_to_newest = text_is_true(config->fleet.roll_on_new_image);
    site->store = azure_store_new(azure, config->fleet.store, site->identity.fleet);
    return true;
}

static bool open_aws(Site *site, const char *id, Error *error) {
    site->fleet = aws_fleet_open(site->config, id, &site->environment, site->http, &site->identity, error);
    if (site->fleet && site->config->fleet.store)
        site->store = aws_store_new(site->fleet, site->config->fleet.store);
    return site->fleet != NULL;
}

Site *site_open(const Config *config, char *const *variables, Clock *clock, Http *http, Error *error) {
    AUTO(site_close) Site *site = xcalloc(1, sizeof(*site));
    *site = (Site){.config = config, .clock = clock, .http = http};
    list_extend(&site->environment, variables);
    if (!(text_equal(config->fleet.provider, "aws") ? open_aws(site, config->fleet.id, error)
                                                    : open_azure(site, error)))
        return NULL;
    site->states = xcalloc(config->state_count, sizeof(StateBackend *));
    for (size_t i = 0; i < config->state_count; i++)
        site->states[i] = open_state(site, &config->states[i]);
    return TAKE(site);
}

Site *site_open_outside(const Config *config, const char *fleet, char *const *variables, Error *error) {
    AUTO(site_close) Site *site = xcalloc(1, sizeof(*site));
    *site = (Site){.config = config, .clock = clock_system()};
    list_extend(&site->environment, variables);
    if (text_after(fleet + strspn(fleet, " \t"), "arn:")) {
        site->http = http_new(&config->network);
        return open_aws(site, fleet, error) ? TAKE(site) : NULL;
    }
    if (!fleet_id_parse(fleet, &site->identity, error))
        return NULL;
    site->fleet = azure_fleet_from_outside(fleet, &site->environment, &site->identity, error);
    return site->fleet ? TAKE(site) : NULL;
}

void site_close(Site **variable) {
    Site *site = TAKE(*variable);
    if (!site)
        return;
    for (size_t i = 0; site->states && i < site->config->state_count; i++)
        site->states[i]->can->destroy(site->states[i]);
    if (site->store)
        site->store->destroy(site->store);
    if (site->fleet)
        site->fleet->destroy(site->fleet);
    if (site->credentials)
        azure_close(site->credentials);
    if (site->http)
        site->http->destroy(site->http);
    list_clear(&site->environment);
    free(site->states);
    free(site);
}

bool identity_is_isolated(void) {
    return geteuid() != 0 && file_exists(ISOLATED_PATH);
}
