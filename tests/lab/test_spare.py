"""A spare proves each model, so that a bad one costs no instance that works."""

import threading
import time
from contextlib import contextmanager, nullcontext

import pytest

from harness import wait_until
from harness.rbac import MODULE_ROLES
from support import (
    APPLY,
    COORDINATOR,
    await_rollout,
    await_summary,
    ctl,
    destructive_requests,
    findings,
    from_outside,
    history,
    hold_job,
    long,
    presence,
    record,
    start_rollout,
    status,
)

SPARE = {"spare": "true"}
BROKEN = "#!/bin/sh\necho 'config.sh --token s3cret: no such package: runnner' >&2; exit 9"
IGNORE_SIZE = {
    "size_override.tf": 'resource "azurerm_linux_virtual_machine_scale_set" "launchpad" {\n'
    "  lifecycle {\n    ignore_changes = [instances]\n  }\n}\n"
}
OTHER_AZURE = {"delete_lowers_capacity": False, "capacity_moves_time_created": True}


@contextmanager
def always_listening(lab, instance=None):
    """Samples the simulated GitHub's sessions every 5 ms."""
    gaps, done = [], threading.Event()

    def sample():
        while not done.wait(0.005):
            if not any(each.listening for each in ([instance] if instance else lab.instances)):
                gaps.append(time.time())

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    assert not gaps


def spare(lab):
    return record(lab).get("spare", {})


def await_size(lab, size, timeout=60):
    def settled():
        return not spare(lab) and len(lab.instances) == lab.fleet.definition["sku"]["capacity"] == size

    wait_until(settled, timeout, f"a fleet of {size} with no spare")


def assert_rolled(lab, ids=("0",), custom_data="v2"):
    await_rollout(lab, custom_data, 90)
    await_size(lab, len(ids))
    assert [instance.id for instance in lab.instances] == list(ids)
    assert lab.events.reimages() == dict.fromkeys(ids, 1) and lab.events.jobs_killed() == []


def test_a_broken_script_costs_only_the_spare_and_the_revert_clears_the_halt(fleet):
    lab = fleet(managed=True, fleet=SPARE)

    def apply(custom_data):
        job = lab.submit(["terraform init", APPLY], 0, vars={"custom_data": custom_data}, files=IGNORE_SIZE)
        assert job.wait() == "succeeded"

    with always_listening(lab, lab.instance(0)):
        apply(BROKEN)
        failed = from_outside(lab, "verify", "--interval", "300ms")
        assert failed.returncode == 1 and "exit status=9" in failed.stderr
        assert "no such package: runnner" in failed.stderr
        await_size(lab, 1)
        assert "no such package: runnner" in await_summary(lab.instance(0), "halted")["summary"]
        assert from_outside(lab, "verify", "--interval", "300ms").returncode == 1
        assert "s3cret" not in failed.stderr + str(record(lab)) + lab.instance(0).journal()
        assert destructive_requests(lab) == 0 and len(lab.fleet.every_instance) == 2
    with always_listening(lab):
        apply("v1")
        assert from_outside(lab, "verify", "--interval", "1s").returncode == 0
        assert_rolled(lab, custom_data="v1")
    assert "halt" not in record(lab) and lab.plan_is_empty()


@pytest.mark.parametrize("size, switches", [(1, {}), long(1, OTHER_AZURE), long(3, {}), long(3, OTHER_AZURE)])
def test_a_runner_listens_at_every_moment_and_the_size_comes_back(fleet, size, switches):
    lab = fleet(instances=size, fleet=SPARE, switches=switches)
    assert "ignore_changes" in findings(ctl(lab.instance(0), "doctor", "--json"), "warning")["spare"]
    with always_listening(lab):
        start_rollout(lab)
        assert_rolled(lab, [str(number) for number in range(size)])
    assert len(lab.fleet.every_instance) == size + 1
    assert {action.lower() for action in MODULE_ROLES["spare"]["actions"]} <= lab.rbac.used
    assert "spare" in findings(ctl(lab.instance(0), "doctor", "--json"), "ok")


