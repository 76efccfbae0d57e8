/* From a Blob container to its account, and to the private way there. */
#include "terraform/guard/footing.h"

#define ACCOUNTS "azurerm_storage_account|Microsoft.Storage/storageAccounts"
#define CONTAINERS                                                                                           \
    "azurerm_storage_container|azurerm_storage_data_lake_gen2_filesystem|"                                   \
    "Microsoft.Storage/storageAccounts/blobServices/containers"
#define ENDPOINTS "azurerm_private_endpoint|Microsoft.Network/privateEndpoints"
#define CONNECTED                                                                                            \
    "private_service_connection.private_connection_resource_id|"                                             \
    "body.properties.privateLinkServiceConnections.properties.privateLinkServiceId"
#define SERVICE                                                                                              \
    "private_service_connection.subresource_names|body.properties.privateLinkServiceConnections.properties." \
    "groupIds"
#define ITS_SUBNET "subnet_id|body.properties.subnet.id"
#define ZONE_IDS "private_dns_zone_group.private_dns_zone_ids"
#define ZONES "azurerm_private_dns_zone|Microsoft.Network/privateDnsZones"
#define LINKS                                                                                                \
    "azurerm_private_dns_zone_virtual_network_link|Microsoft.Network/privateDnsZones/virtualNetworkLinks"
#define LINKED "virtual_network_id|body.properties.virtualNetwork.id"
#define SUBNETS "azurerm_subnet|Microsoft.Network/virtualNetworks/subnets"

/* An account's name is unique in its cloud, so any id that holds it will do. */
const char *azure_account_id(Footing *footing, const char *name) {
    static const char *const places[][2] = {{ACCOUNTS, "id"},
                                            {CONTAINERS, "storage_account_id|resource_manager_id|id"},
                                            {ENDPOINTS, CONNECTED},
                                            {"azurerm_role_assignment", "scope"}};
    const char *part = inventory_text(footing->all, "/Microsoft.Storage/storageAccounts/%s", name);
    json_t *known = json_child(footing->visited, "accounts");
    for (size_t i = 0; i < COUNT(places) && !json_object_get(known, name); i++)
        EACH (change, objects_of(footing->all, places[i][0])) {
            const char *id = text_at(footing->all, values_before(change), places[i][1]);
            const char *at = id ? strcasestr(id, part) : NULL;
            if (at && strchr("/", at[strlen(part)]))
                json_object_set_new(known, name, json_stringn(id, (size_t)(at - id) + strlen(part)));
        }
    if (!json_object_get(known, name))
        json_object_set_new(known, name, json_null());
    return json_string_value(json_object_get(known, name));
}

static bool is_our_network(Footing *footing, const char *id) {
    return was_visited(footing, "network", id);
}

static bool is_blob_zone(const char *id) {
    return id && strcasestr(id, "/privateDnsZones/privatelink.blob.");
}

static bool is_linked_to_us(Footing *footing, const char *zone) {
    EACH (link, objects_with(footing->all, LINKS, PARENT, zone))
        if (is_our_network(footing, text_at(footing->all, values_before(link), LINKED)))
            return true;
    return false;
}

/* With no link of their own, the runners ask a resolver in the endpoint's network. */
static void hold_zone(Footing *footing, const char *zone, const char *endpoints_network, Tie from) {
    Tie tie = tie_to(footing, from, "DNS zone", zone);
    bool direct = is_linked_to_us(footing, zone);
    hold_azure(footing, ZONES, zone, tie);
    EACH (link, objects_with(footing->all, LINKS, PARENT, zone)) {
        const char *network = text_at(footing->all, values_before(link), LINKED);
        if (direct ? is_our_network(footing, network) : text_equal_nocase(network, endpoints_network))
            hold(footing, link, tie_to(footing, tie, "link to network", network));
    }
    /* The provider deletes a deployment's resources with it. */
    const char *prefix = inventory_text(footing->all, "%s/", path_name(zone));
    EACH (deployment, objects_of(footing->all, "azurerm_resource_group_template_deployment")) {
        AUTO_JSON json_t *template = decoded_object(json_at(values_before(deployment), "template_content"));
        EACH (link, json_at(template, "resources")) {
            const char *network = json_text(link, "properties.virtualNetwork.id");
            if (text_after(json_text(link, "name"), prefix) && is_our_network(footing, network))
                hold(footing, deployment, tie_to(footing, tie, "link to network", network));
        }
    }
}

static const char *network_of(Footing *footing, const json_t *endpoint) {
    return parent_id(footing->all, text_at(footing->all, values_before(endpoint), ITS_SUBNET));
}

static bool may_reach(Footing *footing, const json_t *endpoint, Tie tie) {
    bool reached = !json_array_size(footing->networks);
    EACH (ours, footing->networks)
        reached |= hold_azure_peerings(footing, json_string_value(ours), network_of(footing, endpoint), tie);
    EACH (zone, values_at(footing->all, values_before(endpoint), ZONE_IDS))
        reached |= is_linked_to_us(footing, json_string_value(zone));
    return reached;
}

