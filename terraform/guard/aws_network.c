/* From a subnet and security groups on AWS to the runners' way out. */
#include "terraform/guard/footing.h"

#define TABLES "aws_route_table|aws_default_route_table"
#define GROUPS "aws_security_group|aws_default_security_group"

static Gives leads_out(Footing *footing, const json_t *route) {
    const char *prefix = text_at(footing->all, route, "destination_cidr_block|cidr_block");
    if (TEXT_IS_ONE_OF(prefix, "0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/1"))
        return GIVES_SURELY;
    return has_text_at(footing->all, route, "destination_ipv6_cidr_block|ipv6_cidr_block", "::/0")
               ? GIVES_PERHAPS
               : GIVES_NOTHING;
}

/* With create_before_destroy, the route moves to the new one before the old one goes. */
static void hold_unless_succeeded(Footing *footing, const json_t *changes, const json_t *user, Tie tie) {
    EACH (change, changes)
        if (!values_later(change) ||
            !(change_has_action(user, "update") || change_has_action(user, "create")))
            hold(footing, change, tie);
}

static void follow_target(Footing *footing, const json_t *route, const json_t *holder, const char *network,
                          Tie from) {
    Inventory *all = footing->all;
    const char *nat = json_text(route, "nat_gateway_id"),
               *gateway = text_at(all, route, "gateway_id|egress_only_gateway_id"),
               *transit = json_text(route, "transit_gateway_id"),
               *interface = json_text(route, "network_interface_id");
    Tie tie = tie_to(footing, from, "NAT gateway", nat);
    const json_t *gateways = objects_with(all, "aws_nat_gateway", "id", nat);
    hold_unless_succeeded(footing, gateways, holder, tie);
    EACH (change, gateways) {
        const char *address = json_text(change, "change.before.allocation_id");
        hold_unless_succeeded(footing, objects_with(all, "aws_eip", "id", address), change,
                              tie_to(footing, tie, "address", address));
        if (!removal_verb(change))
            follow_aws_subnet(footing, json_text(change, "change.before.subnet_id"), tie);
    }
    tie = tie_to(footing, from, "gateway", gateway);
    hold_all(footing,
             objects_with(all, "aws_internet_gateway|aws_egress_only_internet_gateway|aws_vpn_gateway", "id",
                          gateway),
             tie);
    hold_all(footing, objects_with(all, "aws_internet_gateway_attachment", "internet_gateway_id", gateway),
             tie);
    tie = tie_to(footing, from, "transit gateway", transit);
    hold_all(footing, objects_with(all, "aws_ec2_transit_gateway", "id", transit), tie);
    EACH (change, objects_with(all, "aws_ec2_transit_gateway_vpc_attachment", "transit_gateway_id", transit))
        if (!network || has_text_at(all, values_before(change), "vpc_id", network))
            hold(footing, change, tie_to(footing, tie, "attachment", NULL));
    hold_unless_succeeded(footing,
                          objects_with(all, "aws_instance|aws_network_interface|aws_vpc_endpoint",
                                       "id|primary_network_interface_id",
                                       text_or(interface, json_text(route, "vpc_endpoint_id"))),
                          holder, tie_to(footing, from, "next hop", text_or(interface, NULL)));
}

/* They are the way to AWS's own services only where no route leads out. */
static void follow_endpoints(Footing *footing, const char *table, const char *network, Tie from) {
    Inventory *all = footing->all;
    EACH (change, objects_with(all, "aws_vpc_endpoint", "vpc_id", network)) {
        const json_t *before = values_before(change);
        const char *service = text_or(strrchr(text_or(json_text(before, "service_name"), ""), '.'), ".") + 1;
        if (!TEXT_IS_ONE_OF(service, "s3", "dynamodb", "sts", "autoscaling", "ec2", "kms", "eks-auth"))
            continue;
        Tie tie = tie_to(footing, from, "endpoint for", service);
        bool used =
            json_flag(before, "private_dns_enabled") || has_text_at(all, before, "route_table_ids", table);
        EACH (link, objects_with(all, "aws_vpc_endpoint_route_table_association", "route_table_id", table))
            if (has_text_at(all, values_before(link), "vpc_endpoint_id", json_text(before, "id"))) {
                hold(footing, link, tie);
                used = true;
            }
        if (used)
            hold(footing, change, tie);
        if (update_drops(footing, change, "route_table_ids", "route_table_ids", table))
            refuse_loss(footing, change, tie, "takes a route table from it");
    }
}

