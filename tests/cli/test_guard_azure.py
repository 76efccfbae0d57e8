"""The guard on what runners on Azure depend on, on azapi, and on azurerm 5."""

import json
import resource

import pytest

from written_plans import (
    CREATE_FIRST,
    DELETE,
    FORGET,
    REPLACE,
    UNKNOWN,
    check,
    judge,
    names,
    plan_of,
    set_backend,
)

SUBSCRIPTION = "/subscriptions/00000000-0000-0000-0000-000000000001"
GROUP, NET_GROUP = f"{SUBSCRIPTION}/resourceGroups/rg", f"{SUBSCRIPTION}/resourceGroups/net"
FLEET = f"{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/ss"
NET = f"{NET_GROUP}/providers/Microsoft.Network"
VNET, HUB, FAR = (f"{NET}/virtualNetworks/{name}" for name in ("ci", "hub", "far"))
SUBNET, NAT, TABLE = f"{VNET}/subnets/runners", f"{NET}/natGateways/out", f"{NET}/routeTables/rt"
NSG, LB = f"{NET}/networkSecurityGroups/nsg", f"{NET}/loadBalancers/lb"
IP, POOL = f"{NET}/publicIPAddresses/", f"{LB}/backendAddressPools/pool"
ZONE = f"{NET}/privateDnsZones/privatelink.blob.core.windows.net"
ACCOUNT = f"{GROUP}/providers/Microsoft.Storage/storageAccounts/state"
CONTAINERS = f"{ACCOUNT}/blobServices/default/containers/"
IDENTITY = f"{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
DEFINITIONS = f"{SUBSCRIPTION}/providers/Microsoft.Authorization/roleDefinitions/"
SET, WRITER = "azurerm_linux_virtual_machine_scale_set.ss", "Storage Blob Data Contributor"
NETWORK, WHO, STORAGE = "own-network", "own-identity", "own-storage"


def scale_set(identity=None, **ip):
    return {
        "id": FLEET,
        "instances": 2,
        "upgrade_mode": "Manual",
        "identity": [
            identity or {"type": "UserAssigned", "identity_ids": [IDENTITY + "runners", IDENTITY + "apps"]}
        ],
        "network_interface": [{"ip_configuration": [{"subnet_id": SUBNET.lower(), **ip}]}],
    }


def role(name, scope, principal="p-runners", definition="0"):
    return {
        "role_definition_name": name,
        "role_definition_id": DEFINITIONS + definition,
        "scope": scope,
        "principal_id": principal,
    }


def endpoint(name, subnet, target=ACCOUNT, service="blob", zones=(ZONE,)):
    return {
        "id": f"{NET}/privateEndpoints/{name}",
        "subnet_id": subnet,
        "private_service_connection": [
            {"private_connection_resource_id": target, "subresource_names": [service]}
        ],
        "private_dns_zone_group": [{"private_dns_zone_ids": list(zones)}] if zones else [],
    }


def route(name, prefix, hop="10.9.0.4"):
    return {
        "id": f"{TABLE}/routes/{name}",
        "address_prefix": prefix,
        "next_hop_type": "VirtualAppliance",
        "next_hop_in_ip_address": hop,
    }


def rule(name, access, port, direction="Outbound"):
    return {
        "id": f"{NSG}/securityRules/{name}",
        "access": access,
        "direction": direction,
        "protocol": "*",
        "destination_port_range": port,
        "destination_address_prefix": "*",
    }


def peering(own, remote):
    return {
        "id": f"{own}/virtualNetworkPeerings/{remote.split('/')[-1]}",
        "remote_virtual_network_id": remote,
    }


def azapi(kind, id, **properties):
    return {"type": f"Microsoft.{kind}@2024-03-01", "id": id, "body": {"properties": properties}}


