/* From a subnet on Azure to the runners' way out. Children are found by their ids, since the attributes that
 * name a parent differ between azurerm 4, azurerm 5 and azapi. */
#include "terraform/guard/footing.h"

#define SUBNETS "azurerm_subnet|Microsoft.Network/virtualNetworks/subnets"
#define NETWORKS "azurerm_virtual_network|Microsoft.Network/virtualNetworks"
#define GATEWAYS "azurerm_nat_gateway|Microsoft.Network/natGateways"
#define ADDRESSES                                                                                            \
    "azurerm_public_ip|azurerm_public_ip_prefix|Microsoft.Network/publicIPAddresses|"                        \
    "Microsoft.Network/publicIPPrefixes"
#define TABLES "azurerm_route_table|Microsoft.Network/routeTables"
#define INLINE_ROUTES "route|body.properties.routes"
#define FILTERS "azurerm_network_security_group|Microsoft.Network/networkSecurityGroups"
#define INLINE_RULES "security_rule|body.properties.securityRules"
#define PEERINGS "azurerm_virtual_network_peering|Microsoft.Network/virtualNetworks/virtualNetworkPeerings"
#define REMOTE "remote_virtual_network_id|body.properties.remoteVirtualNetwork.id"
#define ARM_INTERFACES                                                                                       \
    "body.properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations.properties."
/* An entry's property: in azurerm, in an azapi_resource of its own, and inside its owner's body. */
#define PROPERTY(name, arm_name) name "|body.properties." arm_name "|properties." arm_name

static void hold_id(Footing *footing, const char *types, const char *id, Tie tie) {
    hold_all(footing, objects_with(footing->all, types, "id", id), tie);
    AUTO_FREE char *key = text_lower(xstrdup(id));
    const json_t *call = json_object_get(footing->deleting_calls, key);
    if (call)
        refuse_loss(footing, call, tie, "deletes its target");
}

void hold_azure(Footing *footing, const char *types, const char *id, Tie tie) {
    if (!id)
        return;
    hold_id(footing, types, id, tie);
    const char *end = strcasestr(id, "/providers/");
    const char *group = end ? inventory_text(footing->all, "%.*s", (int)(end - id), id) : NULL;
    /* The fleet's own group has its own rules. */
    if (group && !azure_is_within(footing->check->fleet, group) && first_visit(footing, tie.rule, group))
        hold_id(footing, "azurerm_resource_group|Microsoft.Resources/resourceGroups", group,
                tie_to(footing, tie, "resource group", group));
}

/* The id of what is attached to a subnet. Adds to `ties` what would detach it. */
static const char *attachment(Footing *footing, const char *subnet, const char *association, const char *name,
                              const char *arm_name, json_t *ties) {
    Inventory *all = footing->all;
    const char *id = NULL;
    EACH (change, objects_with(all, association, "subnet_id", subnet)) {
        id = text_or(id, text_at(all, values_before(change), name));
        if (removal_verb(change))
            json_array_append(ties, (json_t *)change);
    }
    const char *paths = inventory_text(all, "%s|body.properties.%s.id", name, arm_name);
    EACH (change, objects_with(all, SUBNETS, "id", subnet)) {
        const char *own = text_at(all, values_before(change), paths);
        id = text_or(id, own);
        if (own && change_has_action(change, "update") && !text_at(all, values_later(change), paths) &&
            !change_is_unknown(change, "body") && !change_is_unknown(change, name))
            json_array_append(ties, (json_t *)change);
    }
    EACH (network, objects_with(all, NETWORKS, "id", parent_id(all, subnet)))
        EACH (inner, id ? NULL : json_at(values_before(network), "subnet"))
            if (text_equal_nocase(json_text(inner, "id"), subnet))
                id = text_at(all, inner,
                             text_equal(name, "network_security_group_id") ? "security_group" : name);
    return id;
}

static void refuse_detaching(Footing *footing, const json_t *ties, Tie tie) {
    EACH (change, ties) {
        hold(footing, change, tie);
        refuse_loss(footing, change, tie, "detaches what it had");
    }
}

/* `holder` gives the address to a gateway, a firewall or a load balancer. */
static void add_address(Footing *footing, Sources *sources, const json_t *holder, bool held_later,
                        const char *id, Tie from) {
    Tie tie = tie_to(footing, from, "public address", id);
    const json_t *address = json_array_get(objects_with(footing->all, ADDRESSES, "id", id), 0);
    bool stays = held_later && (!address || values_later(address));
    if (address && !is_data_source(address))
        sources_add(sources, address, GIVES_SURELY, stays ? GIVES_SURELY : GIVES_NOTHING, tie);
    if (!held_later || stays)
        sources_add(sources, holder, GIVES_SURELY, stays ? GIVES_SURELY : GIVES_NOTHING, tie);
}

