#include "providers/fleet.h"

const char *call_name(Call call) {
    return (const char *const[]){"upgrade", "reimage", "remove"}[call];
}

const Instance *fleet_view_find(const FleetView *view, const char *id) {
    for (size_t i = 0; i < view->count; i++)
        if (text_equal(view->instances[i].id, id))
            return &view->instances[i];
    return NULL;
}

const Instance *fleet_view_require(const FleetView *view, const char *id, Error *error) {
    const Instance *instance = fleet_view_find(view, id);
    if (!instance)
        error_set(error, ERROR_USAGE, "the fleet has no instance '%s'. See: launchpadctl status", id);
    return instance;
}

void fleet_view_clear(FleetView *view) {
    free(view->instances);
    *view = (FleetView){0};
}