WORLD = {
    SET: scale_set(),
    "azurerm_resource_group.net": {"id": NET_GROUP},
    "azurerm_resource_group.other": {"id": NET_GROUP + "2"},
    "azurerm_virtual_network.ci": {"id": VNET, "subnet": [{"name": "runners"}, {"name": "apps"}]},
    "azurerm_virtual_network.far": {"id": FAR},
    "azurerm_subnet.runners": {"id": SUBNET, "service_endpoints": ["Microsoft.Storage", "Microsoft.Sql"]},
    "azurerm_subnet.sibling": {"id": SUBNET + "2"},
    "azurerm_subnet.endpoints": {"id": f"{VNET}/subnets/endpoints"},
    "azurerm_subnet_nat_gateway_association.runners": {
        "id": SUBNET,
        "subnet_id": SUBNET,
        "nat_gateway_id": NAT,
    },
    "azurerm_subnet_nat_gateway_association.sibling": {"subnet_id": SUBNET + "2", "nat_gateway_id": NAT},
    "azurerm_nat_gateway.out": {"id": NAT},
    "azurerm_nat_gateway.other": {"id": NAT + "2"},
    "azurerm_nat_gateway_public_ip_association.a": {"nat_gateway_id": NAT, "public_ip_address_id": IP + "a"},
    "azurerm_public_ip.a": {"id": IP + "a"},
    "azurerm_public_ip.b": {"id": IP + "b"},
    "azurerm_subnet_network_security_group_association.it": {
        "id": SUBNET,
        "subnet_id": SUBNET,
        "network_security_group_id": NSG,
    },
    "azurerm_network_security_group.it": {"id": NSG},
    "azurerm_network_security_rule.https": rule("https", "Allow", "400-500"),
    "azurerm_network_security_rule.ssh": rule("ssh", "Allow", "22"),
    "azurerm_network_security_rule.inbound": rule("inbound", "Allow", "443", "Inbound"),
    "azurerm_user_assigned_identity.runners": {"id": IDENTITY + "runners", "principal_id": "p-runners"},
    "azurerm_user_assigned_identity.apps": {"id": IDENTITY + "apps", "principal_id": "p-apps"},
    "azurerm_user_assigned_identity.job": {
        "id": IDENTITY + "job",
        "principal_id": "p-job",
        "client_id": "c-job",
    },
    "azurerm_user_assigned_identity.other": {"id": IDENTITY + "other", "principal_id": "p-other"},
    "azurerm_federated_identity_credential.job": {"id": IDENTITY + "job/federatedIdentityCredentials/a"},
    "azurerm_role_definition.fleet": {
        "role_definition_id": "d1",
        "permissions": [{"actions": ["Microsoft.Compute/virtualMachineScaleSets/*"]}],
    },
    "azurerm_role_definition.spare": {
        "role_definition_id": "d2",
        "permissions": [{"actions": ["Microsoft.Compute/virtualMachineScaleSets/write"]}],
    },
    "azurerm_role_assignment.fleet": role("Launchpad", FLEET, definition="d1"),
    "azurerm_role_assignment.spare": role("Launchpad spare", FLEET, definition="d2"),
    "azurerm_role_assignment.state": role(WRITER, CONTAINERS + "tfstate"),
    "azurerm_role_assignment.job": role(WRITER, ACCOUNT, "p-job"),
    "azurerm_role_assignment.job_owner": role("Owner", GROUP, "p-job"),
    "azurerm_role_assignment.other": role(WRITER, ACCOUNT, "p-other"),
    "azurerm_role_assignment.manages": role("Contributor", NET_GROUP + "2"),
    "azurerm_role_assignment.reads": role("Reader", SUBSCRIPTION),
    "azurerm_role_assignment.logs": role(WRITER, CONTAINERS + "tfstate-logs"),
    "azurerm_role_assignment.queues": role("Storage Queue Data Contributor", ACCOUNT),
    "azurerm_storage_account.state": {
        "id": ACCOUNT,
        "network_rules": [{"default_action": "Deny", "virtual_network_subnet_ids": [SUBNET, SUBNET + "2"]}],
    },
    "azurerm_storage_account.other": {"id": ACCOUNT + "2"},
    "azurerm_storage_container.state": {
        "id": CONTAINERS + "tfstate",
        "name": "tfstate",
        "storage_account_id": ACCOUNT,
    },
    "azurerm_storage_container.logs": {"name": "logs", "storage_account_id": ACCOUNT},
    "azurerm_storage_container.namesake": {"name": "tfstate", "storage_account_id": ACCOUNT + "2"},
    "azurerm_private_endpoint.state": endpoint("state", f"{VNET}/subnets/endpoints"),
    "azurerm_private_endpoint.queue": endpoint("queue", SUBNET, service="queue"),
    "azurerm_private_endpoint.other": endpoint("other", SUBNET, ACCOUNT + "2"),
    "azurerm_private_endpoint.far": endpoint("far", f"{FAR}/subnets/a", zones=()),
    "azurerm_private_dns_zone.blob": {"id": ZONE},
    "azurerm_private_dns_zone.vault": {"id": f"{NET}/privateDnsZones/privatelink.vaultcore.azure.net"},
    "azurerm_private_dns_zone_virtual_network_link.ci": {
        "id": f"{ZONE}/virtualNetworkLinks/ci",
        "virtual_network_id": VNET,
    },
    "azurerm_private_dns_zone_virtual_network_link.far": {
        "id": f"{ZONE}/virtualNetworkLinks/far",
        "virtual_network_id": FAR,
    },
    "azurerm_private_dns_a_record.state": {
        "id": f"{ZONE}/A/state",
        "name": "state",
        "zone_name": ZONE.split("/")[-1],
    },
    "azurerm_private_dns_a_record.other": {"id": f"{ZONE}/A/state2", "name": "state2"},
}
TWO_ADDRESSES = {
    "azurerm_nat_gateway_public_ip_association.b": {"nat_gateway_id": NAT, "public_ip_address_id": IP + "b"}
}
DENIED = {"azurerm_network_security_rule.deny": rule("deny", "Deny", "*")}
INLINE_RULES = {
    "azurerm_network_security_group.it": {
        "id": NSG,
        "security_rule": [rule("a", "Allow", "443"), rule("b", "Deny", "*"), rule("c", "Allow", "22")],
    }
}
ROUTED = {
    "azurerm_subnet_route_table_association.it": {"id": SUBNET, "subnet_id": SUBNET, "route_table_id": TABLE},
    "azurerm_route_table.it": {
        "id": TABLE,
        "route": [route("out", "0.0.0.0/0"), route("lab", "10.7.0.0/16")],
    },
    "azurerm_route.out": route("out", "0.0.0.0/0"),
    "azurerm_route.lab": route("lab", "10.7.0.0/16"),
    "azurerm_firewall.hub": {
        "ip_configuration": [
            {
                "private_ip_address": "10.9.0.4",
                "subnet_id": f"{HUB}/subnets/fw",
                "public_ip_address_id": IP + "b",
            }
        ]
    },
    "azurerm_virtual_network_peering.to_hub": peering(VNET, HUB),
    "azurerm_virtual_network_peering.from_hub": peering(HUB, VNET),
    "azurerm_virtual_network_peering.far": peering(VNET, FAR),
}
INLINE_ROUTES = ROUTED | {"azurerm_route.out": None, "azurerm_route.lab": None}
LOCAL_ROUTES = INLINE_ROUTES | {
    "azurerm_route_table.it": {"id": TABLE, "route": [route("lab", "10.7.0.0/16")]}
}
BESIDE_NAT = {
    SET: scale_set(load_balancer_backend_address_pool_ids=[POOL]),
    "azurerm_lb.it": {"id": LB, "frontend_ip_configuration": [{"public_ip_address_id": IP + "b"}]},
    "azurerm_lb_backend_address_pool.it": {"id": POOL},
    "azurerm_lb_outbound_rule.it": {"backend_address_pool_id": POOL, "protocol": "All"},
    "azurerm_lb_rule.web": {"backend_address_pool_ids": [POOL], "disable_outbound_snat": True},
}
BALANCED = BESIDE_NAT | {"azurerm_subnet_nat_gateway_association.runners": None}
PUBLIC = {"azurerm_private_endpoint.state": None}
IN_HUB = ROUTED | {
    "azurerm_subnet_route_table_association.it": None,
    "azurerm_private_endpoint.state": endpoint("state", f"{HUB}/subnets/a"),
}
SYSTEM = {SET: scale_set({"type": "SystemAssigned", "principal_id": "p-runners"})}
BROAD = {"azurerm_role_assignment.broad": role("Contributor", GROUP)}
ELSEWHERE = {SET: None, "data.azurerm_virtual_machine_scale_set.ss": scale_set()}
# As the upgrade guide of azurerm 5 has them.
FIVE = PUBLIC | {
    "azurerm_subnet.runners": {
        "id": SUBNET,
        "service_endpoint": [{"service": "Microsoft.Storage"}, {"service": "Microsoft.Sql"}],
    }
}
FIVE_DNS = {
    "azurerm_private_dns_a_record.state": {
        "id": f"{ZONE}/A/state",
        "name": "state",
        "private_dns_zone_id": ZONE,
    },
    "azurerm_private_dns_zone_virtual_network_link.ci": {
        "id": f"{ZONE}/virtualNetworkLinks/ci",
        "virtual_network_id": VNET,
        "private_dns_zone_id": ZONE,
    },
}
BY_NAME = {
    "azurerm_storage_container.state": {
        "id": "https://state.blob.core.windows.net/tfstate",
        "name": "tfstate",
        "storage_account_name": "state",
    }
}
INTERFACES = [{"properties": {"ipConfigurations": [{"properties": {"subnet": {"id": SUBNET}}}]}}]
AZAPI = {
    SET: None,
    "azurerm_subnet.runners": None,
    "azurerm_subnet_nat_gateway_association.runners": None,
    "azapi_resource.ss": azapi(
        "Compute/virtualMachineScaleSets",
        FLEET,
        virtualMachineProfile={"networkProfile": {"networkInterfaceConfigurations": INTERFACES}},
    ),
    "azapi_resource.subnet": azapi("Network/virtualNetworks/subnets", SUBNET, natGateway={"id": NAT}),
    "azapi_resource.sibling": azapi("Network/virtualNetworks/subnets", SUBNET + "2"),
}
TAGS = {"tags": {"a": "b"}}
DEPLOYED = {
    f"azurerm_resource_group_template_deployment.{name}": {
        "template_content": json.dumps(
            {
                "resources": [
                    {"name": f"{ZONE.split('/')[-1]}/a", "properties": {"virtualNetwork": {"id": id}}}
                ]
            }
        )
    }
    for name, id in (("ci", VNET), ("far", FAR))
}