static void add_addresses_of(Footing *footing, Sources *sources, const json_t *holder, const char *paths,
                             Tie from) {
    AUTO_FREE char *attribute = xstrndup(paths, strcspn(paths, ".|"));
    const json_t *later = values_later(holder);
    bool held = later && (text_at(footing->all, later, paths) || change_is_unknown(holder, attribute));
    EACH (id, values_at(footing->all, values_before(holder), paths))
        add_address(footing, sources, holder, held, json_string_value(id), from);
}

static bool follow_gateway(Footing *footing, const char *subnet, Tie from) {
    Inventory *all = footing->all;
    AUTO_JSON json_t *ties = json_array();
    const char *id = attachment(footing, subnet, "azurerm_subnet_nat_gateway_association", "nat_gateway_id",
                                "natGateway", ties);
    Tie tie = tie_to(footing, from, "NAT gateway", id);
    refuse_detaching(footing, ties, tie);
    if (!first_visit(footing, "gateway", id))
        return id != NULL;
    hold_azure(footing, GATEWAYS, id, tie);
    Sources sources = {0};
    EACH (change,
          objects_with(
              all,
              "azurerm_nat_gateway_public_ip_association|azurerm_nat_gateway_public_ip_prefix_association",
              "nat_gateway_id", id))
        add_address(footing, &sources, change,
                    values_later(change) &&
                        !(removal_verb(change) && change_touches(change, "nat_gateway_id")),
                    text_at(all, values_before(change), "public_ip_address_id|public_ip_prefix_id"), tie);
    EACH (change, objects_with(all, GATEWAYS, "id", id))
        add_addresses_of(footing, &sources, change,
                         "body.properties.publicIpAddresses.id|body.properties.publicIpPrefixes.id", tie);
    hold_last(footing, &sources);
    return true;
}

bool hold_azure_peerings(Footing *footing, const char *ours, const char *other, Tie from) {
    bool found = false;
    for (int back = 0; back < 2; back++)
        EACH (peering, objects_with(footing->all, PEERINGS, PARENT, back ? other : ours))
            if (has_text_at(footing->all, values_before(peering), REMOTE, back ? ours : other)) {
                hold(footing, peering, tie_to(footing, from, "peering with", back ? ours : other));
                found = true;
            }
    return found;
}

static void follow_appliance(Footing *footing, const char *address, const char *network, Tie from) {
    Inventory *all = footing->all;
    const json_t *found = objects_with(all, "azurerm_firewall|azurerm_network_interface|azurerm_lb",
                                       "ip_configuration.private_ip_address|private_ip_addresses", address);
    Tie tie = tie_to(footing, from, "next hop", address);
    Sources sources = {0};
    EACH (change, found) {
        const json_t *before = values_before(change);
        const char *its = parent_id(
            all, text_at(all, before, "ip_configuration.subnet_id|frontend_ip_configuration.subnet_id"));
        /* Private addresses repeat in networks that have nothing to do with each other. */
        if (!text_equal_nocase(its, network) && !hold_azure_peerings(footing, network, its, tie) &&
            json_array_size(found) > 1)
            continue;
        hold(footing, change, tie);
        hold_all(footing,
                 objects_with(all, "azurerm_linux_virtual_machine", "network_interface_ids",
                              json_text(before, "id")),
                 tie);
        add_addresses_of(footing, &sources, change, "ip_configuration.public_ip_address_id", tie);
    }
    /* It is in a network that another state holds, so a last peering is what leads there. */
    if (!found)
        sources_add_entries(footing, &sources, objects_with(all, PEERINGS, PARENT, network),
                            "virtual_network_name", is_there, tie_to(footing, tie, "peering", NULL));
    hold_last(footing, &sources);
}

static Gives leads_out(Footing *footing, const json_t *route) {
    const char *prefix = text_at(footing->all, route, PROPERTY("address_prefix", "addressPrefix"));
    if (has_text_at(footing->all, route, PROPERTY("next_hop_type", "nextHopType"), "None"))
        return GIVES_NOTHING;
    if (TEXT_IS_ONE_OF(prefix, "0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/1"))
        return GIVES_SURELY;
    return text_after(prefix, "Storage") || text_after(prefix, "AzureCloud") ? GIVES_PERHAPS : GIVES_NOTHING;
}