/* Even with create_before_destroy: the old endpoint takes the DNS record with it. */
static void hold_endpoint(Footing *footing, const json_t *endpoint, Tie tie) {
    Inventory *all = footing->all;
    const json_t *before = values_before(endpoint);
    const char *subnet = text_at(all, before, ITS_SUBNET), *network = parent_id(all, subnet);
    hold_azure(footing, ENDPOINTS, json_text(before, "id"), tie);
    hold_azure(footing, SUBNETS, subnet, tie_to(footing, tie, "subnet", subnet));
    hold_azure(footing, "azurerm_virtual_network|Microsoft.Network/virtualNetworks", network,
               tie_to(footing, tie, "network", network));
    hold_all(footing,
             objects_with(all, "Microsoft.Network/privateEndpoints/privateDnsZoneGroups", PARENT,
                          json_text(before, "id")),
             tie_to(footing, tie, "DNS zone group", NULL));
    const json_t *zones = values_at(all, before, ZONE_IDS);
    EACH (zone, zones) {
        if (!is_blob_zone(json_string_value(zone)))
            continue;
        hold_zone(footing, json_string_value(zone), network, tie);
        if (update_drops(footing, endpoint, "private_dns_zone_group.0.private_dns_zone_ids", ZONE_IDS,
                         json_string_value(zone)))
            refuse_loss(footing, endpoint, tie_to(footing, tie, "DNS zone", json_string_value(zone)),
                        "takes it out of its DNS zone");
    }
    /* A policy or a separate resource writes the record. */
    EACH (link, json_array_size(zones) ? NULL : objects_of(all, LINKS)) {
        const char *zone = parent_id(all, json_text(link, "change.before.id"));
        if (is_blob_zone(zone) && is_our_network(footing, text_at(all, values_before(link), LINKED)))
            hold_zone(footing, zone, network, tie);
    }
}

static bool is_for_blobs(Footing *footing, const json_t *endpoint) {
    return has_text_at(footing->all, values_before(endpoint), SERVICE, "blob");
}

static void follow_endpoints(Footing *footing, const char *account, const char *id, Tie from) {
    const json_t *endpoints = objects_with(footing->all, ENDPOINTS, CONNECTED, id);
    const char *network = NULL;
    bool near = false;
    EACH (endpoint, endpoints)
        near |= is_for_blobs(footing, endpoint) && is_our_network(footing, network_of(footing, endpoint));
    EACH (endpoint, endpoints) {
        Tie tie = tie_to(footing, from, "private endpoint", json_text(endpoint, "change.before.id"));
        if (!is_for_blobs(footing, endpoint) ||
            !(near ? is_our_network(footing, network_of(footing, endpoint))
                   : may_reach(footing, endpoint, tie)))
            continue;
        network = network_of(footing, endpoint);
        hold_endpoint(footing, endpoint, tie);
    }
    EACH (record,
          objects_with(footing->all, "azurerm_private_dns_a_record|Microsoft.Network/privateDnsZones/A",
                       "name", account)) {
        const char *zone = parent_id(footing->all, json_text(record, "change.before.id"));
        if (!is_blob_zone(zone) ||
            (json_array_size(footing->networks) && objects_with(footing->all, LINKS, PARENT, zone) &&
             !is_linked_to_us(footing, zone) && (near || !network)))
            continue;
        hold(footing, record, tie_to(footing, from, "DNS record in", zone));
        hold_zone(footing, zone, network, from);
    }
    if (near)
        first_visit(footing, "private", account);
}

static bool has_service_endpoint(Footing *footing, const json_t *subnet) {
    EACH (service,
          values_at(footing->all, subnet,
                    "service_endpoints|service_endpoint.service|body.properties.serviceEndpoints.service"))
        if (text_after(json_string_value(service), "Microsoft.Storage"))
            return true;
    return false;
}

/* An account that admits only certain subnets knows them by their service endpoints. */
static void follow_admission(Footing *footing, const json_t *change, const char *block, Tie from) {
    Inventory *all = footing->all;
    const char *subnets = inventory_text(all, "%svirtual_network_subnet_ids", block),
               *action = inventory_text(all, "%sdefault_action", block);
    if (!has_text_at(all, values_later(change), action, "Deny"))
        return;
    EACH (id, footing->subnets) {
        const char *subnet = json_string_value(id);
        if (!has_text_at(all, values_before(change), subnets, subnet))
            continue;
        Tie tie = tie_to(footing, from, "network rule for subnet", subnet);
        if (update_drops(footing, change, *block ? "network_rules.0.virtual_network_subnet_ids" : subnets,
                         subnets, subnet))
            refuse_loss(footing, change, tie, "takes a subnet out of its rules");
        EACH (each, objects_with(all, SUBNETS, "id", subnet))
            if (change_has_action(each, "update") && has_service_endpoint(footing, values_before(each)) &&
                !has_service_endpoint(footing, values_later(each)))
                refuse_loss(footing, each, tie, "takes away its service endpoint for storage");
    }
}

void follow_azure_storage(Footing *footing, const json_t *place) {
    Inventory *all = footing->all;
    const char *account = json_text(place, "account"), *container = json_text(place, "container");
    if (!account)
        return;
    const char *id = azure_account_id(footing, account);
    Tie root = {RULE_STORAGE, text_or(json_text(place, "what"), "?")};
    Tie inner = tie_to(footing, root, "container", container),
        tie = tie_to(footing, root, "storage account", account);
    EACH (change, objects_with(all, CONTAINERS, "name", container))
        if (has_text_at(all, values_before(change), "storage_account_name", account) ||
            (id && (has_text_at(all, values_before(change), "storage_account_id", id) ||
                    azure_is_within(json_text(change, "change.before.id"), id))))
            hold(footing, change, inner);
    hold_azure(footing, ACCOUNTS, id, tie);
    if (id && container)
        hold_azure(footing, CONTAINERS,
                   inventory_text(all, "%s/blobServices/default/containers/%s", id, container), inner);
    if (!first_visit(footing, "account", account))
        return;
    follow_endpoints(footing, account, id, tie);
    if (was_visited(footing, "private", account))
        return;
    EACH (change, objects_with(all, ACCOUNTS, "id", id))
        follow_admission(footing, change, "network_rules.", tie);
    EACH (change, objects_with(all, "azurerm_storage_account_network_rules", "storage_account_id", id))
        follow_admission(footing, change, "", tie);
}