def deleted(rule, addresses, world=None):
    return [(rule, {f"azurerm_{address}": DELETE}, world or {}) for address in addresses.split()]


def call(**values):
    return (
        ["create"],
        {
            "type": "Microsoft.Compute/virtualMachineScaleSets@2024-03-01",
            "resource_id": FLEET,
            "method": "POST",
            "when": "apply",
        }
        | values,
    )


def patch(body, **more):
    return {"azapi_resource_action.it": call(method="PATCH", body=body, **more)}


CASES = [
    *deleted(STORAGE, "resource_group_template_deployment.ci", DEPLOYED),
    *deleted(None, "resource_group_template_deployment.far", DEPLOYED),
    *[
        (None, {address: {path: UNKNOWN}}, {})
        for address, path in (
            (SET, "identity"),
            (SET, "identity.0.identity_ids.0"),
            ("azurerm_private_endpoint.state", "private_dns_zone_group"),
            ("azurerm_private_endpoint.state", "private_dns_zone_group.0.private_dns_zone_ids"),
            ("azurerm_private_endpoint.state", "private_dns_zone_group.0.private_dns_zone_ids.0"),
        )
    ],
    (WHO, patch({"identity": {"type": "None"}}), {}),
    (WHO, patch({"identity": {"type": "UserAssigned"}}), SYSTEM),
    (WHO, patch({"identity": {"userAssignedIdentities": {IDENTITY + "runners": None}}}), {}),
    (None, patch({"identity": {"userAssignedIdentities": {IDENTITY + "apps": None}}}), {}),
    (None, patch({"identity": {"type": "SystemAssigned, UserAssigned"}}), {}),
    (None, patch({"identity": {"type": "None"}}, resource_id=FLEET + "2"), {}),
    ("fleet-action", patch({"sku": {"capacity": 0}}, resource_id=UNKNOWN), {}),
    (None, patch({"tags": {"a": "b"}}, resource_id=UNKNOWN), {}),
    (STORAGE, {"azapi_resource_action.it": call(method="DELETE", resource_id=CONTAINERS + "tfstate")}, {}),
    (None, {"azapi_resource_action.it": call(method="DELETE", resource_id=CONTAINERS + "logs")}, {}),
    *deleted(NETWORK, "subnet.runners virtual_network.ci resource_group.net nat_gateway.out public_ip.a"),
    *deleted(NETWORK, "subnet_nat_gateway_association.runners nat_gateway_public_ip_association.a"),
    *deleted(None, "subnet.sibling virtual_network.far resource_group.other nat_gateway.other public_ip.b"),
    *deleted(None, "subnet_nat_gateway_association.sibling"),
    (NETWORK, {"azurerm_subnet.runners": REPLACE}, {}),
    (NETWORK, {"azurerm_subnet.runners": CREATE_FIRST}, {}),
    (NETWORK, {"azurerm_virtual_network.ci": {"subnet": [{"name": "apps"}]}}, {}),
    (None, {"azurerm_virtual_network.ci": {"subnet": [{"name": "runners"}]}}, {}),
    (None, {"azurerm_virtual_network.ci": {"subnet": UNKNOWN}}, {}),
    (None, {"azurerm_subnet.runners": FORGET}, {}),
    *[
        (None, {address: TAGS}, {})
        for address in (
            SET,
            "azurerm_virtual_network.ci",
            "azurerm_nat_gateway.out",
            "azurerm_public_ip.a",
            "azurerm_storage_account.state",
            "azurerm_private_endpoint.state",
            "azurerm_user_assigned_identity.runners",
            "azurerm_private_dns_zone.blob",
        )
    ],
    (
        None,
        {"azurerm_public_ip.a": DELETE, "azurerm_nat_gateway_public_ip_association.a": DELETE},
        TWO_ADDRESSES,
    ),
    (NETWORK, {"azurerm_public_ip.a": DELETE, "azurerm_public_ip.b": REPLACE}, TWO_ADDRESSES),
    (
        None,
        {"azurerm_public_ip.a": CREATE_FIRST, "azurerm_nat_gateway_public_ip_association.a": CREATE_FIRST},
        {},
    ),
    *deleted(
        None,
        "network_security_rule.https network_security_group.it subnet_network_security_group_association.it",
    ),
    *deleted(NETWORK, "network_security_rule.https", DENIED),
    *deleted(
        None, "network_security_rule.ssh network_security_rule.inbound network_security_rule.deny", DENIED
    ),
    *deleted(
        None,
        "network_security_rule.https",
        DENIED | {"azurerm_network_security_rule.all": rule("all", "Allow", "*")},
    ),
    (
        None,
        {"azurerm_network_security_rule.https": DELETE, "azurerm_network_security_rule.deny": DELETE},
        DENIED,
    ),
    (
        NETWORK,
        {"azurerm_network_security_group.it": {"security_rule.0.access": "Deny"}},
        INLINE_RULES | {"azurerm_network_security_rule.https": None},
    ),
    (None, {"azurerm_network_security_group.it": {"security_rule.2.access": "Deny"}}, INLINE_RULES),
    *deleted(
        NETWORK, "route.out route_table.it subnet_route_table_association.it firewall.hub public_ip.b", ROUTED
    ),
    *deleted(NETWORK, "virtual_network_peering.to_hub virtual_network_peering.from_hub", ROUTED),
    *deleted(None, "route.lab virtual_network_peering.far", ROUTED),
    *deleted(None, "route_table.it subnet_route_table_association.it firewall.hub", LOCAL_ROUTES),
    (NETWORK, {"azurerm_route.out": DELETE, "azurerm_route_table.it": TAGS}, ROUTED),
    (NETWORK, {"azurerm_route.out": {"next_hop_type": "None"}}, ROUTED),
    (None, {"azurerm_route.out": {"next_hop_in_ip_address": "10.9.0.5"}}, ROUTED),
    (NETWORK, {"azurerm_route_table.it": {"route": [route("lab", "10.7.0.0/16")]}}, INLINE_ROUTES),
    (None, {"azurerm_route_table.it": {"route": [route("out", "0.0.0.0/0")]}}, INLINE_ROUTES),
    *deleted(NETWORK, "lb_outbound_rule.it lb.it lb_backend_address_pool.it public_ip.b", BALANCED),
    *deleted(None, "lb_rule.web nat_gateway.out", BALANCED),
    *deleted(None, "lb_outbound_rule.it lb.it public_ip.b", BESIDE_NAT),
    *deleted(
        WHO,
        "user_assigned_identity.runners role_assignment.fleet role_definition.fleet role_assignment.state",
    ),
    *deleted(WHO, "user_assigned_identity.job role_assignment.job federated_identity_credential.job"),
    *deleted(None, "user_assigned_identity.apps user_assigned_identity.other role_definition.spare"),
    *deleted(
        None,
        " ".join(
            f"role_assignment.{name}" for name in "spare job_owner other manages reads logs queues".split()
        ),
    ),
    *deleted(None, "role_assignment.fleet role_definition.fleet", BROAD),
    *deleted(WHO, "role_assignment.state", BROAD),
    *deleted(WHO, "role_assignment.fleet", {"azurerm_role_definition.fleet": None}),
    *deleted(None, "role_assignment.state", {"azurerm_role_assignment.wide": role(WRITER, GROUP)}),
    *deleted(
        None,
        "federated_identity_credential.job",
        {"azurerm_federated_identity_credential.b": {"id": IDENTITY + "job/federatedIdentityCredentials/b"}},
    ),
    *deleted(WHO, "role_assignment.state", SYSTEM),
    (WHO, {"azurerm_role_assignment.state": CREATE_FIRST}, {}),
    (WHO, {"azurerm_role_definition.fleet": {"permissions.0.not_actions": ["*/reimage/action"]}}, {}),
    (None, {"azurerm_role_definition.fleet": {"permissions.0.not_actions": ["*/delete"]}}, {}),
    (WHO, {SET: {"identity.0.identity_ids": [IDENTITY + "apps"]}}, {}),
    (None, {SET: {"identity.0.identity_ids": [IDENTITY + "runners"]}}, {}),
    (WHO, {SET: {"identity": []}}, SYSTEM),
    (None, {SET: {"identity.0.type": "SystemAssigned, UserAssigned"}}, SYSTEM),
    *deleted(
        STORAGE, "storage_account.state storage_container.state private_endpoint.state subnet.endpoints"
    ),
    *deleted(
        STORAGE, "private_dns_zone.blob private_dns_zone_virtual_network_link.ci private_dns_a_record.state"
    ),
    *deleted(
        None, "storage_account.other storage_container.logs storage_container.namesake private_endpoint.queue"
    ),
    *deleted(
        None, "private_endpoint.other private_endpoint.far private_dns_zone.vault private_dns_a_record.other"
    ),
    *deleted(None, "private_dns_zone_virtual_network_link.far"),
    *deleted(None, "private_endpoint.far subnet.endpoints", PUBLIC),
    *deleted(STORAGE, "private_endpoint.state virtual_network_peering.to_hub", IN_HUB),
    (STORAGE, {"azurerm_private_endpoint.state": CREATE_FIRST}, {}),
    (STORAGE, {"azurerm_private_endpoint.state": {"private_dns_zone_group": []}}, {}),
    (STORAGE, {"azurerm_subnet.runners": {"service_endpoints": ["Microsoft.Sql"]}}, PUBLIC),
    (None, {"azurerm_subnet.runners": {"service_endpoints": ["Microsoft.Storage"]}}, PUBLIC),
    (None, {"azurerm_subnet.runners": {"service_endpoints": []}}, {}),
    (STORAGE, {"azurerm_storage_account.state": {"network_rules.0.virtual_network_subnet_ids": []}}, PUBLIC),
    (
        None,
        {"azurerm_storage_account.state": {"network_rules.0.virtual_network_subnet_ids": [SUBNET]}},
        PUBLIC,
    ),
    *deleted(STORAGE, "storage_container.state", BY_NAME),
    (
        None,
        {"azurerm_storage_container.state": {"storage_account_name": None, "storage_account_id": ACCOUNT}},
        BY_NAME,
    ),
    (STORAGE, {"azurerm_subnet.runners": {"service_endpoint": [{"service": "Microsoft.Sql"}]}}, FIVE),
    (None, {"azurerm_subnet.runners": {"service_endpoint": [{"service": "Microsoft.Storage.Global"}]}}, FIVE),
    (None, {"azurerm_storage_account.state": {"allow_nested_items_to_be_public": False}}, FIVE),
    *deleted(STORAGE, "private_dns_a_record.state private_dns_zone_virtual_network_link.ci", FIVE_DNS),
    *deleted(NETWORK, "nat_gateway.out", ELSEWHERE),
    *deleted(None, "nat_gateway.other", ELSEWHERE),
    *deleted(None, "nat_gateway.out role_assignment.fleet", {SET: scale_set() | {"id": FLEET + "2"}}),
    (NETWORK, {"azapi_resource.subnet": DELETE}, AZAPI),
    (NETWORK, {"azapi_resource.subnet": {"body.properties": {}}}, AZAPI),
    (None, {"azapi_resource.subnet": {"body.properties.addressPrefix": "10.0.0.0/23"}}, AZAPI),
    (None, {"azapi_resource.sibling": DELETE}, AZAPI),
    *deleted(NETWORK, "public_ip.a", AZAPI),
    (NETWORK, {"azapi_resource_action.it": call(resource_id=NAT, method="DELETE")}, {}),
    (None, {"azapi_resource_action.it": call(resource_id=NAT + "2", method="DELETE")}, {}),
]


