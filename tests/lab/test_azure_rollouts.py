"""Rollouts where Azure is harsh: scripts that run again, Failed instances, cancelled requests and extras."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from support import (
    APPLY,
    REIMAGE,
    UPGRADE,
    assert_clean_rollout,
    await_event,
    await_rollout,
    ctl,
    findings,
    from_outside,
    history,
    hold_job,
    long,
    record,
    start_rollout,
    status,
)

# As config.sh, which refuses a runner that is configured already.
UNGUARDED = "#!/bin/sh\n[ ! -e /opt/actions-runner ] || { echo 'already configured' >&2; exit 1; }\n"
ONCE = "#!/bin/sh\n[ ! -e /ran ] && touch /ran\n"
BOTH_WAYS = [{}, long({"upgrade_clears_failure": True, "update_reports_failed_instances": False})]


def needs_secret(gate):
    """A script that fails until the gate opens."""
    return f"#!/bin/sh\n[ -e {gate.path} ] || {{ echo 'the secret has expired' >&2; exit 7; }}\n"


def fail_instance(lab, script):
    """Leaves instance 0 Failed, with no runner."""
    lab.fleet.change_model(custom_data=script)
    lab.instance(0).vm.model = lab.fleet.model
    with pytest.raises(Exception, match="VMExtensionProvisioningError"):
        lab.fleet.start_reimage(["0"], True).wait()


@pytest.mark.parametrize("switches", [{}, long({"upgrade_reruns_script": False})])
def test_a_script_that_fails_on_a_used_disk_still_rolls_out(fleet, switches):
    lab = fleet(instances=2, runners=1, switches=switches, fleet={"max_attempts": "1"})
    start_rollout(lab, UNGUARDED)
    assert_clean_rollout(lab, custom_data=UNGUARDED)
    assert len(lab.events.requests("POST", UPGRADE)) == 2
    assert ("already configured" in str(record(lab)["history"])) == (not switches)


def test_a_fault_of_an_extensions_handler_costs_no_disk(fleet):
    lab = fleet(runners=1, fleet={"max_attempts": "1"})
    lab.fleet.extension_error = "VMExtensionHandlerNonTransientError"
    start_rollout(lab, UNGUARDED)
    await_event(lab, "halted", "0")
    assert lab.submit(["true"], checkout=False).wait() == "succeeded" and lab.events.reimages() == {}


def test_verify_does_not_take_that_failure_for_a_bad_model(fleet):
    lab = fleet(runners=1, fleet={"check_interval": "1s"})
    ctl(lab.instance(0), "pause")
    lab.fleet.change_model(custom_data=UNGUARDED)
    wait_until(lab.instance(0).path("/var/lib/launchpad/outdated").exists, 30, "the change to be seen")
    with pytest.raises(Exception, match="already configured"):
        lab.fleet.start_upgrade(["0"]).wait()
    busy = hold_job(lab, 0)[1]
    ctl(lab.instance(0), "resume")
    ctl(lab.instance(0), "rollout")
    waiting = from_outside(lab, "verify", "--interval", "200ms", "--timeout", "3s")
    assert waiting.returncode == 4, waiting.stderr
    busy.open()
    done = from_outside(lab, "verify", "--interval", "500ms")
    assert done.returncode == 0, done.stderr


def test_verify_waits_for_a_reimage_that_azure_has_not_begun(fleet):
    lab = fleet(runners=1)
    with ThreadPoolExecutor() as pool:
        with lab.faults.add("hold", "POST", REIMAGE) as reimage:
            start_rollout(lab, UNGUARDED)
            reimage.wait_hit()
            assert lab.instance(0).vm.failure
            verify = pool.submit(from_outside, lab, "verify", "--interval", "1s")
            wait_until(
                lambda: verify.done() or len(lab.events.requests("POST", "/runCommand$")) > 1,
                60,
                "a second look",
            )
        assert verify.result().returncode == 0, verify.result().stderr


def test_instances_that_someone_upgraded_into_that_failure_do_not_wait_for_each_other(fleet):
    lab = fleet(instances=2, runners=1, fleet={"check_interval": "1s"})
    lab.fleet.change_model(custom_data=UNGUARDED)
    for instance in lab.instances:
        wait_until(instance.path("/var/lib/launchpad/outdated").exists, 30, "the instance to see the change")
    with pytest.raises(Exception, match="already configured"):
        lab.fleet.start_upgrade(["0", "1"]).wait()
    ctl(lab.instance(0), "rollout")
    await_rollout(lab, UNGUARDED)
    assert lab.events.reimages() == {"0": 1, "1": 1} and lab.events.jobs_killed() == []


@pytest.mark.parametrize("switches", BOTH_WAYS)
def test_a_failed_instance_is_mended_from_inside(fleet, switches):
    lab = fleet(runners=1, switches=switches)
    secret = lab.gate()
    fail_instance(lab, needs_secret(secret))
    secret.open()
    wait_until(lambda: ctl(lab.instance(0), "status", check=False).returncode == 0, 60, "the supervisor")
    ctl(lab.instance(0), "rollout", "--instance", "0", "--force")
    await_event(lab, "healthy", "0")
    assert len(lab.events.requests("POST", REIMAGE)) == 1 and lab.instance(0).vm.state == "Succeeded"


@pytest.mark.parametrize("via", [0, long(1)])
def test_so_is_one_that_has_halted_a_rollout(fleet, via):
    lab = fleet(instances=via + 1, runners=1, fleet={"health_timeout": "6s"})
    secret = lab.gate()
    busy = hold_job(lab, 1)[1] if via else lab.gate()
    start_rollout(lab, needs_secret(secret))
    await_event(lab, "halted", "0")
    secret.open()
    ctl(lab.instance(via), "rollout", "--instance", "0", "--force")
    await_event(lab, "healthy", "0")
    busy.open()
    await_rollout(lab, needs_secret(secret))
    assert lab.events.reimages()["0"] == 2 and "halt" not in record(lab)


@pytest.mark.parametrize("switches", BOTH_WAYS)
def test_the_runbook_mends_a_fleet_whose_fix_cannot_be_applied_cleanly(fleet, switches):
    lab = fleet(runners=1, managed=True, switches=switches)
    lab.overrides["0"] = {"launchpad": False}
    fail_instance(lab, "#!/bin/sh\ntouch /ran; exit 9")
    lab.overrides.clear()
    lab.instance(0).vm.protection = {"protectFromScaleIn": True, "protectFromScaleSetActions": True}
    applied = lab.terraform("apply -auto-approve", check=False, vars={"custom_data": ONCE})
    assert ("VMExtensionProvisioningError" in applied.stderr) == (not switches)
    for command in (
        ["unprotect"],
        ["rollout", "--instance", "0", "--force"],
        ["verify", "--interval", "500ms"],
    ):
        done = from_outside(lab, *command)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_apply_that_fixes_a_model_mends_the_failed_instance_though_it_fails(fleet):
    lab = fleet(instances=2, runners=1, managed=True, fleet={"health_timeout": "6s"})
    gate = lab.gate()
    job = lab.submit([gate.step, "terraform init", APPLY], 1, vars={"custom_data": "v3"})
    gate.wait_reached()
    start_rollout(lab, "#!/bin/sh\nexit 9", via=lab.instance(1))
    await_event(lab, "halted", "0")
    gate.open()
    assert job.wait() == "failed" and "VMExtensionProvisioningError" in job.output
    await_event(lab, "held", "1")
    await_event(lab, "healthy", "0")
    assert status(lab.instance(1))["state"] == "held" and lab.events.reimages() == {"0": 2}
    again = lab.submit(["terraform init", APPLY], 0, vars={"custom_data": "v3"})
    assert again.wait() == "succeeded"
    await_rollout(lab, "v3")


@pytest.mark.parametrize("path", [REIMAGE, long(UPGRADE)])
def test_a_cancelled_request_that_lands_later_ends_no_job(fleet, path):
    switches = {"preempted_lands_after": 3, "upgrade_effect": "reboot"}
    lab = fleet(runners=1, switches=switches, fleet={"max_attempts": "1", "quiet_period": "1h"})
    cancelled = lab.faults.add("fail_operation", "POST", path, code="OperationPreempted")
    start_rollout(lab)
    cancelled.wait_hit()
    job = lab.submit(["sleep 4"], checkout=False)
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)
    assert len(lab.events.requests("POST", path)) == 1 and ("0", "halted") not in history(lab)


def test_a_cancelled_request_that_never_lands_costs_no_attempt(fleet):
    lab = fleet(runners=1, fleet={"max_attempts": "1"})
    lab.faults.add("fail_operation", "POST", REIMAGE, code="OperationPreempted")
    start_rollout(lab)
    assert_clean_rollout(lab)
    first, second = lab.events.requests("POST", REIMAGE)
    assert second.time - first.time >= 4 and ("0", "halted") not in history(lab)


@pytest.mark.long
def test_someone_elses_request_cancels_the_upgrade(fleet):
    lab = fleet(
        runners=1, switches={"overlap_preempts": True, "upgrade_seconds": 3}, fleet={"max_attempts": "1"}
    )
    start_rollout(lab)
    lab.events.wait("upgraded")
    lab.fleet.start_restart(["0"]).wait()
    assert_clean_rollout(lab)
    assert ("0", "halted") not in history(lab)


def test_a_managed_disk_is_not_sent_the_flag_for_ephemeral_ones(fleet):
    lab = fleet(runners=1)
    del lab.fleet.definition["properties"]["virtualMachineProfile"]["storageProfile"]["osDisk"][
        "diffDiskSettings"
    ]
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert [request.body for request in lab.events.requests("POST", REIMAGE)] == [{}]


@pytest.mark.parametrize("late", [False, long(True)])
def test_a_spare_comes_without_extra_instances_and_none_is_taken_for_it(fleet, late):
    lab = fleet(runners=1, fleet={"spare": "true"}, switches={"overprovision_off_is_late": late})
    lab.fleet.definition["properties"]["overprovision"] = True
    report = ctl(lab.instance(0), "doctor", "--json", check=False)
    assert "overprovision = false" in findings(report, "problem")["overprovision"]
    start_rollout(lab)
    await_rollout(lab)
    wait_until(lambda: "spare" not in record(lab), 60, "the spare to go")
    assert len(lab.fleet.every_instance) == 2 + late
    assert [id for id, event in history(lab) if event == "spare-proving"] == [str(1 + late)]