static void follow_table(Footing *footing, const char *id, const char *network, Tie tie) {
    Inventory *all = footing->all;
    if (!first_visit(footing, "table", id))
        return;
    const json_t *tables = objects_with(all, TABLES, "id", id),
                 *routes = objects_with(all, "aws_route", "route_table_id", id);
    Tie way = tie_to(footing, tie, "route out", NULL);
    bool open = false;
    hold_all(footing, tables, tie);
    Sources sources = {0};
    sources_add_entries(footing, &sources, routes, "route_table_id", leads_out, way);
    sources_add_inline(footing, &sources, tables, "route", leads_out, way);
    hold_last(footing, &sources);
    EACH (route, routes)
        if (leads_out(footing, values_before(route)) == GIVES_SURELY) {
            open = true;
            follow_target(footing, values_before(route), route, network, way);
        }
    EACH (table, open ? NULL : tables) {
        network = text_or(network, json_text(table, "change.before.vpc_id"));
        EACH (route, json_at(values_before(table), "route"))
            if (leads_out(footing, route) == GIVES_SURELY) {
                open = true;
                follow_target(footing, route, table, network, way);
            }
    }
    if (!open)
        follow_endpoints(footing, id, network, tie);
}

static const char *main_table(Footing *footing, const char *network) {
    static const char *const places[][3] = {{"aws_main_route_table_association", "vpc_id", "route_table_id"},
                                            {"aws_vpc", "id", "main_route_table_id"},
                                            {"aws_default_route_table", "vpc_id", "id"}};
    for (size_t i = 0; i < COUNT(places); i++)
        EACH (change, objects_with(footing->all, places[i][0], places[i][1], network))
            return json_text(values_before(change), places[i][2]);
    return NULL;
}

void follow_aws_subnet(Footing *footing, const char *subnet, Tie from) {
    Inventory *all = footing->all;
    if (!first_visit(footing, "subnet", subnet))
        return;
    Tie tie = tie_to(footing, tie_under(RULE_NETWORK, from), "subnet", subnet);
    const json_t *subnets = objects_with(all, "aws_subnet", "id", subnet);
    const char *network = json_text(json_array_get(subnets, 0), "change.before.vpc_id");
    hold_all(footing, subnets, tie);
    hold_all(footing, objects_with(all, "aws_vpc", "id", network), tie_to(footing, tie, "VPC", network));
    const json_t *links = objects_with(all, "aws_route_table_association", "subnet_id", subnet);
    const char *id = links ? json_text(json_array_get(links, 0), "change.before.route_table_id")
                           : main_table(footing, network);
    tie = tie_to(footing, tie, "route table", id);
    hold_all(footing,
             links ? links : objects_with(all, "aws_main_route_table_association", "vpc_id", network), tie);
    follow_table(footing, id, network, tie);
}

static Gives allows_out(Footing *footing, const json_t *rule) {
    const char *protocol = text_at(footing->all, rule, "protocol|ip_protocol");
    bool https = TEXT_IS_ONE_OF(protocol, "tcp", "6") && json_int(rule, "from_port") <= 443 &&
                 443 <= json_int(rule, "to_port");
    if (text_equal(json_text(rule, "type"), "ingress") || !(https || TEXT_IS_ONE_OF(protocol, "-1", "all")))
        return GIVES_NOTHING;
    return has_text_at(footing->all, rule, "cidr_blocks|cidr_ipv4", "0.0.0.0/0") ? GIVES_SURELY
                                                                                 : GIVES_PERHAPS;
}

/* Running instances keep the groups that they began with, so create_before_destroy does not help them. */
void follow_aws_groups(Footing *footing, const json_t *ids, Tie from) {
    Sources sources = {0};
    EACH (each, ids) {
        const char *id = json_string_value(each);
        Tie tie = tie_to(footing, tie_under(RULE_NETWORK, from), "security group", id);
        Tie way = tie_to(footing, tie, "outbound rule for HTTPS", NULL);
        const json_t *groups = objects_with(footing->all, GROUPS, "id", id);
        size_t count = sources.count;
        hold_all(footing, groups, tie);
        sources_add_entries(footing, &sources,
                            objects_with(footing->all,
                                         "aws_security_group_rule|aws_vpc_security_group_egress_rule",
                                         "security_group_id", id),
                            "security_group_id", allows_out, way);
        sources_add_inline(footing, &sources, groups, "egress", allows_out, way);
        /* A group whose rules are all inside it, and stay, makes up for another's. */
        EACH (group, sources.count == count ? groups : NULL)
            EACH (rule, removal_verb(group) ? NULL : json_at(values_before(group), "egress"))
                sources_add(&sources, group, GIVES_NOTHING, allows_out(footing, rule), way);
    }
    hold_last(footing, &sources);
}
