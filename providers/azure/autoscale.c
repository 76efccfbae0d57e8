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
