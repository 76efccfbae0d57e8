#include "providers/azure/arm.h"

#include "base/encoding.h"

#define PAGE_LIMIT 100

/* A setting lives in the resource group of what it scales. */
bool scale_set_autoscalers(Fleet *fleet, List *names, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    const char *id = url_path(set->url), *rest = strcasestr(set->url, "/providers/Microsoft.Compute/");
    AUTO_FREE char *url =
        xasprintf("%.*s/providers/Microsoft.Insights/autoscalesettings?api-version=2022-10-01",
                  (int)(rest - set->url), set->url);
    AUTO_FREE char *own = url_decode(id);
    AUTO_FREE char *own_url = xasprintf("%s?" API_VERSION, set->url);
    AUTO_JSON json_t *definition = arm_get(set, own_url, error);
    /* It boots more than were asked for, and deletes those that come last, whatever job they have taken. */
    if (json_flag(definition, "properties.overprovision"))
        list_add(names, "the scale set's overprovision");
    for (int pages = 0; !text_empty(url) && pages < PAGE_LIMIT; pages++) {
        AUTO_JSON json_t *page = arm_get(set, url, error);
        if (!page)
            return false;
        JSON_EACH (setting, json_at(page, "value"))
            if (json_flag(setting, "properties.enabled") &&
                text_equal_nocase(json_text(setting, "properties.targetResourceUri"), own))
                list_addf(names, "the autoscale setting %s", text_or(json_text(setting, "name"), "?"));
        free(url);
        url = url_same_origin(text_or(json_text(page, "nextLink"), ""), set->url)
                  ? xstrdup(json_text(page, "nextLink"))
                  : NULL;
    }
    return true;
}