@pytest.fixture(autouse=True)
def backend(tmp_path):
    set_backend(
        tmp_path,
        "azurerm",
        storage_account_name="state",
        container_name="tfstate",
        key="a",
        use_azuread_auth=True,
        client_id="c-job",
    )


@pytest.mark.parametrize("rule, changes, world", CASES, ids=names(CASES))
def test_what_the_runners_depend_on(ctl, rule, changes, world):
    check(ctl, FLEET, rule, WORLD | world, changes)


def test_a_refusal_names_the_object_the_chain_and_the_next_command(ctl):
    said = ctl("guard", "-", input=json.dumps(plan_of(WORLD, {"azurerm_public_ip.a": REPLACE}))).stdout
    assert "refused by rule own-network: azurerm_public_ip.a: the plan replaces it" in said
    assert "scale set ss -> subnet runners -> NAT gateway out -> public address a" in said
    assert "terraform apply -target='azurerm_public_ip.a'" in said and "--allow own-network" in said


def test_a_backend_that_lists_its_keys_needs_another_role(ctl, tmp_path):
    set_backend(tmp_path, "azurerm", storage_account_name="state", container_name="tfstate", key="a")
    owner, job = {"azurerm_role_assignment.job_owner": DELETE}, {"ARM_CLIENT_ID": "c-job"}
    check(ctl, FLEET, WHO, WORLD, owner, job)
    check(ctl, FLEET, None, WORLD, {"azurerm_role_assignment.job": DELETE}, job)
    check(ctl, FLEET, None, WORLD, owner, job | {"ARM_ACCESS_KEY": "a2V5"})


