"""SIGKILL of each program, in each phase, loses no apply and strands no rollout."""

import os
import signal

import pytest

from harness import wait_until
from support import (
    APPLY,
    COORDINATOR,
    REIMAGE,
    SUPERVISOR,
    UPGRADE,
    assert_clean_rollout,
    await_event,
    await_summary,
    ctl,
    hold_job,
    long,
    record,
    runs,
    start_rollout,
    stays_untouched,
)


def kill(instance, victim):
    if victim == "runner":
        assert sum(instance.kill(name) for name in ("Runner.Listener", "Runner.Worker"))
        instance.kill("launchpadctl")
    else:
        assert instance.kill(victim)


@pytest.mark.parametrize("phase", [long("plan"), long("show"), "apply"])
@pytest.mark.parametrize("victim", [long("launchpadctl"), long("runner"), SUPERVISOR])
def test_an_apply_on_the_fleet_survives(fleet, victim, phase):
    lab = fleet(managed=True)
    instance, gate = lab.instance(0), lab.gate()
    # The engine pauses before its plan or show. The apply pauses with the model changed and the lock held.
    engine = f'#!/bin/bash\ncase $1 in apply) ;; {phase}) {gate.step} ;; esac\nexec terraform "$@"\n'
    change = {"custom_data": "v2", "after_command": gate.step}
    steps = ["terraform init && chmod +x engine", "launchpadctl apply --engine ./engine -- -auto-approve"]
    job = lab.submit(steps, vars=change, files={"engine": engine})
    gate.wait_reached(120)
    kill(instance, victim)
    stays_untouched(lab, seconds=2)
    assert [run["state"] for run in runs(instance)] == ["running"] and instance.vm.protected_from_scale_in
    gate.open()

    await_event(lab, "finished", timeout=120)
    assert lab.events.reimages() == {"0": 1} and instance.custom_data == "v2"
    assert len(lab.events.jobs_killed()) == (victim == "runner")
    assert not lab.locked() and lab.plan_is_empty(change)
    if victim == SUPERVISOR:
        assert job.result == "succeeded" and "Apply complete!" in job.output


# Each is a request that the coordinator is in the middle of, and whether the server has acted on it yet.
# The record is written to ask for the rollout, and then once for each phase.
MOMENTS = {
    "taking-the-turn": ("hold_reply", "PUT", "fleet.json", 1),
    "drained": ("hold", "GET", "comp=list", 2),
    "upgrade-intended": ("hold_reply", "PUT", "fleet.json", 2),
    "upgrade-sent": ("hold_reply", "POST", UPGRADE, 0),
    "upgrade-polled": ("hold", "GET", "/operations/", 0),
    "upgraded": ("hold_reply", "PUT", "fleet.json", 3),
    "reimage-intended": ("hold_reply", "PUT", "fleet.json", 4),
    "reimage-sent": ("hold_reply", "POST", REIMAGE, 0),
    "verifying": ("hold_reply", "PUT", "fleet.json", 5),
    "returning-the-turn": ("hold", "PUT", "fleet.json", 6),
}


def pause_at(lab, moment):
    action, method, path, skip = MOMENTS[moment]
    fault = lab.faults.add(action, method, path, skip=skip)
    start_rollout(lab)
    fault.wait_hit()
    return fault


@pytest.mark.parametrize(
    "moment", [each if each.endswith("-sent") or each == "verifying" else long(each) for each in MOMENTS]
)
@pytest.mark.parametrize("victim", [COORDINATOR, long(SUPERVISOR)])
def test_a_rollout_survives(fleet, victim, moment):
    lab = fleet(switches={"kill_delay": 1.5}, fleet={"quiet_period": "10s"})
    with pause_at(lab, moment):
        kill(lab.instance(0), victim)
    assert_clean_rollout(lab)
    assert len(lab.events.requests("POST", REIMAGE)) == 1


