#include "cli/fleet.h"

#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"
#include "rollout/force.h"
#include "rollout/machine.h"

#include <pwd.h>
#include <unistd.h>

static bool open_site(Link *link, Error *error) {
    const char *path = link->options->config;
    if (!path && !file_exists(CONFIG_PATH))
        return FAIL(error, ERROR_USAGE,
                    "%s, and there is no " CONFIG_PATH
                    ". Run this on an instance of the fleet, or pass --config FILE",
                    error->text);
    if (!path)
        say("%s. Asking the cloud directly; this instance takes no turn without its supervisor", error->text);
    config_clear(&link->config);
    if (!config_load(&link->config, text_or(path, CONFIG_PATH), error))
        return false;
    link->control.site =
        site_open(&link->config, environ, clock_system(), http_new(&link->config.network), error);
    return link->control.site != NULL;
}

static json_t *force_directly(Site *site, const char *instance, const char *by, Error *error) {
    if (text_equal(instance, site->identity.instance))
        error_set(error, ERROR_REFUSED,
                  "an instance cannot force itself without its supervisor. Start launchpad.service");
    else if (force_reimage(site, instance, by, error))
        return json_pack("{si ss}", "format", 1, "forced", instance);
    return NULL;
}

json_t *link_ask(Link *link, const json_t *request, Error *error) {
    if (!link->options->config && !link->control.site) {
        json_t *reply = supervisor_ask(request, 3 * MINUTE, error);
        if (reply || error->kind != ERROR_UNAVAILABLE || link->supervised) {
            link->supervised = true;
            return reply;
        }
    }
    if (!link->control.site && !open_site(link, error))
        return NULL;
    const struct passwd *user = getpwuid(getuid());
    AUTO_FREE char *host = host_name();
    AUTO_FREE char *by = xasprintf("%s@%s", user ? user->pw_name : "unknown", host);
    if (text_equal(json_text(request, "op"), "force"))
        return force_directly(link->control.site, json_text(request, "instance"), by, error);
    return control_serve(&link->control, request, by, error);
}

json_t *link_ask_once(const Options *options, const char *op, Error *error) {
    AUTO(link_clear) Link link = {.options = options};
    AUTO_JSON json_t *request = message_new(op);
    json_put_text(request, "reason", options->reason);
    return link_ask(&link, request, error);
}

void link_clear(Link *link) {
    control_clear(&link->control);
    site_close(&link->control.site);
    config_clear(&link->config);
}
