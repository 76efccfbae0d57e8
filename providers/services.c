#include "providers/services.h"

#include "base/file.h"
#include "base/paths.h"
#include "providers/aws/group.h"
#include "providers/azure/azure.h"
#include "providers/state_kinds.h"

#include <unistd.h>

static StateBackend *open_state(const FleetServices *services, const StateConfig *state) {
    if (text_equal(state->backend, "s3"))
        return s3_state_configured(state, services->config);
    if (text_equal(state->backend, "http"))
        return http_state_configured(state, &services->config->network);
    return azure_state_new(services->credentials, state->url);
}

static bool open_azure(FleetServices *services, Error *error) {
    const Config *config = services->config;
    Azure *azure = azure_open(config, &services->environment, services->clock, services->http,
                              &services->identity, error);
    if (!azure)
        return false;
    services->credentials = azure;
    services->fleet = azure_fleet_new(azure, services->identity.fleet);
    services->fleet->reimage_to_newest = text_is_true(config->fleet.roll_on_new_image);
    services->store = azure_store_new(azure, config->fleet.store, services->identity.fleet);
    return true;
}

static bool open_aws(FleetServices *services, const char *id, Error *error) {
    services->fleet = aws_fleet_open(services->config, id, &services->environment, services->http,
                                     &services->identity, error);
    if (services->fleet && services->config->fleet.store)
        services->store = aws_store_new(services->fleet, services->config->fleet.store);
    return services->fleet != NULL;
}

FleetServices *services_open(const Config *config, char *const *variables, Clock *clock, Http *http,
                             Error *error) {
    AUTO(services_close) FleetServices *services = xcalloc(1, sizeof(*services));
    *services = (FleetServices){.config = config, .clock = clock, .http = http};
    list_extend(&services->environment, variables);
    if (!(text_equal(config->fleet.provider, "aws") ? open_aws(services, config->fleet.id, error)
                                                    : open_azure(services, error)))
        return NULL;
    services->states = xcalloc(config->state_count, sizeof(StateBackend *));
    for (size_t i = 0; i < config->state_count; i++)
        services->states[i] = open_state(services, &config->states[i]);
    return TAKE(services);
}

FleetServices *services_open_outside(const Config *config, const char *fleet, char *const *variables,
                                     Error *error) {
    AUTO(services_close) FleetServices *services = xcalloc(1, sizeof(*services));
    *services = (FleetServices){.config = config, .clock = clock_system()};
    list_extend(&services->environment, variables);
    if (text_after(fleet + strspn(fleet, " \t"), "arn:")) {
        services->http = http_new(&config->network);
        return open_aws(services, fleet, error) ? TAKE(services) : NULL;
    }
    if (!fleet_id_parse(fleet, &services->identity, error))
        return NULL;
    services->fleet = azure_fleet_from_outside(fleet, &services->environment, &services->identity, error);
    return services->fleet ? TAKE(services) : NULL;
}

/* The other session keeps the first fleet, whose credentials the store may be borrowing. */
void services_separate_fleet(FleetServices *services) {
    FleetServices *other = services_open(services->config, services->environment.items, services->clock,
                                         http_new(&services->config->network), &(Error){0});
    if (!other)
        return;
    Fleet *first = services->fleet;
    services->fleet = other->fleet;
    other->fleet = first;
    services->fleet_session = other;
}

void services_close(FleetServices **variable) {
    FleetServices *services = TAKE(*variable);
    if (!services)
        return;
    for (size_t i = 0; services->states && i < services->config->state_count; i++)
        services->states[i]->can->destroy(services->states[i]);
    if (services->store)
        services->store->destroy(services->store);
    if (services->fleet)
        services->fleet->destroy(services->fleet);
    if (services->credentials)
        azure_close(services->credentials);
    if (services->http)
        services->http->destroy(services->http);
    list_clear(&services->environment);
    free(services->states);
    free(services);
}

bool identity_is_isolated(void) {
    return geteuid() != 0 && file_exists(ISOLATED_PATH);
}