def test_whoever_may_delete_the_fleet_may_delete_its_network(ctl):
    plan = plan_of(WORLD, {SET: DELETE, "azurerm_nat_gateway.out": DELETE})
    assert not judge(ctl, FLEET, plan, "--allow", "delete-fleet")["refused"]


def test_the_guard_says_when_it_cannot_see_the_backend(ctl, tmp_path):
    plan = json.dumps(plan_of(WORLD, {"azurerm_storage_account.other": DELETE}))
    assert "where the state is kept" not in ctl("guard", "-", input=plan).stderr
    (tmp_path / ".terraform/terraform.tfstate").unlink()
    assert "where the state is kept" in ctl("guard", "-", input=plan).stderr


@pytest.mark.parametrize("fleet", [FLEET, None])
def test_ten_thousand_resources_take_seconds_at_most(ctl, fleet):
    many = {}
    for number in range(2000):
        many[f"azurerm_role_assignment.n{number}"] = role("Contributor", f"{GROUP}{number}")
        many[f"azurerm_subnet.n{number}"] = {"id": f"{SUBNET}-{number}"}
        many[f"azurerm_resource_group.n{number}"] = {"id": f"{GROUP}{number}"}
        many[f"azurerm_private_endpoint.n{number}"] = endpoint(number, SUBNET, f"{ACCOUNT}{number}")
        many[f"azapi_resource.n{number}"] = azapi("Network/natGateways", f"{NAT}-{number}")
    plan = plan_of(WORLD | many, dict.fromkeys([*many, "azurerm_public_ip.a"], DELETE))
    began = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    assert [each["address"] for each in judge(ctl, fleet, plan)["findings"]] == ["azurerm_public_ip.a"]
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - began < 5