/* The entries as they are now, whether they are resources of their own or written inside their owners. */
static const json_t *entries_of(Footing *footing, const json_t *separate, const json_t *owners,
                                const char *paths) {
    json_t *entries = inventory_keep(footing->all, json_array());
    EACH (change, separate)
        json_array_append(entries, (json_t *)values_before(change));
    EACH (owner, owners)
        json_array_extend(entries, (json_t *)values_at(footing->all, values_before(owner), paths));
    return entries;
}

static void follow_routes(Footing *footing, const char *subnet, Tie from) {
    Inventory *all = footing->all;
    AUTO_JSON json_t *ties = json_array();
    const char *id = attachment(footing, subnet, "azurerm_subnet_route_table_association", "route_table_id",
                                "routeTable", ties);
    const char *network = parent_id(all, subnet);
    const json_t *tables = objects_with(all, TABLES, "id", id),
                 *routes =
                     objects_with(all, "azurerm_route|Microsoft.Network/routeTables/routes", PARENT, id);
    Tie tie = tie_to(footing, from, "route table", id), way = tie_to(footing, tie, "route out", NULL);
    bool matters = id && !tables;
    EACH (route, entries_of(footing, routes, tables, INLINE_ROUTES)) {
        if (!leads_out(footing, route))
            continue;
        matters = true;
        const char *hop = text_at(all, route, PROPERTY("next_hop_in_ip_address", "nextHopIpAddress"));
        if (network && first_visit(footing, network, hop))
            follow_appliance(footing, hop, network, way);
    }
    if (!matters)
        return;
    refuse_detaching(footing, ties, tie);
    hold_azure(footing, TABLES, id, tie);
    Sources sources = {0};
    sources_add_entries(footing, &sources, routes, "route_table_name", leads_out, way);
    sources_add_inline(footing, &sources, tables, INLINE_ROUTES, leads_out, way);
    hold_last(footing, &sources);
}

static bool covers_https(const char *range) {
    char *end = NULL;
    long first = strtol(text_or(range, ""), &end, 10), last = *end == '-' ? strtol(end + 1, NULL, 10) : first;
    return text_equal(range, "*") || (first <= 443 && 443 <= last);
}

static Gives reach_of(Footing *footing, const json_t *rule, const char *access) {
    Inventory *all = footing->all;
    if (!has_text_at(all, rule, PROPERTY("direction", "direction"), "Outbound") ||
        !has_text_at(all, rule, PROPERTY("access", "access"), access) ||
        !TEXT_IS_ONE_OF(text_at(all, rule, PROPERTY("protocol", "protocol")), "*", "Tcp", "TCP", "tcp"))
        return GIVES_NOTHING;
    bool https = false;
    EACH (range, values_at(all, rule,
                           PROPERTY("destination_port_range", "destinationPortRange") "|" PROPERTY(
                               "destination_port_ranges", "destinationPortRanges")))
        https |= covers_https(json_string_value(range));
    EACH (prefix, values_at(all, rule,
                            PROPERTY("destination_address_prefix", "destinationAddressPrefix") "|" PROPERTY(
                                "destination_address_prefixes", "destinationAddressPrefixes")))
        if (https && TEXT_IS_ONE_OF(json_string_value(prefix), "*", "Internet", "0.0.0.0/0"))
            return GIVES_SURELY;
    return https ? GIVES_PERHAPS : GIVES_NOTHING;
}

static Gives allows_out(Footing *footing, const json_t *rule) {
    return reach_of(footing, rule, "Allow");
}

/* Azure lets everything out by default, so a rule that allows matters only beside one that denies. For the
 * same reason the group itself may go. */
static void follow_filter(Footing *footing, const char *id, Tie from) {
    if (!first_visit(footing, "filter", id))
        return;
    const json_t *groups = objects_with(footing->all, FILTERS, "id", id),
                 *rules = objects_with(
                     footing->all,
                     "azurerm_network_security_rule|Microsoft.Network/networkSecurityGroups/securityRules",
                     PARENT, id);
    bool denies = false, denial_is_separate = false;
    EACH (rule, rules) {
        denial_is_separate |= reach_of(footing, values_before(rule), "Deny") == GIVES_SURELY;
        denies |= reach_of(footing, values_later(rule), "Deny") == GIVES_SURELY;
    }
    EACH (group, denial_is_separate ? NULL : groups)
        EACH (rule, values_at(footing->all, values_later(group), INLINE_RULES))
            denies |= reach_of(footing, rule, "Deny") == GIVES_SURELY;
    if (!denies)
        return;
    Tie tie = tie_to(footing, tie_to(footing, from, "security group", id), "outbound rule for HTTPS", NULL);
    Sources sources = {0};
    sources_add_entries(footing, &sources, rules, "network_security_group_name", allows_out, tie);
    sources_add_inline(footing, &sources, groups, INLINE_RULES, allows_out, tie);
    hold_last(footing, &sources);
}

