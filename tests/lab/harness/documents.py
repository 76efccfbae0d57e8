"""The JSON in which ARM describes the cloud, a scale set and its instances."""

import copy

from . import names
from .instance import Instance
from .scaleset import ScaleSet
from .vm import timestamp
from .web import Json

CLOUD = {
    "name": "lab",
    "resourceManager": f"{names.ARM_URL}/",
    "microsoftGraphResourceId": "https://graph.azure.test/",
    "suffixes": {"storage": "azure.test", "keyVaultDns": "vault.azure.test"},
    "authentication": {
        "loginEndpoint": names.LOGIN_URL,
        "audiences": [f"{names.ARM_URL}/"],
        "tenant": "common",
        "identityProvider": "AAD",
    },
}


def scale_set(fleet: ScaleSet, fleet_id: str) -> Json:
    document = copy.deepcopy(fleet.definition)
    document |= {"name": names.SCALE_SET, "id": fleet_id, "type": names.SCALE_SET_TYPE}
    document["etag"] = f'"{fleet.etag}"'
    properties = document["properties"]
    properties["orchestrationMode"] = fleet.switches.orchestration_mode
    properties["provisioningState"] = "Updating" if fleet.updates_running else "Succeeded"
    properties |= {"uniqueId": fleet.unique_id, "timeCreated": fleet.created}
    if not properties.get("additionalCapabilities"):
        properties.pop("additionalCapabilities", None)
    profile = properties["virtualMachineProfile"]
    profile["timeCreated"] = fleet.model_created
    for secret in ("customData", "adminPassword"):
        profile["osProfile"].pop(secret, None)
    for extension in profile.get("extensionProfile", {}).get("extensions") or []:
        extension["properties"].pop("protectedSettings", None)
    return document


def _status(code: str, display: str) -> Json:
    return {"code": code, "level": "Error" if "failed" in code else "Info", "displayStatus": display}


def instance_view(instance: Instance) -> Json:
    vm = instance.vm
    state = "failed/InternalExecutionError" if vm.state == "Failed" else vm.state.lower()
    statuses = [_status(f"ProvisioningState/{state}", f"Provisioning {vm.state.lower()}")]
    statuses[0]["time"] = timestamp()
    if vm.state == "Failed" and vm.failure:
        statuses[0] |= {
            "code": "ProvisioningState/failed/VMExtensionProvisioningError",
            "message": vm.failure,
        }
    if instance.running:
        statuses.append(_status("PowerState/running", "VM running"))
    elif not vm.busy:  # in the middle of an operation there may be no power state
        statuses.append(_status("PowerState/stopped", "VM stopped"))
    return {
        "platformUpdateDomain": 0,
        "platformFaultDomain": 0,
        "computerName": vm.hostname,
        "osName": "ubuntu",
        "osVersion": "24.04",
        # Azure goes on calling a stopped machine's agent ready.
        "vmAgent": {"statuses": [_status("ProvisioningState/succeeded", "Ready")]},
        "statuses": statuses,
    }


def virtual_machine(fleet: ScaleSet, instance: Instance, fleet_id: str, expand: bool) -> Json:
    vm = instance.vm
    if fleet.switches.orchestration_mode == "Flexible":
        kind = "Microsoft.Compute/virtualMachines"
        resource_id = f"{fleet_id.partition(names.SCALE_SET_TYPE)[0]}{kind}/{vm.name}"
        return {"name": vm.name, "id": resource_id, "type": kind, "instanceId": vm.name}
    storage = copy.deepcopy(vm.model.profile["storageProfile"])
    storage["imageReference"]["exactVersion"] = vm.image_version
    properties = {
        "latestModelApplied": fleet.is_latest(vm.id),
        "modelDefinitionApplied": "VirtualMachine" if vm.customised else "VirtualMachineScaleSet",
        "provisioningState": vm.state,
        "hardwareProfile": {"vmSize": vm.model.size},
        "vmId": vm.vm_id,
        "storageProfile": storage,
        "osProfile": {"computerName": vm.hostname, "adminUsername": "azureuser"},
        "timeCreated": vm.created,
    }
    if vm.protection is not None:
        properties["protectionPolicy"] = vm.protection
    if expand:
        properties["instanceView"] = instance_view(instance)
    return {
        "name": vm.name,
        "id": f"{fleet_id}/virtualMachines/{vm.id}",
        "type": f"{names.SCALE_SET_TYPE}/virtualMachines",
        "location": names.LOCATION,
        "tags": fleet.definition.get("tags", {}),
        "instanceId": vm.id,
        "sku": {"name": vm.model.size, "tier": "Standard"},
        "properties": properties,
        "etag": f'"{vm.etag}"',
    }
