"""What Azure says of an instance's extensions and health, and what Launchpad makes of it."""

from harness import documents, wait_until
from harness.scaleset import ScaleSet
from support import assert_clean_rollout, await_event, await_summary, history, start_rollout

HEALTH = {
    "name": "health",
    "properties": {
        "publisher": "Microsoft.ManagedServices",
        "type": "ApplicationHealthLinux",
        "typeHandlerVersion": "1.0",
    },
}
FAILURE = (
    "VM has reported a failure when processing extension 'runners'. Error message: 'Enable failed: "
    "command terminated with exit status=9\n[stdout]\n\n[stderr]\nno such package: runnner\n'"
)


def add_health_extension(lab):
    profile = {"extensionProfile": {"extensions": [HEALTH]}}
    lab.fleet.start_update({"properties": {"virtualMachineProfile": profile}}).wait()


def held_by_its_health(fleet):
    lab = fleet(runners=1, fleet={"health_timeout": "5m"})
    add_health_extension(lab)
    lab.gateway.arm.reporting.unhealthy.add("0")
    start_rollout(lab)
    await_event(lab, "verifying", "0")
    wait_until(lambda: not lab.instance(0).vm.busy and lab.instance(0).all_listening, 60, "the new disk")

    def looks():
        return lab.events.requests("GET", "virtualMachines/0$", "0")

    before = len(looks())
    wait_until(lambda: len(looks()) >= before + 3, 60, "the instance to look at itself")
    await_summary(lab.instance(0), "provisioned, running and healthy")
    assert ("0", "healthy") not in history(lab)
    return lab


def test_a_rollout_waits_until_azure_calls_the_instance_healthy(fleet):
    lab = held_by_its_health(fleet)
    lab.gateway.arm.reporting.unhealthy.clear()
    assert_clean_rollout(lab)


def test_a_failed_scripts_words_are_taken_from_its_extension(fleet):
    lab = held_by_its_health(fleet)
    lab.gateway.arm.reporting.repeats_failure = False
    vm = lab.instance(0).vm
    with lab.fleet.lock:
        vm.state, vm.failure = "Failed", FAILURE
    assert "exit status=9: no such package: runnner" in await_summary(lab.instance(0), "failed")["summary"]


def test_health_is_reported_only_once_the_instance_has_a_health_extension(make_lab):
    lab = make_lab(runners=0)
    add_health_extension(lab)
    assert (
        not {"vmHealth", "extensions"}
        & documents.instance_view(lab.instance(0), documents.Reporting()).keys()
    )
    lab.fleet.upgrade("0")
    view = documents.instance_view(lab.instance(0), documents.Reporting())
    assert view["vmHealth"]["status"]["code"] == "HealthState/healthy"
    assert [each["name"] for each in view["extensions"]] == ["health"]


def test_a_scale_set_can_be_failed(make_lab, monkeypatch):
    lab = make_lab(instances=0)
    assert documents.scale_set(lab.fleet, lab.fleet_id)["properties"]["provisioningState"] == "Succeeded"
    monkeypatch.setattr(ScaleSet, "failed", True, raising=False)
    assert documents.scale_set(lab.fleet, lab.fleet_id)["properties"]["provisioningState"] == "Failed"
