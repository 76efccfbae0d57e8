#include "providers/fleet.h"

const char *call_name(Call call) {
    return call == CALL_UPGRADE ? "upgrade" : "reimage";
}

const Instance *fleet_view_find(const FleetView *view, const char *id) {
    for (size_t i = 0; i < view->count; i++)
        if (text_equal(view->instances[i].id, id))
            return &view->instances[i];
    return NULL;
}

void fleet_view_clear(FleetView *view) {
    free(view->instances);
    *view = (FleetView){0};
}
