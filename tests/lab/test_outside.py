"""With --fleet and the caller's own credentials, when the storage is out of reach."""

import json
import os
from pathlib import Path

import pytest

from support import (
    RECORD,
    assert_clean_rollout,
    destructive_requests,
    findings,
    from_outside,
    hold_job,
    long,
    record,
    start_rollout,
)


def verify(lab, *options):
    return from_outside(lab, "verify", "--interval", "300ms", *options)


def test_status_locks_pause_and_resume_go_through_an_instance(fleet):
    lab = fleet(instances=2, runners=1, overrides={"0": {"launchpad": False}})
    lock = lab.states.lock("other.tfstate", "someone@laptop")
    assert "no supervisor" in from_outside(lab, "status").stdout
    assert lock in from_outside(lab, "locks").stdout
    reason = 'it\'s "$(touch /pwned)"; `id` \\ é\n--json'
    assert from_outside(lab, "pause", "--reason", reason).returncode == 0
    assert (
        record(lab)["pause"]["reason"] == reason.replace("\n", " ")
        and not lab.instance(1).path("/pwned").exists()
    )
    assert json.loads(from_outside(lab, "status", "--json").stdout)["state"] == "paused"
    assert verify(lab).returncode == 3
    assert from_outside(lab, "resume").returncode == 0 and "pause" not in record(lab)
    assert not [request for request in lab.events.requests(service="blob") if request.instance is None]


def test_an_answer_that_is_longer_than_run_command_returns_comes_whole(fleet):
    lab = fleet(runners=1)
    events = [
        {"at": "2026-01-01T00:00:00Z", "event": "paused", "detail": os.urandom(30).hex()} for _ in range(200)
    ]
    lab.store.put(RECORD, json.dumps({"format": 1, "history": events}))
    lab.faults.add("reject", "POST", "runCommand", status=409, code="Conflict")
    assert json.loads(from_outside(lab, "history", "--json").stdout)["history"] == events
    assert len(lab.events.requests("POST", "runCommand")) > 3

    lab.store.put(RECORD, json.dumps({"format": 2}))
    refused = from_outside(lab, "status")
    assert refused.returncode == 3 and "on instance 0: " in refused.stderr and "format 2" in refused.stderr
    lab.instance(0).power_off()
    assert "no instance is running" in from_outside(lab, "status").stderr
    assert "instances" in findings(from_outside(lab, "doctor", "--json"), "problem")


@pytest.mark.long
def test_unprotect_and_force_need_only_the_clouds_api(fleet):
    lab = fleet(instances=2, runners=1)
    job, gate = hold_job(lab, 0)
    lab.instance(0).run("systemctl stop launchpad.socket launchpad.service")
    lab.faults.outage("blob")
    lab.faults.add("reject", "POST", "runCommand", count=None)
    force = ["--instance", "0", "--force"]
    refused = from_outside(lab, "rollout", *force)
    assert refused.returncode == 3 and "is protected" in refused.stderr
    lab.fleet.change_model(custom_data="v2")
    lab.fleet.definition["properties"]["upgradePolicy"]["mode"] = "Automatic"
    assert from_outside(lab, "unprotect").returncode == 3 and lab.instance(0).vm.protected_from_scale_in
    lab.fleet.definition["properties"]["upgradePolicy"]["mode"] = "Manual"
    gate.open()
    job.wait()

    assert json.loads(from_outside(lab, "unprotect", "--json").stdout)["unprotected"] == ["0"]
    lab.switches.upgrade_seconds = 3
    peer = lab.fleet.start_upgrade(["1"])
    assert (
        "changing instance 1" in from_outside(lab, "rollout", *force).stderr
        and destructive_requests(lab) == 0
    )
    peer.wait()
    lab.switches.upgrade_seconds = 0.1
    assert from_outside(lab, "rollout", "--instance", "7", "--force").returncode == 64
    assert from_outside(lab, "rollout", *force).returncode == 0
    assert lab.events.reimages() == {"0": 1} and lab.instance(0).custom_data == "v2"