def test_the_spare_finishes_its_job_before_it_goes(fleet):
    lab = fleet(fleet=SPARE)
    first, first_gate = hold_job(lab, 0)
    start_rollout(lab)
    wait_until(lambda: spare(lab).get("phase") == "serving", 60, "the spare")
    second_gate = lab.gate()
    second = lab.submit(["launchpadctl rollout --wait", second_gate.step], instance=1, checkout=False)
    wait_until(lambda: presence(lab, lab.instance(1)).get("waiter"), 30, "the job on the spare")
    first_gate.open()
    second_gate.wait_reached()
    assert spare(lab)["phase"] == "leaving"
    time.sleep(2)
    assert not lab.events.requests("POST", "/delete$")
    second_gate.open()
    assert (first.wait(), second.wait()) == ("succeeded", "succeeded")
    assert_rolled(lab)


def test_a_spare_that_boots_but_does_not_work_is_removed(fleet):
    lab = fleet(fleet=SPARE | {"health_timeout": "8s"}, overrides={"1": {"runner_fault": "unregistered"}})
    with always_listening(lab, lab.instance(0)):
        start_rollout(lab)
        assert "0 of 2 runners" in await_summary(lab.instance(0), "halted")["summary"]
        await_size(lab, 1)
    assert destructive_requests(lab) == 0


def test_a_spare_with_runners_and_no_launchpad_keeps_its_job(fleet):
    lab = fleet(runners=1, fleet=SPARE | {"health_timeout": "4s"}, overrides={"1": {"launchpad": False}})
    start_rollout(lab)
    gate = lab.gate()
    job = lab.submit([gate.step], instance=1, checkout=False)
    assert "delete it once it has no job" in await_summary(lab.instance(0), "does not answer there")["remedy"]
    time.sleep(3)
    gate.open()
    assert job.wait() == "succeeded" and not lab.events.requests("POST", "/delete$")
    lab.instance(1).delete()
    await_size(lab, 1)


@pytest.mark.parametrize("lack", ["quota", long("role"), long("AllocationFailed")])
def test_no_spare_means_a_halt_and_no_fall_back(fleet, lack):
    lab = fleet(switches={"quota": 1 if lack == "quota" else 9}, fleet={} if lack == "role" else SPARE)
    lab.fleet.change_model(custom_data="v2")
    if lack == "AllocationFailed":
        lab.faults.add("fail_operation", "PATCH", code=lack)
    ctl(lab.instance(0), "rollout", "--spare")
    summary = await_summary(lab.instance(0), "halted")["summary"]
    assert lack.replace("role", "virtualMachineScaleSets/write") in summary
    await_size(lab, 1)
    assert destructive_requests(lab) == 0 and status(lab.instance(0))["state"] == "halted"
    assert ctl(lab.instance(0), "rollout", "--no-spare", user="other", check=False).returncode == 3
    ctl(lab.instance(0), "rollout", "--no-spare")
    assert_rolled(lab)


@pytest.mark.parametrize("action", [long("drop"), "drop_reply"])
def test_a_lost_request_adds_one_spare(fleet, action):
    lab = fleet(fleet=SPARE)
    lab.faults.add(action, "PATCH")
    start_rollout(lab)
    assert_rolled(lab)
    assert len(lab.fleet.every_instance) == 2


@pytest.mark.long
def test_a_refused_removal_halts_once_and_the_halt_goes_with_the_spare(fleet):
    lab = fleet(runners=1, fleet=SPARE)
    lab.faults.add("reject", "POST", "/delete$", status=409, code="ScopeLocked", count=None)
    start_rollout(lab)
    wait_until(lambda: "halt" in record(lab), 60, "the halt")
    assert "ScopeLocked" in await_summary(lab.instance(0), "halted")["summary"]
    time.sleep(3)
    assert len(lab.events.requests("POST", "/delete$")) == 1
    lab.instance(1).delete()
    assert_rolled(lab)
    assert status(lab.instance(0))["state"] == "idle"


