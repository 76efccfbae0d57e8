"""The guard on an instance, on plans that the real azurerm provider makes."""

import json

import pytest

from harness import disk, names

pytestmark = pytest.mark.long


def in_state(kind, name, /, **attributes):
    provider = 'provider["registry.terraform.io/hashicorp/azurerm"]'
    instance = {"schema_version": int(kind == "azurerm_storage_container"), "attributes": attributes}
    return {"mode": "managed", "type": kind, "name": name, "provider": provider, "instances": [instance]}


def test_an_apply_keeps_the_subnet_the_state_and_the_store(fleet):
    lab = fleet(runners=1, managed=True)
    instance = lab.instance(0)
    checkout = lab.checkout(instance)

    def run(script):
        return instance.run(
            script, user="runner", cwd=checkout, env=lab.env(instance), check=False, timeout=300
        )

    # The simulator has no networks, so these enter through the state, and no plan refreshes them.
    subnets = f"{names.GROUP_ID}/providers/Microsoft.Network/virtualNetworks/lab/subnets"
    containers = {"state": lab.states.container, "store": lab.store.container, "logs": "logs"}
    state = lab.state()
    state["serial"] += 1
    state["resources"] += [
        in_state("azurerm_subnet", name, id=f"{subnets}/{name}", name=name) for name in ("runners", "apps")
    ]
    state["resources"] += [
        in_state(
            "azurerm_storage_container",
            role,
            name=name,
            storage_account_id=names.ACCOUNT_ID,
            id=f"{names.ACCOUNT_ID}/blobServices/default/containers/{name}",
        )
        for role, name in containers.items()
    ]
    instance.path(f"{disk.home('runner')}/next.json").write_text(json.dumps(state))
    planned = run(
        "terraform init && terraform state push ../next.json && terraform plan -refresh=false -out=p"
    )
    assert "5 to destroy" in planned.stdout, planned.stderr

    findings = json.loads(run("launchpadctl guard --json p").stdout)["findings"]
    assert {each["address"]: each["rule"] for each in findings} == {
        "azurerm_subnet.runners": "own-network",
        "azurerm_storage_container.state": "own-storage",
        "azurerm_storage_container.store": "own-storage",
    }
    refused = run("launchpadctl apply --allow own-network -- p")
    said = refused.stdout + refused.stderr
    assert refused.returncode == 3 and "allowed though caught by rule own-network" in said
    assert (
        f"this state -> container {lab.states.container}" in said and "the fleet's store -> container" in said
    )
    assert lab.state()["serial"] == state["serial"] + 1 and not lab.locked()