static Gives translates(Footing *footing, const json_t *rule) {
    return json_flag(rule, "disable_outbound_snat") || text_equal(json_text(rule, "protocol"), "Udp")
               ? GIVES_NOTHING
               : GIVES_SURELY;
}

static void follow_pool(Footing *footing, const char *pool, Tie from) {
    Inventory *all = footing->all;
    const char
        *id = parent_id(all, pool),
        *paths =
            "frontend_ip_configuration.public_ip_address_id|frontend_ip_configuration.public_ip_prefix_id";
    const json_t *balancer = json_array_get(objects_with(all, "azurerm_lb", "id", id), 0);
    bool public = text_at(all, values_before(balancer), paths) != NULL;
    Tie tie = tie_to(footing, from, "load balancer", id);
    Sources sources = {0};
    sources_add_entries(
        footing, &sources,
        objects_with(all, public ? "azurerm_lb_outbound_rule|azurerm_lb_rule" : "azurerm_lb_outbound_rule",
                     "backend_address_pool_id|backend_address_pool_ids", pool),
        "loadbalancer_id", translates, tie_to(footing, tie, "outbound rule", NULL));
    if (!sources.count)
        return;
    hold_last(footing, &sources);
    hold_azure(footing, "azurerm_lb|Microsoft.Network/loadBalancers", id, tie);
    hold_azure(footing, "azurerm_lb_backend_address_pool", pool, tie_to(footing, tie, "pool", pool));
    add_addresses_of(footing, &sources, balancer, paths, tie);
    hold_last(footing, &sources);
}

void follow_azure_subnet(Footing *footing, const char *subnet, Tie from) {
    const char *network = parent_id(footing->all, subnet);
    if (!network || !first_visit(footing, "subnet", subnet))
        return;
    Tie tie = tie_to(footing, tie_under(RULE_NETWORK, from), "subnet", subnet);
    json_array_append_new(footing->subnets, json_string(subnet));
    hold_azure(footing, SUBNETS, subnet, tie);
    if (first_visit(footing, "network", network)) {
        json_array_append_new(footing->networks, json_string(network));
        hold_azure(footing, NETWORKS, network, tie_to(footing, tie, "network", network));
    }
    EACH (change, objects_with(footing->all, NETWORKS, "id", network))
        if (update_drops(footing, change, "subnet", "subnet.name|body.properties.subnets.name",
                         path_name(subnet)))
            refuse_loss(footing, change, tie, "takes a subnet out of it");
    if (follow_gateway(footing, subnet, tie))
        first_visit(footing, "translated", subnet);
    follow_routes(footing, subnet, tie);
    AUTO_JSON json_t *ignored = json_array();
    follow_filter(footing,
                  attachment(footing, subnet, "azurerm_subnet_network_security_group_association",
                             "network_security_group_id", "networkSecurityGroup", ignored),
                  tie);
}

void follow_azure_interfaces(Footing *footing, const json_t *set, Tie from) {
    Inventory *all = footing->all;
    Tie tie = tie_under(RULE_NETWORK, from);
    bool has_gateway = false;
    EACH (subnet, values_at(all, set,
                            "network_interface.ip_configuration.subnet_id|network_profile.ip_configuration."
                            "subnet_id|" ARM_INTERFACES "ipConfigurations.properties.subnet.id")) {
        follow_azure_subnet(footing, json_string_value(subnet), tie);
        has_gateway |= was_visited(footing, "translated", json_string_value(subnet));
    }
    EACH (id, values_at(all, set,
                        "network_interface.network_security_group_id|network_profile.network_security_group_"
                        "id|" ARM_INTERFACES "networkSecurityGroup.id"))
        follow_filter(footing, json_string_value(id), tie);
    EACH (id, values_at(all, set, "network_interface.ip_configuration.public_ip_address.public_ip_prefix_id"))
        hold_azure(footing, ADDRESSES, json_string_value(id),
                   tie_to(footing, tie, "public addresses", json_string_value(id)));
    /* A NAT gateway comes before a load balancer. */
    EACH (pool,
          values_at(all, has_gateway ? NULL : set,
                    "network_interface.ip_configuration.load_balancer_backend_address_pool_ids|"
                    "network_profile.ip_configuration.load_balancer_backend_address_pool_ids|" ARM_INTERFACES
                    "ipConfigurations.properties.loadBalancerBackendAddressPools.id"))
        if (first_visit(footing, "pool", json_string_value(pool)))
            follow_pool(footing, json_string_value(pool), tie);
}