def test_verify_waits_for_the_rollout(fleet):
    lab = fleet(runners=1)
    job, gate = hold_job(lab, 0)
    lab.fleet.change_model(custom_data="v2")
    assert verify(lab).returncode == 3
    assert "Will reimage 1 of 1" in from_outside(lab, "rollout").stdout
    late = verify(lab, "--timeout", "1s")
    assert late.returncode == 4 and "waiting for 1 job" in late.stderr
    waiting = lab.spawn(["launchpadctl", "verify", "--fleet", lab.fleet_id, "--interval", "2s"])
    gate.open()
    output = waiting.communicate(timeout=120)[0]
    assert (
        waiting.returncode == 0 and "turn" not in record(lab) and lab.instance(0).custom_data == "v2"
    ), output
    assert_clean_rollout(lab)


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("script", "VM has reported a failure"),
        long("runners", "halted"),
        long("launchpad", "has no Launchpad"),
    ],
)
def test_verify_fails_with_the_cause(fleet, fault, cause):
    lab = fleet(runners=1, fleet={"health_timeout": "3s"})
    lab.overrides["0"] = {"runners": {"runner_fault": "unregistered"}, "launchpad": {"launchpad": False}}.get(
        fault, {}
    )
    start_rollout(lab, "#!/bin/sh\necho token=s3cret; exit 9" if fault == "script" else "v2")
    lab.events.wait("machine_killed")
    failed = verify(lab, "--interval", "200ms")
    assert failed.returncode == 1 and cause in failed.stderr and "s3cret" not in failed.stderr + failed.stdout


@pytest.mark.long
def test_the_runbook_brings_back_a_fleet_that_is_down(fleet):
    lab = fleet(runners=1)
    lab.overrides["0"] = {"launchpad": False}
    start_rollout(lab, "#!/bin/sh\nexit 9")
    lab.events.wait("machine_killed")
    assert "instance 0 failed" in verify(lab, "--interval", "200ms").stderr
    lab.overrides.clear()
    lab.fleet.change_model(custom_data="corrected")
    assert from_outside(lab, "rollout", "--instance", "0", "--force").returncode == 0
    assert verify(lab, "--interval", "500ms").returncode == 0
    assert (
        lab.instance(0).custom_data == "corrected"
        and lab.submit(["true"], checkout=False).wait() == "succeeded"
    )


@pytest.mark.long
def test_verify_is_not_green_after_a_forced_reimage_that_brings_no_runner(fleet):
    lab = fleet(runners=1)
    lab.overrides["0"] = {"runner_fault": "unregistered"}
    assert from_outside(lab, "rollout", "--instance", "0", "--force").returncode == 0
    failed = verify(lab, "--interval", "100ms")
    assert failed.returncode == 1 and "no runner listens" in failed.stderr


def test_force_spares_a_job_that_began_during_the_upgrade(fleet):
    lab = fleet(runners=1, switches={"upgrade_seconds": 4})
    lab.fleet.change_model(custom_data="v2")
    force = lab.spawn(["launchpadctl", "rollout", "--fleet", lab.fleet_id, "--instance", "0", "--force"])
    lab.events.wait("upgrade_started")
    job, gate = hold_job(lab, 0)
    assert "is not reimaged" in force.communicate(timeout=60)[0] and force.returncode == 3
    gate.open()
    assert job.wait() == "succeeded" and lab.events.reimages() == {}


@pytest.mark.long
def test_a_rolling_set_that_keeps_its_policy_plans_no_change_after_the_fix(make_lab):
    lab = make_lab(runners=1, managed=True, vars={"upgrade_mode": "Rolling"})
    assert "rolling_upgrade_policy" in from_outside(lab, "doctor", "--fix").stdout
    checkout = Path(lab.checkout())
    (checkout / "a_override.tf").write_text(
        'resource "azurerm_linux_virtual_machine_scale_set" "launchpad" {\n  upgrade_mode = "Manual"\n}\n'
    )
    lab.run("terraform init && terraform plan -detailed-exitcode", cwd=str(checkout))
