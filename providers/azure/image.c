/* A newer image behind "latest" changes no model, so Azure calls no instance outdated for it. */
#include "providers/azure/arm.h"

#include "base/encoding.h"

static char *part(const json_t *vm, const char *path) {
    return url_encode(text_or(json_text(vm, path), ""), "");
}

static int version_compare(const char *a, const char *b) {
    for (char *left = NULL, *right = NULL; *a || *b;
         a = left + (*left != '\0'), b = right + (*right != '\0')) {
        unsigned long long x = strtoull(a, &left, 10), y = strtoull(b, &right, 10);
        if (x != y)
            return x < y ? -1 : 1;
    }
    return 0;
}

bool scale_set_newer_image(Fleet *fleet, const char *id, char **version, Error *error) {
    ScaleSet *set = (ScaleSet *)fleet;
    AUTO_FREE char *own_url = arm_instance_url(set, id, "?");
    AUTO_JSON json_t *vm = arm_get(set, own_url, error);
    const json_t *image = json_at(vm, "properties.storageProfile.imageReference");
    const char *running = json_text(image, "exactVersion");
    if (!text_equal_nocase(json_text(image, "version"), "latest") || !running ||
        !json_text(image, "publisher"))
        return vm != NULL;
    AUTO_FREE char *location = part(vm, "location");
    AUTO_FREE char *publisher = part(image, "publisher");
    AUTO_FREE char *offer = part(image, "offer");
    AUTO_FREE char *sku = part(image, "sku");
    /* All of them: an order by name would make 1.10 older than 1.9. */
    AUTO_FREE char *url = xasprintf("%.*s/providers/Microsoft.Compute/locations/%s/publishers/%s/"
                                    "artifacttypes/vmimage/offers/%s/skus/%s/versions?" API_VERSION,
                                    (int)(strcasestr(set->url, "/resourceGroups/") - set->url), set->url,
                                    location, publisher, offer, sku);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (!arm_send(set, "GET", url, NULL, &reply, error))
        return FAIL_WITHIN(error, "cannot list the image's versions");
    AUTO_JSON json_t *versions = json_loads(buf_text(&reply.body), 0, NULL);
    const char *newest = running;
    JSON_EACH (each, versions) {
        const char *name = json_text(each, "name");
        if (text_is_word(name, ".") && version_compare(name, newest) > 0)
            newest = name;
    }
    *version = newest == running ? NULL : xstrdup(newest);
    return true;
}
