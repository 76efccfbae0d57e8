#include "base/config_keys.h"

#include "base/period.h"

#include <arpa/inet.h>
#include <strings.h>

#define FLEET(key, kind, ...)                                                                                \
    { "fleet", #key, kind, offsetof(Config, fleet.key), __VA_ARGS__ }
#define AZURE(key, kind, ...)                                                                                \
    { "azure", #key, kind, offsetof(Config, azure.key), __VA_ARGS__ }
#define AWS(key, kind, ...)                                                                                  \
    { "aws", #key, kind, offsetof(Config, aws.key), __VA_ARGS__ }
#define NETWORK(key, kind)                                                                                   \
    { "network", #key, kind, .offset = offsetof(Config, network.key) }
#define STATE(key, kind, ...)                                                                                \
    { "state", #key, kind, offsetof(StateConfig, key), __VA_ARGS__ }

#define NOTIFY(key, kind, ...)                                                                               \
    { "notify", #key, kind, offsetof(Config, notify.key), __VA_ARGS__ }
#define CAPACITY(key, kind, ...)                                                                             \
    { "capacity", #key, kind, offsetof(Config, capacity.key), __VA_ARGS__ }
#define PERIOD(section, key, kind, ...)                                                                      \
    { section, #key, kind, offsetof(PeriodConfig, key), __VA_ARGS__ }
#define PERIOD_KEYS(section)                                                                                 \
    PERIOD(section, start, VALUE_TIME, .required = true),                                                    \
        PERIOD(section, end, VALUE_TIME, .required = true),                                                  \
        PERIOD(section, repeat, VALUE_CHOICE, .fallback = "never",                                           \
               .choices = "never, daily, weekly, monthly, yearly"),                                          \
        PERIOD(section, until, VALUE_TIME, .fallback = NULL),                                                \
        PERIOD(section, time_zone, VALUE_ZONE, .fallback = "UTC")

static const NamedSection named_sections[] = {
    {"state", offsetof(Config, states), offsetof(Config, state_count), sizeof(StateConfig)},
    {"window", offsetof(Config, windows), offsetof(Config, window_count), sizeof(PeriodConfig)},
    {"freeze", offsetof(Config, freezes), offsetof(Config, freeze_count), sizeof(PeriodConfig)},
    {"override", offsetof(Config, overrides), offsetof(Config, override_count), sizeof(PeriodConfig)},
};

const ConfigKey config_keys[] = {
    FLEET(provider, VALUE_CHOICE, .fallback = "azure", .choices = "azure, aws"),
    FLEET(store, VALUE_CONTAINER, .required = true),
    FLEET(id, VALUE_TEXT, .fallback = NULL),
    FLEET(runner, VALUE_CHOICE, .fallback = "github", .choices = "github, gitlab"),
    FLEET(runners, VALUE_COUNT, .fallback = "0"),
    {"fleet", "auto", VALUE_FLAG, .offset = offsetof(Config, fleet.automatic)},
    FLEET(patience, VALUE_DURATION, .fallback = "10m"),
    FLEET(drain_timeout, VALUE_DURATION, .fallback = "1h", .least = SECOND),
    FLEET(quiet_period, VALUE_DURATION, .fallback = "10m", .least = SECOND),
    FLEET(operation_timeout, VALUE_DURATION, .fallback = "30m", .least = SECOND),
    FLEET(health_timeout, VALUE_DURATION, .fallback = "20m", .least = SECOND),
    FLEET(health_command, VALUE_TEXT, .fallback = NULL),
    FLEET(max_attempts, VALUE_COUNT, .fallback = "3", .least = 1),
    FLEET(max_reimages_per_day, VALUE_COUNT, .fallback = "10", .least = 1),
    FLEET(poll_interval, VALUE_DURATION, .fallback = "15s", .least = 100),
    FLEET(check_interval, VALUE_DURATION, .fallback = "5m", .least = SECOND),
    FLEET(protection_linger, VALUE_DURATION, .fallback = "1m"),
    FLEET(credential_lifetime, VALUE_DURATION, .fallback = "35m", .least = SECOND),
    FLEET(lock_alert, VALUE_DURATION, .fallback = "1h", .least = SECOND),
    FLEET(admin_group, VALUE_TEXT, .fallback = "launchpad-admin"),
    FLEET(isolate_identity, VALUE_FLAG, .fallback = "false"),
    FLEET(spare, VALUE_FLAG, .fallback = "false"),
    FLEET(roll_on_new_image, VALUE_FLAG, .fallback = "false"),
    FLEET(max_disk_age, VALUE_DURATION, .fallback = "0"),
    FLEET(eviction_poll, VALUE_DURATION, .fallback = "1s"),
    FLEET(eviction_margin, VALUE_DURATION, .fallback = "1m", .least = SECOND),
    STATE(backend, VALUE_CHOICE, .fallback = "azurerm", .choices = "azurerm, s3, http"),
    STATE(url, VALUE_CONTAINER, .required = true),
    STATE(fleet_key, VALUE_TEXT, .fallback = NULL),
    STATE(region, VALUE_TEXT, .required = true, .backend = "s3"),
    STATE(credentials_file, VALUE_PATH, .backend = "s3"),
    STATE(dynamodb_table, VALUE_TEXT, .backend = "s3"),
    STATE(dynamodb_url, VALUE_URL, .backend = "s3"),
    STATE(encrypt, VALUE_FLAG, .backend = "s3"),
    STATE(kms_key_id, VALUE_TEXT, .backend = "s3"),
    STATE(lock_url, VALUE_URL, .backend = "http"),
    STATE(unlock_url, VALUE_URL, .backend = "http"),
    STATE(lock_method, VALUE_TEXT, .backend = "http"),
    STATE(unlock_method, VALUE_TEXT, .backend = "http"),
    STATE(update_method, VALUE_TEXT, .backend = "http"),
    STATE(username, VALUE_TEXT, .backend = "http"),
    STATE(password_file, VALUE_PATH, .backend = "http"),
    AZURE(cloud, VALUE_CHOICE, .choices = "public, usgovernment, china"),
    AZURE(auth, VALUE_CHOICE, .choices = "managed-identity, oidc, client-secret, az-login"),
    AZURE(client_id, VALUE_TEXT, .fallback = NULL),
    AZURE(tenant_id, VALUE_TEXT, .fallback = NULL),
    AZURE(client_secret_file, VALUE_PATH, .fallback = NULL),
    AZURE(oidc_token_file, VALUE_PATH, .fallback = NULL),
    AZURE(oidc_audience, VALUE_TEXT, .fallback = NULL),
    AZURE(metadata_url, VALUE_URL, .fallback = METADATA_URL),
    AZURE(resource_manager_url, VALUE_URL, .fallback = NULL),
    AZURE(login_url, VALUE_URL, .fallback = NULL),
    AWS(role_arn, VALUE_TEXT, .fallback = NULL),
    AWS(web_identity_token_file, VALUE_PATH, .fallback = NULL),
    AWS(credentials_file, VALUE_PATH, .fallback = NULL),
    AWS(metadata_url, VALUE_URL, .fallback = METADATA_URL),
    AWS(endpoint_url, VALUE_URL, .fallback = NULL),
    NETWORK(proxy, VALUE_PROXY),
    NETWORK(proxy_credentials_file, VALUE_PATH),
    NETWORK(proxy_ca_file, VALUE_PATH),
    NETWORK(no_proxy, VALUE_TEXT),
    NETWORK(ca_file, VALUE_PATH),
    NETWORK(debug, VALUE_FLAG),
    NOTIFY(webhook_file, VALUE_PATH, .fallback = NULL),
    NOTIFY(webhook_format, VALUE_CHOICE, .choices = "slack, teams, json"),
    NOTIFY(command, VALUE_TEXT, .fallback = NULL),
    NOTIFY(github_repository, VALUE_TEXT, .fallback = NULL),
    NOTIFY(github_api_url, VALUE_URL, .fallback = "https://api.github.com"),
    NOTIFY(github_token_file, VALUE_PATH, .fallback = NULL),
    NOTIFY(github_app_id, VALUE_TEXT, .fallback = NULL),
    NOTIFY(github_app_key_file, VALUE_PATH, .fallback = NULL),
    {"monitor", "listen", VALUE_ADDRESS, .offset = offsetof(Config, monitor.listen)},
    PERIOD_KEYS("window"),
    PERIOD_KEYS("freeze"),
    CAPACITY(min_runners, VALUE_COUNT, .fallback = "1"),
    CAPACITY(max_runners, VALUE_COUNT, .least = 1),
    CAPACITY(runners_per_instance, VALUE_COUNT, .fallback = "0"),
    CAPACITY(metric, VALUE_CHOICE, .fallback = "busy", .choices = "busy, jobs, busy-then-jobs, none"),
    CAPACITY(scale_up_threshold, VALUE_DECIMAL, .fallback = "0.8"),
    CAPACITY(scale_down_threshold, VALUE_DECIMAL, .fallback = "0.3"),
    CAPACITY(scale_up_factor, VALUE_DECIMAL, .fallback = NULL),
    CAPACITY(scale_down_factor, VALUE_DECIMAL, .fallback = NULL),
    CAPACITY(scale_up_adjustment, VALUE_NUMERAL, .least = 1),
    CAPACITY(scale_down_adjustment, VALUE_NUMERAL, .least = 1),
    CAPACITY(scale_down_delay, VALUE_DURATION, .fallback = "10m"),
    CAPACITY(interval, VALUE_DURATION, .fallback = "1m", .least = SECOND),
    CAPACITY(labels, VALUE_TEXT, .fallback = NULL),
    CAPACITY(github_repositories, VALUE_TEXT, .fallback = NULL),
    CAPACITY(github_api_url, VALUE_URL, .fallback = "https://api.github.com"),
    CAPACITY(github_token_file, VALUE_PATH, .fallback = NULL),
    CAPACITY(github_app_id, VALUE_TEXT, .fallback = NULL),
    CAPACITY(github_app_key_file, VALUE_PATH, .fallback = NULL),
    PERIOD_KEYS("override"),
    PERIOD("override", min_runners, VALUE_NUMERAL, .fallback = NULL),
};
const size_t config_key_count = COUNT(config_keys);
_Static_assert(COUNT(config_keys) <= CONFIG_KEY_LIMIT, "raise CONFIG_KEY_LIMIT");

const NamedSection *named_section(const char *kind) {
    for (size_t i = 0; i < COUNT(named_sections); i++)
        if (text_equal(named_sections[i].kind, kind))
            return &named_sections[i];
    return NULL;
}

size_t named_count(const NamedSection *section, const Config *config) {
    return *(const size_t *)((const char *)config + section->count);
}

void *named_item(const NamedSection *section, const Config *config, size_t index) {
    char *items = NULL;
    memcpy(&items, (const char *)config + section->items, sizeof(items));
    return items + index * section->size;
}

void *named_add(const NamedSection *section, Config *config, const char *name) {
    size_t *count = (size_t *)((char *)config + section->count);
    char *items = grow_array(*count ? named_item(section, config, 0) : NULL, *count, section->size);
    memcpy((char *)config + section->items, &items, sizeof(items));
    char **item = named_item(section, config, (*count)++);
    *item = xstrdup(name);
    return item;
}

bool socket_address_parse(const char *text, struct sockaddr_in *address) {
    const char *colon = strrchr(text, ':');
    AUTO_FREE char *host = colon ? xstrndup(text, (size_t)(colon - text)) : NULL;
    int64_t port = 0;
    if (!colon || !text_to_number(colon + 1, &port) || port < 1 || port > UINT16_MAX)
        return false;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    return inet_pton(AF_INET, text_equal_nocase(host, "localhost") ? "127.0.0.1" : host,
                     &address->sin_addr) == 1;
}

static bool is_number(const ConfigKey *key) {
    return key->type == VALUE_COUNT || key->type == VALUE_DURATION;
}

static bool set_number(const ConfigKey *key, int64_t *field, const char *value, Error *error) {
    if (key->type != VALUE_DURATION) {
        if (text_to_number(value, field) && *field >= key->least && *field <= 1000)
            return true;
        return FAIL(error, ERROR_USAGE, "'%s' is not a whole number from %d to 1000", value, (int)key->least);
    }
    if (!duration_parse(value, field, error))
        return false;
    return *field >= key->least || FAIL(error, ERROR_USAGE, "'%s' is too short. Use at least %s", value,
                                        duration_text(key->least).text);
}

static bool is_local_host(const char *authority) {
    AUTO_FREE char *host = xstrndup(authority, strcspn(authority, ":/"));
    unsigned char address[4];
    if (inet_pton(AF_INET, host, address) == 1)
        return address[0] == 127 || (address[0] == 169 && address[1] == 254);
    return text_equal_nocase(host, "localhost");
}

/* The messages never quote the value: a rejected URL often holds a secret. */
static bool clean_url(const ConfigKey *key, char *url, Error *error) {
    while (text_ends(url, "/"))
        url[strlen(url) - 1] = '\0';
    if (key->type == VALUE_CONTAINER && strncasecmp(url, "s3://", 5) == 0) {
        *url = 's';
        AUTO_FREE char *bucket = xstrndup(url + 5, strcspn(url + 5, "/"));
        return (text_is_word(bucket, ".-") && text_is_word(url + 5, "/._-") && !strstr(url + 5, "//")) ||
               FAIL(error, ERROR_USAGE,
                    "write s3://BUCKET or s3://BUCKET/FOLDER, with letters, digits and . _ -");
    }
    bool secure = strncasecmp(url, "https://", 8) == 0;
    if (!secure && !(strncasecmp(url, "http://", 7) == 0 && is_local_host(url + 7)))
        return FAIL(error, ERROR_USAGE, "the URL must start with https://, since tokens are sent to it");
    if (strpbrk(url, "?@"))
        return FAIL(error, ERROR_USAGE,
                    "the URL must hold no password, query or SAS token. Launchpad signs in as set in [azure] "
                    "or [aws]");
    if (!text_is_word(url, ":/.-_~%$"))
        return FAIL(error, ERROR_USAGE,
                    "the URL holds a space or another character that cannot be part of it");
    const char *path = strchr(url + (secure ? 8 : 7), '/');
    if (key->type == VALUE_CONTAINER && !path)
        return FAIL(error, ERROR_USAGE,
                    "the URL names no container. Write it as "
                    "https://ACCOUNT.blob.core.windows.net/CONTAINER, or s3://BUCKET");
    return true;
}

static bool is_choice(const ConfigKey *key, char *text) {
    for (char *c = text_lower(text); *c; c++)
        if (*c == '_')
            *c = '-';
    AUTO_FREE char *all = xasprintf(", %s, ", key->choices);
    AUTO_FREE char *one = xasprintf(", %s, ", text);
    return text_is_word(text, "-") && strstr(all, one);
}

static const char *flag_word(char *text) {
    if (text_in(text_lower(text), (const char *const[]){"true", "yes", "on", "1", NULL}))
        return "true";
    return text_in(text, (const char *const[]){"false", "no", "off", "0", NULL}) ? "false" : NULL;
}

static bool is_decimal(const char *text) {
    char *end = NULL;
    return strspn(text, "0123456789.") == strlen(text) && strtod(text, &end) <= 1000 && end != text && !*end;
}

bool config_key_set(const ConfigKey *key, void *base, const char *value, Error *error) {
    void *field = (char *)base + key->offset;
    if (is_number(key))
        return set_number(key, field, value, error);
    AUTO_FREE char *text = xstrdup(value);
    if (key->type == VALUE_CHOICE && !is_choice(key, text))
        return FAIL(error, ERROR_USAGE, "'%s' is not supported. Use one of: %s", value, key->choices);
    if (key->type == VALUE_FLAG && !flag_word(text))
        return FAIL(error, ERROR_USAGE, "'%s' is neither true nor false", value);
    if (key->type == VALUE_NUMERAL && !set_number(key, &(int64_t){0}, value, error))
        return false;
    if (key->type == VALUE_DECIMAL && !is_decimal(text))
        return FAIL(error, ERROR_USAGE, "'%s' is not a number from 0 to 1000. Write it as 0.8, with a point",
                    value);
    if (key->type == VALUE_TIME && !local_time_parse(text, &(LocalTime){0}, error))
        return false;
    if (key->type == VALUE_ZONE && !zone_check(text, error))
        return false;
    if (key->type == VALUE_ADDRESS && !socket_address_parse(text, &(struct sockaddr_in){0}))
        return FAIL(error, ERROR_USAGE, "write an IPv4 address and a port, as in 127.0.0.1:9739");
    if (key->type == VALUE_PATH && text[0] != '/')
        return FAIL(error, ERROR_USAGE, "this must be the full path of a file, starting with /");
    if ((key->type == VALUE_URL || key->type == VALUE_CONTAINER) && !clean_url(key, text, error))
        return false;
    free_pointer(field);
    *(char **)field = xstrdup(key->type == VALUE_FLAG ? flag_word(text) : text);
    return true;
}

void config_defaults(Config *config) {
    *config = (Config){0};
    Error error;
    for (const ConfigKey *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->fallback && !named_section(key->section) &&
            !config_key_set(key, config, key->fallback, &error))
            abort();
}

void config_split(const char *value, List *items) {
    AUTO_FREE char *copy = xstrdup(value);
    for (char *rest = copy, *item; (item = strsep(&rest, ","));)
        if (*text_trim(item))
            list_add(items, text_trim(item));
}

const char *config_metadata_url(const Config *config) {
    return text_equal(config->fleet.provider, "aws") ? config->aws.metadata_url : config->azure.metadata_url;
}

static void put_value(json_t *section, const ConfigKey *key, const void *base) {
    const void *field = (const char *)base + key->offset;
    if (key->type == VALUE_COUNT) {
        json_put_int(section, key->name, *(const int64_t *)field);
        return;
    }
    if (key->type == VALUE_DURATION) {
        json_put_text(section, key->name, duration_text(*(const Millis *)field).text);
        return;
    }
    const char *text = *(char *const *)field;
    const char *host = text && key->type == VALUE_PROXY ? strrchr(text, '@') : NULL;
    AUTO_FREE char *hidden = host ? xasprintf("(hidden)%s", host) : NULL;
    if (text && key->type == VALUE_FLAG)
        json_put_flag(section, key->name, text_equal(text, "true"));
    else
        json_put_text(section, key->name, text_or(hidden, text));
}

bool config_key_applies(const ConfigKey *key, const void *item) {
    return !key->backend || text_equal(key->backend, ((const StateConfig *)item)->backend);
}

json_t *config_to_json(const Config *config) {
    json_t *root = json_object();
    for (const ConfigKey *key = config_keys; key < config_keys + config_key_count; key++) {
        const NamedSection *named = named_section(key->section);
        if (!named && (config->capacity.on || !text_equal(key->section, "capacity")))
            put_value(json_child(root, key->section), key, config);
        for (size_t i = 0; named && i < named_count(named, config); i++) {
            char **item = named_item(named, config, i);
            AUTO_FREE char *title = xasprintf("%s %s", key->section, *item);
            if (config_key_applies(key, item))
                put_value(json_child(root, title), key, item);
        }
    }
    return root;
}

void config_clear(Config *config) {
    for (const ConfigKey *key = config_keys; key < config_keys + config_key_count; key++) {
        const NamedSection *named = named_section(key->section);
        if (!named && !is_number(key))
            free_pointer((char *)config + key->offset);
        for (size_t i = 0; named && !is_number(key) && i < named_count(named, config); i++)
            free_pointer((char *)named_item(named, config, i) + key->offset);
    }
    for (const NamedSection *named = named_sections; named < named_sections + COUNT(named_sections);
         named++) {
        for (size_t i = 0; i < named_count(named, config); i++)
            free_pointer(named_item(named, config, i));
        free_pointer((char *)config + named->items);
    }
    *config = (Config){0};
}
