"""What an operator has protected stays, and runners move to another group only on an operator's word."""

import json

import pytest

from harness import wait_until
from support import (
    SUPERVISOR,
    assert_clean_rollout,
    await_event,
    await_rollout,
    await_summary,
    ctl,
    from_outside,
    history,
    hold_job,
    long,
    presence,
    record,
    start_rollout,
    status,
)

BOTH = {"protectFromScaleIn": True, "protectFromScaleSetActions": True}
SCALE_IN = {"protectFromScaleIn": True, "protectFromScaleSetActions": False}


def protection_writes(lab, instance):
    return lab.events.requests("PUT", f"virtualMachines/{instance}$")


def await_lifted(instance):
    wait_until(lambda: not instance.vm.protected_from_scale_in, 60, "the protection to be lifted")


@pytest.mark.parametrize("policy, more", [(BOTH, {}), long(SCALE_IN, {}), long(BOTH, {"spare": "true"})])
def test_a_rollout_leaves_alone_an_instance_that_someone_protected(fleet, policy, more):
    lab = fleet(instances=2, runners=1, fleet=more)
    kept = lab.instance(1)
    kept.vm.protection = dict(policy)
    assert lab.submit(["sleep 2"], instance=1, checkout=False).wait() == "succeeded"
    kept.kill(SUPERVISOR)
    start_rollout(lab)
    await_event(lab, "finished")
    report = await_summary(lab.instance(0), "blocked: instance 1 is outdated, and someone else has protected")
    assert "launchpadctl unprotect" in report["remedy"] and report["instances"][1]["pinned"]
    refused = ctl(lab.instance(0), "rollout", "--instance", "1", "--force", check=False)
    assert refused.returncode == 3 and "someone else has protected" in refused.stdout
    assert kept.vm.protection == policy and not protection_writes(lab, 1)
    assert lab.events.reimages() == {"0": 1} and ("1", "draining") not in history(lab)
    assert from_outside(lab, "unprotect", "--instance", "1").returncode == 0
    ctl(lab.instance(0), "rollout")
    assert_clean_rollout(lab)


@pytest.mark.parametrize("under_the_job", [False, long(True)])
def test_a_job_is_protected_once_a_pin_is_lifted(fleet, under_the_job):
    lab = fleet(runners=1, fleet={"check_interval": "1h"})
    instance = lab.instance(0)
    instance.vm.protection = dict(BOTH)
    assert lab.submit(["sleep 2"], checkout=False).wait() == "succeeded"
    wait_until(lambda: "this instance is idle" in instance.journal("launchpad"), 30, "the job to be over")
    gate = lab.gate()
    if not under_the_job:
        ctl(instance, "unprotect")
    lab.submit([gate.step], checkout=False)
    gate.wait_reached()
    if under_the_job:
        ctl(instance, "unprotect")
    wait_until(lambda: instance.vm.protected_from_scale_in, 60 if under_the_job else 15, "the protection")


def test_a_job_on_a_pinned_instance_does_not_wait_for_ever(fleet):
    lab = fleet(runners=1, fleet={"check_interval": "1s"})
    lab.instance(0).vm.protection = dict(BOTH)
    wait_until(lambda: presence(lab, lab.instance(0))["pinned"], 30, "the supervisor to see it")
    lab.fleet.change_model(custom_data="v2")
    job = lab.submit(["launchpadctl rollout --wait"], checkout=False)
    assert job.wait() == "failed" and "someone else" in job.output and lab.events.reimages() == {}


def test_an_instance_that_is_protected_as_it_drains_reopens(fleet):
    lab = fleet(runners=1)
    with lab.faults.add(
        "hold", "PUT", "fleet.json", when=lambda request: b"draining" in request.body
    ) as turn:
        start_rollout(lab)
        turn.wait_hit()
        lab.instance(0).vm.protection = dict(BOTH)
    await_event(lab, "finished")
    assert ("0", "yielded") in history(lab) and lab.instance(0).vm.protection == BOTH
    assert lab.submit(["true"], checkout=False).wait() == "succeeded" and lab.events.reimages() == {}


@pytest.mark.parametrize("loss", ["wipe", long("reboot"), long("upgrade")])
def test_launchpads_own_protection_is_still_lifted_after_a_loss(fleet, loss):
    lab = fleet(runners=1)
    instance = lab.instance(0)
    hold_job(lab, 0)
    instance.power_off()
    if loss == "upgrade":  # the last release noted nothing
        instance.path("/var/lib/launchpad/protected").unlink()
        older = {key: value for key, value in presence(lab, instance).items() if key != "pinned"}
        lab.store.put(f"{lab.store_folder}/instances/0.json", json.dumps(older))
    instance.wipe() if loss == "wipe" else instance.power_on()
    await_lifted(instance)


@pytest.mark.long
def test_someones_protection_outlasts_a_new_disk(fleet):
    lab = fleet(runners=1, fleet={"check_interval": "1s"})
    instance = lab.instance(0)
    instance.vm.protection = dict(BOTH)
    wait_until(lambda: presence(lab, instance)["pinned"], 30, "the supervisor to see it")
    disk = presence(lab, instance)["install_id"]
    instance.wipe()
    wait_until(lambda: presence(lab, instance)["install_id"] != disk, 60, "the new supervisor")
    assert lab.submit(["sleep 3"], checkout=False).wait() == "succeeded"
    assert status(instance)["instances"][0]["pinned"] and not protection_writes(lab, 0)


@pytest.mark.parametrize("more", [{}, long({"spare": "true"})])
def test_runners_that_come_back_in_another_group_halt_the_rollout_until_that_is_accepted(fleet, more):
    lab = fleet(instances=2, runners=1, fleet=more)
    lab.image.runner_group = "Other"
    start_rollout(lab)
    reason = wait_until(lambda: record(lab).get("halt"), 90, "a halt")["reason"]
    assert "Other" in reason and "Default" in reason and "launchpadctl resume" in reason
    assert len(lab.events.reimages()) == (0 if more else 1)
    await_summary(lab.instance(0), "halted")
    ctl(lab.instance(0), "resume")
    await_rollout(lab)
    assert lab.events.reimages() == {"0": 1, "1": 1}
    assert [event for _, event in history(lab)].count("halted") == 1


@pytest.mark.long
def test_a_revert_puts_them_back_and_needs_no_word(fleet):
    lab = fleet(instances=2, runners=1)
    lab.image.runner_group = "Other"
    start_rollout(lab)
    wait_until(lambda: record(lab).get("halt"), 90, "a halt")
    lab.image.runner_group = "Default"
    start_rollout(lab, "reverted")
    await_rollout(lab, "reverted")
    assert "halt" not in record(lab)


@pytest.mark.long
def test_a_job_cannot_make_it_seem_that_the_runners_have_moved(fleet):
    lab = fleet(runners=1)
    edit = "sed -i s/Default/Other/ /opt/actions-runner/1/.runner"
    assert lab.submit([edit], checkout=False).wait() == "succeeded"
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert ("0", "halted") not in history(lab)