ACTION, IT = "fleet-action", "azapi_resource_action.it"
RESTART, LAST = {IT: call(action="restart")[1]}, {IT: call(action="deallocate", when="destroy")[1]}
VERBS = "reimage reimageall restart deallocate powerOff redeploy manualupgrade osRollingUpgrade delete new"
MACHINES = f"{GROUP}/providers/Microsoft.Compute/virtualMachines/"
CALLS = [
    *[(ACTION, {IT: call(action=verb)}, {}) for verb in VERBS.split()],
    *[(None, {IT: call(action=verb, resource_id=FLEET + "2")}, {}) for verb in VERBS.split()],
    (ACTION, {IT: call(action="Restart", resource_id=FLEET.upper() + "/virtualMachines/0")}, {}),
    (
        ACTION,
        {
            IT: call(
                action="virtualMachineScaleSets/ss/restart",
                resource_id=f"{GROUP}/providers/Microsoft.Compute",
            )
        },
        {},
    ),
    (ACTION, {IT: call(action="restart", resource_id=MACHINES + "ss_0a1b2c3d")}, {}),
    (None, {IT: call(action="restart", resource_id=MACHINES + "ss_jump")}, {}),
    (ACTION, {IT: call(method="DELETE")}, {}),
    (ACTION, {IT: call(method="DELETE", resource_id=GROUP)}, {}),
    (ACTION, {IT: call(action=UNKNOWN)}, {}),
    (ACTION, {IT: call(action="restart", resource_id=UNKNOWN)}, {}),
    (None, {IT: call(action="restart", resource_id=UNKNOWN, type="Microsoft.Web/sites@2024-04-01")}, {}),
    (None, {IT: call(action="instanceView", method="GET")}, {}),
    (None, {IT: call(action="start")}, {}),
    (None, {IT: call(action="listKeys", resource_id=ACCOUNT)}, {}),
    (None, {IT: call(method="PATCH", body=TAGS)}, {}),
    (None, {IT: call(action="providers/Microsoft.Resources/tags/default", method="PUT")}, {}),
    (None, {IT: call(action="restart", when="destroy")}, {}),
    (None, {IT: ["no-op"]}, RESTART),
    (None, {IT: DELETE}, RESTART),
    (None, {IT: {"timeouts": {"create": "1h"}, "output": UNKNOWN}}, RESTART),
    (ACTION, {IT: {"body": {"instanceIds": ["1"]}}}, RESTART),
    (ACTION, {IT: REPLACE}, RESTART),
    (ACTION, {IT: DELETE}, LAST),
    (ACTION, {IT: REPLACE}, LAST),
    (None, {IT: FORGET}, LAST),
    (None, {IT: {"body": {}, "action": "restart"}}, LAST),
    (ACTION, {"data." + IT: (["read"], call(action="restart")[1])}, {}),
    (
        ACTION,
        {"azapi_resource.vm": DELETE},
        {
            "azapi_resource.vm": azapi(
                "Compute/virtualMachineScaleSets/virtualMachines", FLEET + "/virtualMachines/0"
            )
        },
    ),
    ("scale-in", {IT: call(method="PATCH", body={"sku": {"capacity": 0}})}, {}),
    ("scale-in", {"azapi_update_resource.it": call(body={"sku": {"capacity": 1}})}, {}),
    (
        "scale-in",
        {
            "azapi_update_resource.it": call(
                resource_id=UNKNOWN, parent_id=GROUP, name="ss", body={"sku": {"capacity": 1}}
            )
        },
        {},
    ),
]