@pytest.mark.parametrize("moment", [long("taking-the-turn"), "upgrade-sent", long("upgraded"), "verifying"])
@pytest.mark.parametrize("blow", ["reboot", "wipe"])
def test_a_rollout_survives_losing_the_machine(fleet, blow, moment):
    lab = fleet()
    with pause_at(lab, moment):
        getattr(lab.instance(0), blow)()
    assert_clean_rollout(lab)


@pytest.mark.parametrize("moment", ["taking-the-turn", long("verifying")])
def test_a_rollout_survives_its_runners_and_its_client_being_killed(fleet, moment):
    lab = fleet()
    instance = lab.instance(0)
    with pause_at(lab, moment):
        lab.wait_listening()
        client = instance.spawn("exec launchpadctl rollout --wait")
        assert "up to date]" in client.stdout.readline()
        kill(instance, "runner")
    assert_clean_rollout(lab)


@pytest.mark.parametrize("victim", [COORDINATOR, long(SUPERVISOR)])
def test_a_job_survives_a_crash_during_the_drain(fleet, victim):
    lab = fleet(fleet={"patience": "0"})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    await_summary(lab.instance(0), "draining: waiting for 1 job")
    kill(lab.instance(0), victim)
    stays_untouched(lab)
    assert lab.instance(0).vm.protected_from_scale_in
    gate.open()
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)


def test_a_coordinator_that_stays_dead_reopens_and_thaws(fleet):
    lab = fleet(fleet={"patience": "0"})
    instance = lab.instance(0)
    job, gate = hold_job(lab, 0, runner=1)
    start_rollout(lab)
    wait_until(lambda: instance.listening == {1}, 30, "the idle runner to stop")
    instance.run("systemctl stop launchpad.socket launchpad.service")
    instance.kill("Runner.Listener", signal.SIGSTOP)
    instance.run("systemctl kill -s KILL launchpad-rollout; systemctl stop launchpad-rollout")
    gate.open()
    later = [lab.submit(["true"], runner=number, checkout=False) for number in (1, 2)]
    assert [each.wait() for each in (job, *later)] == ["succeeded"] * 3


def test_with_a_request_out_intake_stays_closed_across_a_crash_and_a_boot(fleet):
    lab = fleet(fleet={"quiet_period": "1h"})
    instance = lab.instance(0)
    lost = lab.faults.add("drop", "POST", REIMAGE)
    start_rollout(lab)
    lost.wait_hit()
    job = lab.submit(["true"], checkout=False)
    kill(instance, COORDINATOR)
    stays_untouched(lab)
    instance.reboot()
    await_summary(instance, "may still take effect")
    assert (job.state, instance.listening) == ("queued", set())
    assert len(lab.events.find("runners_listening")) == 1
    refused = ctl(instance, "run", "--", "true", check=False)
    assert refused.returncode == 3 and "about to be reimaged" in refused.stderr


def test_terraform_outlives_its_run_process_and_keeps_the_instance_busy(fleet):
    lab = fleet()
    instance, gate = lab.instance(0), lab.gate()
    folder = lab.checkout(instance, config="plain", vars={"gate": gate.path})
    client = instance.spawn(f"terraform init && {APPLY}", "runner", lab.env(instance), folder)
    gate.wait_reached()
    os.kill(instance.pids("launchpad-run")[0], signal.SIGKILL)
    start_rollout(lab)
    await_summary(instance, "waiting for run")
    gate.open()
    lab.events.wait("reimage_started")
    client.wait(30)
    assert "terraform_data.gated" in lab.resources("plain.tfstate") and not lab.locked("plain.tfstate")


@pytest.mark.long
def test_a_machine_that_dies_in_mid_apply_rolls_nothing(fleet):
    lab = fleet(managed=True, fleet={"auto": "true", "check_interval": "1s"})
    gate = lab.gate()
    lab.submit(["terraform init", APPLY], vars={"custom_data": "v2", "after_command": gate.step})
    gate.wait_reached(120)
    wait_until(lambda: "applying" in record(lab), 30, "the apply to be announced")
    lab.instance(0).reboot()
    await_summary(lab.instance(0), "held")
    stays_untouched(lab)
    assert [run["state"] for run in runs(lab.instance(0))] == ["lost"] and lab.events.reimages() == {}