@pytest.mark.long
def test_a_spare_that_cannot_drain_itself_is_reported(fleet):
    lab = fleet(runners=1, fleet=SPARE | {"operation_timeout": "8s", "drain_timeout": "1s"})
    gate = hold_job(lab, 0)[1]
    start_rollout(lab)
    wait_until(lambda: spare(lab).get("phase") == "serving", 60, "the spare")
    lab.instance(1).run("systemctl mask --now launchpad.service launchpad-rollout.service", check=False)
    start_rollout(lab, "v3")
    gate.open()
    assert "delete it once it has no job" in await_summary(lab.instance(0), "blocked")["remedy"]
    lab.instance(1).delete()
    assert_rolled(lab, custom_data="v3")


@pytest.mark.long
def test_the_guard_refuses_to_take_the_spare_for_drift(fleet):
    lab = fleet(managed=True, fleet=SPARE)
    gate = hold_job(lab, 0)[1]
    start_rollout(lab)
    wait_until(lambda: spare(lab).get("phase") == "serving", 60, "the spare")
    job = lab.submit(["terraform init", APPLY], 0, vars={"custom_data": "v2"})
    assert (job.wait(), job.step_codes) == ("failed", [0, 3]) and "ignore_changes = [instances]" in job.output
    # An apply from a laptop has no guard, and must leave no instance behind either.
    lab.fleet.set_capacity(1)
    gate.open()
    assert_rolled(lab)


def is_write_of(*words):
    return lambda request: all(word.encode() in request.body for word in words)


# The request that opens each phase. Its reply is held, so the kill comes with the step just taken.
PHASES = {
    "planned": ("PUT", "fleet.json", is_write_of('"phase":"adding"')),
    "asked": ("PATCH", "", None),
    "proving": ("PUT", "fleet.json", is_write_of('"phase":"proving"')),
    "serving": ("PUT", "fleet.json", is_write_of('"phase":"serving"')),
    "draining": ("PUT", "fleet.json", is_write_of('"phase":"draining"')),
    "upgrading": ("POST", "manualupgrade$", None),
    "reimaging": ("POST", "reimage$", None),
    "verifying": ("PUT", "fleet.json", is_write_of('"phase":"verifying"')),
    "leaving": ("PUT", "fleet.json", is_write_of('"phase":"leaving"')),
    "retiring": ("PUT", "fleet.json", is_write_of('"retire":true')),
    "removing": ("PUT", "fleet.json", is_write_of('"phase":"removing"')),
    "deleting": ("POST", "/delete$", None),
}
QUICK_KILLS = [("coordinator", "asked"), ("power", "serving")]
KILLS = [(victim, phase) for victim in ("coordinator", "power", "deletion") for phase in PHASES]


@pytest.mark.parametrize(
    "victim, phase",
    [
        each if each in QUICK_KILLS else long(*each)
        for each in KILLS
        if each[1] != "planned" or each[0] == "coordinator"
    ],
)
def test_a_kill_in_any_phase_leaks_no_spare(fleet, victim, phase):
    lab = fleet(runners=1, fleet=SPARE)
    method, path, when = PHASES[phase]
    with always_listening(lab) if victim == "coordinator" else nullcontext():
        with lab.faults.add("hold_reply", method, path, when=when) as step:
            start_rollout(lab)
            step.wait_hit()
            if victim == "coordinator":
                time.sleep(0.1)
                assert sum(each.kill(COORDINATOR) for each in lab.instances) or phase in (
                    "reimaging",
                    "deleting",
                )
            else:
                added = wait_until(lambda: lab.fleet.every_instance[1:], 30, "the spare")[0]
                wait_until(lambda: added.vm.state != "Creating", 30, "its boot")
                added.power_off()
                if victim == "deletion" and added.vm.state != "Deleting":
                    added.delete()
        assert_rolled(lab)
    assert len(lab.fleet.every_instance) <= (2 if victim == "coordinator" else 3)
    assert "halted" not in [event for _, event in history(lab)]