@pytest.mark.parametrize("rule, changes, world", CALLS, ids=names(CALLS))
def test_actions(ctl, rule, changes, world):
    check(ctl, FLEET, rule, {SET: scale_set()} | world, changes)


@pytest.mark.parametrize("group, refused", [(GROUP, True), (NET_GROUP + "2", False)])
def test_a_call_that_deletes_a_group_when_the_fleet_is_not_known(ctl, group, refused):
    plan = plan_of({SET: scale_set()}, {IT: call(method="DELETE", resource_id=group)})
    assert judge(ctl, None, plan)["refused"] == refused


def test_an_action_on_destroy_comes_with_the_command_that_drops_it(ctl):
    said = ctl("guard", "-", input=json.dumps(plan_of(LAST, {IT: DELETE}))).stdout
    assert "sends deallocate to the runners' own scale set" in said and f"terraform state rm '{IT}'" in said


@pytest.mark.parametrize(
    "kind, values, refused",
    [
        ("azapi_resource_action", {"resource_id": FLEET, "action": "reimage"}, True),
        ("azapi_resource_action", {"resource_id": FLEET + "2", "action": "reimage"}, False),
        (
            "azurerm_virtual_machine_power",
            {"virtual_machine_id": MACHINES + "ss_0a1b2c3d", "power_action": "restart"},
            True,
        ),
        (
            "azurerm_virtual_machine_power",
            {"virtual_machine_id": MACHINES + "jump", "power_action": "restart"},
            False,
        ),
    ],
)
def test_action_blocks(ctl, kind, values, refused):
    action = {"address": f"action.{kind}.it", "type": kind, "config_values": values}
    assert judge(ctl, FLEET, plan_of({}, {}) | {"action_invocations": [action]})["refused"] == refused


