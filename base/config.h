/* launchpad.conf. Text that is not set is NULL. */
#pragma once

#include "base/json.h"

#define AZURE_METADATA_URL "http://169.254.169.254"

typedef struct {
    char *provider, *store, *id, *runner, *health_command, *admin_group;
    char *automatic; /* "true", "false", or NULL to let the fleet's size decide */
    char *isolate_identity;
    int64_t runners, max_attempts, max_reimages_per_day;
    Millis patience, drain_timeout, quiet_period, operation_timeout, health_timeout;
    Millis poll_interval, check_interval, protection_linger, credential_lifetime, lock_alert;
} FleetConfig;

typedef struct {
    char *name, *backend, *url, *fleet_key;
    char *region, *dynamodb_table, *dynamodb_url, *credentials_file, *encrypt, *kms_key_id;
    char *lock_url, *unlock_url, *lock_method, *unlock_method, *update_method, *username, *password_file;
} StateConfig;

typedef struct {
    char *cloud, *auth, *client_id, *tenant_id, *client_secret_file, *oidc_token_file, *oidc_audience;
    char *metadata_url, *resource_manager_url, *login_url;
} AzureConfig;

typedef struct {
    char *proxy, *no_proxy, *ca_file;
} NetworkConfig;

typedef struct {
    FleetConfig fleet;
    AzureConfig azure;
    NetworkConfig network;
    StateConfig *states;
    size_t state_count;
} Config;

/* Reads PATH, then PATH.d/NAME.conf in order. Every error is ERROR_USAGE, and names the file and the line. */
MUST_USE bool config_load(Config *config, const char *path, Error *error);
MUST_USE bool config_parse(Config *config, const Buf *text, const char *name, Error *error);
void config_defaults(Config *config);
/* {"fleet": {...}, "state NAME": {...}}, with the proxy's password hidden. */
json_t *config_to_json(const Config *config);
void config_clear(Config *config);
