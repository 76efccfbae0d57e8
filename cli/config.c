#include "cli/cli.h"

#include "base/paths.h"
#include "base/period.h"
#include "providers/fleet.h"

static void print_setting(const char *key, const json_t *value) {
    const char *text = json_string_value(value);
    if (json_is_null(value))
        printf("# %s is not set\n", key);
    else if (json_is_boolean(value))
        printf("%s = %s\n", key, json_is_true(value) ? "true" : "false");
    else if (!text)
        printf("%s = %lld\n", key, (long long)json_integer_value(value));
    else if (strpbrk(text, "#;") && !strchr(text, '"'))
        printf("%s = \"%s\"\n", key, text);
    else
        printf("%s = %s\n", key, text);
}

static int show_config(const Options *options) {
    const char *path = options->operands.count ? options->operands.items[0] : CONFIG_PATH;
    AUTO(config_clear) Config config = {0};
    Identity identity;
    Error error;
    if (!config_load(&config, path, &error))
        return say_error(&error);
    if (config.fleet.id && !fleet_id_parse(config.fleet.id, &identity, &error)) {
        error_prefix(&error, "%s: 'id' in [fleet]", path);
        return say_error(&error);
    }
    AUTO_JSON json_t *settings = config_to_json(&config);
    if (options->json) {
        print_json(settings);
        return EXIT_DONE;
    }
    const char *name = NULL, *key = NULL, *gap = "";
    json_t *section = NULL, *value = NULL;
    json_object_foreach (settings, name, section) {
        printf("%s[%s]\n", gap, name);
        json_object_foreach (section, key, value)
            print_setting(key, value);
        gap = "\n";
    }
    Millis now = wall_now(), opens = schedule_opens(&config, now);
    if (opens != now)
        printf("\n# %s%.*s\n",
               opens ? "The next reimage may begin at "
                     : "No reimage may begin: every remaining [window] lies within a [freeze]",
               opens ? 48 : 0, time_text(opens).text);
    return EXIT_DONE;
}

const Command command_config = {
    "config",
    show_config,
    "json ",
    0,
    1,
    "[--json] [FILE]",
    "Check a configuration file and print the settings in effect",
    "FILE is " CONFIG_PATH " by default. After a change, run: systemctl restart launchpad",
};