def test_an_action_on_a_scale_set_that_the_plan_makes_passes(ctl):
    new = "azurerm_linux_virtual_machine_scale_set.new"
    plan = plan_of(
        {SET: scale_set()}, {IT: call(action="restart", resource_id=UNKNOWN), new: (["create"], {})}
    )
    for target, refused in (new, False), ("data.azurerm_virtual_machine_scale_set.ss", True):
        block = {
            "mode": "managed",
            "type": "azapi_resource_action",
            "name": "it",
            "expressions": {"resource_id": {"references": [f"{target}.id", target]}},
        }
        plan["configuration"] = {"root_module": {"resources": [block]}}
        assert judge(ctl, FLEET, plan)["refused"] == refused


@pytest.mark.parametrize("encode", [dict, json.dumps], ids=["object", "text"])
@pytest.mark.parametrize(
    "size, sku, mode, rules, reimaged",
    [
        (1, "a", "Manual", ["scale-in"], 0),
        (5, "a", "Manual", [], 0),
        (3, "b", "Manual", [], 3),
        (3, "b", "Automatic", ["upgrade-mode"], 3),
    ],
)
def test_the_size_and_the_mode_of_a_fleet_in_azapi(ctl, encode, size, sku, mode, rules, reimaged):
    def body(size, sku):
        return encode(
            {"sku": {"name": sku, "capacity": size}, "properties": {"upgradePolicy": {"mode": mode}}}
        )

    world = {"azapi_resource.ss": azapi("Compute/virtualMachineScaleSets", FLEET) | {"body": body(3, "a")}}
    verdict = judge(
        ctl, FLEET, plan_of(world, {"azapi_resource.ss": {"body": body(size, sku), "output": UNKNOWN}})
    )
    assert [each["rule"] for each in verdict["findings"]] == rules
    assert (verdict["instances"], verdict["will_reimage"]) == (size, reimaged)


@pytest.mark.parametrize("safe, rules", [(True, []), (False, ["provider-rolls"])])
def test_a_scale_set_of_azurerm_5(ctl, safe, rules):
    values = scale_set() | {"automatic_os_upgrade_policy": [{"automatic_os_upgrade_enabled": False}]}
    plan = plan_of({SET: values}, {SET: {"network_interface.0.accelerated_networking_enabled": True}})
    features = {
        "enhanced_validation": [{"locations": {"constant_value": True}}],
        "virtual_machine_scale_set": [{"roll_instances_when_required": {"constant_value": False}}] * safe,
    }
    block = {"mode": "managed", "type": SET.split(".")[0], "name": "ss", "provider_config_key": "azurerm"}
    plan["configuration"] = {
        "provider_config": {"azurerm": {"expressions": {"features": [features]}}},
        "root_module": {"resources": [block]},
    }
    verdict = judge(ctl, FLEET, plan)
    assert [each["rule"] for each in verdict["findings"]] == rules and verdict["will_reimage"] == 2
