#include "rollout/app/app.h"

json_t *app_active_deployments(Foundry *foundry, Error *error) {
    return foundry_list(foundry, error, "/v3/deployments?app_guids=%s&status_values=ACTIVE", foundry->app);
}

/* The reply to its creation may have been lost, and then only the label finds it. */
static bool find_deployment(Foundry *foundry, AppView *view, Error *error) {
    const json_t *document = view->record.document;
    const char *guid = json_text(document, "deployment");
    if (view->record.phase < APP_DEPLOYING)
        return true;
    if (foundry_is_guid(guid))
        return (view->deployment = foundry_get(foundry, error, "/v3/deployments/%s", guid)) ||
               error->kind == ERROR_NOT_FOUND;
    AUTO_JSON json_t *found =
        foundry_list(foundry, error, "/v3/deployments?app_guids=%s&label_selector=" ROUND_LABEL "%%3D%s",
                     foundry->app, json_text(document, "round"));
    view->deployment = json_incref(json_array_get(found, 0));
    return found && (!view->deployment || foundry_is_guid(json_text(view->deployment, "guid")) ||
                     FAIL(error, ERROR_FAILED, "Cloud Foundry lists a deployment with no GUID"));
}

/* One that cannot be understood says nothing of a closed intake, but shows that there may be jobs. */
static bool add_presence(Store *store, json_t *instance, Error *error) {
    AUTO_FREE char *key = app_presence_key(json_text(instance, "id"));
    AUTO(stored_clear) Stored stored = {0};
    if (!store->get(store, key, &stored, error))
        return false;
    AUTO_JSON json_t *presence = *stored.version ? json_parse(&stored.body, key, error) : NULL;
    if (*stored.version)
        json_object_set_new(instance, "presence",
                            presence && json_check_format(presence, APP_FORMAT, key, error) ? TAKE(presence)
                                                                                            : json_object());
    return true;
}

bool app_view_take(Foundry *foundry, Store *store, AppView *view, Error *error) {
    AUTO_JSON json_t *active =
        find_deployment(foundry, view, error) ? app_active_deployments(foundry, error) : NULL;
    view->instances = active ? foundry_instances(foundry, foundry->app, error) : NULL;
    JSON_EACH (each, active)
        view->contested |= !text_equal(json_text(each, "guid"), json_text(view->deployment, "guid"));
    JSON_EACH (each, view->instances)
        if (json_text(each, "id") && !add_presence(store, each, error))
            return false;
    return view->instances != NULL;
}

void app_view_clear(AppView *view) {
    app_record_clear(&view->record);
    json_decref(view->instances);
    json_decref(view->deployment);
    *view = (AppView){0};
}
