"""Rollouts that take several instances at once, and that add spares to make up for them."""

import itertools
import threading
import time
from contextlib import contextmanager

import pytest

from harness import names, wait_until
from support import (
    COORDINATOR,
    QUICK,
    await_event,
    await_rollout,
    await_summary,
    ctl,
    fewest_serving,
    history,
    hold_job,
    long,
    presence,
    record,
    start_rollout,
    status,
)

BROKEN = "#!/bin/sh\nexit 9"
ONLY_ON_A_NEW_DISK = "#!/bin/sh\n[ ! -e /opt/actions-runner ]\n"
# Ten machines share the test's cores.
CALM = {"poll_interval": "2s"}


@contextmanager
def jobs_flowing(lab):
    jobs, done = [], threading.Event()

    def feed():
        while not done.wait(0.2):
            if sum(not job.result for job in jobs) < 2:
                jobs.append(lab.submit(["sleep 1"], checkout=False))

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        yield
    finally:
        done.set()
        feeder.join()
    assert len(jobs) > 3 and {job.wait() for job in jobs} == {"succeeded"}


def times(lab, event):
    return [each for _, each in history(lab)].count(event)


def most_turns(lab):
    steps = {"draining": 1, "healthy": -1, "yielded": -1, "turn-freed": -1}
    return max(itertools.accumulate(steps.get(event, 0) for _, event in history(lab)))


@contextmanager
def two_turns_at_once(lab):
    """Their jobs keep the second and the third instance in their turns, until both have one."""
    held = [hold_job(lab, number) for number in (1, 2)]
    yield
    wait_until(lambda: "more_turns" in record(lab), 120, "two turns")
    for job, gate in held:
        gate.open()
        assert job.wait() == "succeeded"


def await_size(lab, size):
    wait_until(lambda: len(lab.instances) == size and "spare" not in record(lab), 90, f"a fleet of {size}")


def test_ten_instances_roll_in_batches_while_jobs_flow_and_a_bad_model_stops_after_one(fleet):
    lab = fleet(instances=10, runners=1, fleet=CALM | {"max_unavailable": "30 %", "health_timeout": "45s"})
    with jobs_flowing(lab):
        lab.fleet.change_model(custom_data="v2")
        assert "10 of 10 instances, up to 3 at a time" in ctl(lab.instance(0), "rollout", "--dry-run").stdout
        ctl(lab.instance(0), "rollout")
        wait_until(lambda: "more_turns" in record(lab), 120, "a batch")
        first = next(instance for instance, event in history(lab) if event == "healthy")
        progress = status(lab.instance(first))["progress"]
        assert (progress["total"], progress["limit"]) == (10, 3) and progress["done"] and progress["ends_at"]
        assert "of 10, up to 3 at a time. It should end at" in ctl(lab.instance(first), "status").stdout
        await_rollout(lab, timeout=300)
    events = [event for _, event in history(lab)]
    assert events[: events.index("healthy")].count("reimaging") == 1
    assert lab.events.reimages() == {str(number): 1 for number in range(10)}
    assert 2 <= lab.events.max_down() <= 3 and lab.events.jobs_killed() == []
    reads = [lab.events.requests("GET", f"/{name}$") for name in (names.SCALE_SET, "virtualMachines")]
    assert len([each for each in reads[0] if each.service == "arm"]) <= len(reads[1]) + 1
    assert not {"batch", "more_turns"} & set(record(lab))

    start_rollout(lab, BROKEN)
    failed = wait_until(lambda: record(lab).get("halt"), 180, "the halt")["instance"]
    assert [each.id for each in lab.instances if each.custom_data == BROKEN] == [failed]
    assert sum(lab.events.reimages().values()) == 11
    assert sum(each.all_listening for each in lab.instances) == 9
    assert ctl(lab.instance(first), "rollout", check=False).stdout.startswith("Would reimage")


def test_holders_that_yield_after_a_failed_script_are_not_taken_for_down(fleet):
    settings = {"max_unavailable": "3", "check_interval": "1h"}
    lab = fleet(instances=6, runners=1, fleet=CALM | settings, switches={"reimage_seconds": 3})
    start_rollout(lab, ONLY_ON_A_NEW_DISK)
    wait_until(lambda: times(lab, "reimaging"), 60, "the first reimage")
    lab.fleet.switches.upgrade_seconds = 15
    wait_until(lambda: times(lab, "upgrading") > 2, 120, "two more upgrades")
    ctl(lab.instance(0), "pause")
    wait_until(lambda: "turn" not in record(lab), 120, "the turns to end")
    lab.fleet.switches.upgrade_seconds = lab.fleet.switches.reimage_seconds = 0.1
    failed = [
        each
        for each in lab.instances
        if (each.id, "upgraded") in history(lab) and (each.id, "healthy") not in history(lab)
    ]
    assert len(failed) > 1
    wait_until(lambda: all(presence(lab, each).get("script_failed") for each in failed), 30, "their word")
    ctl(lab.instance(0), "resume")
    await_rollout(lab, ONLY_ON_A_NEW_DISK)
    assert lab.events.reimages() == dict.fromkeys("012345", 1)


def test_status_names_an_idle_instance_as_next_before_a_busy_one(fleet):
    lab = fleet(instances=2, runners=1)
    job, gate = hold_job(lab, 0)
    lab.instance(1).run(f"systemctl mask --runtime {COORDINATOR}")
    start_rollout(lab)
    wait_until(lambda: presence(lab, lab.instance(0)).get("waiting"), 30, "the busy one to wait")
    report = status(lab.instance(0))
    assert "the turn is free" in report["summary"] and report["remedy"].endswith("on instance 1")
    gate.open()
    assert job.wait() == "succeeded"


def test_a_fleet_with_an_instance_of_the_last_release_goes_one_at_a_time(fleet):
    overrides = dict.fromkeys("123", {"conf": {"fleet": QUICK | {"max_unavailable": "3"}}})
    lab = fleet(instances=4, runners=1, overrides=overrides | {"0": {"released": True}})
    start_rollout(lab, via=lab.instance(1))
    await_rollout(lab)
    assert lab.events.reimages() == dict.fromkeys("0123", 1)
    assert most_turns(lab) == lab.events.max_down() == 1
    assert status(lab.instance(0))["state"] == "idle"


@pytest.mark.parametrize("switches", [{}, long({"delete_lowers_capacity": False})])
def test_a_surge_keeps_the_capacity_and_leaves_no_instance_behind(fleet, switches):
    lab = fleet(instances=3, runners=1, fleet={"max_surge": "2"}, switches=switches)
    lows, done = [], threading.Event()

    def sample():
        while not done.wait(0.02):
            lows.append(sum(bool(each.listening) for each in lab.instances))

    threading.Thread(target=sample, daemon=True).start()
    with two_turns_at_once(lab):
        start_rollout(lab)
        wait_until(lambda: record(lab).get("spare", {}).get("more"), 60, "more spares")
        for instance in lab.instances[:3]:
            instance.run(f"systemctl kill --signal KILL {COORDINATOR}", check=False)
    await_rollout(lab)
    await_size(lab, 3)
    done.set()
    assert min(lows) >= 3 and most_turns(lab) == 2
    assert [each.id for each in lab.instances] == list("012") and len(lab.fleet.every_instance) == 5
    assert lab.fleet.definition["sku"]["capacity"] == 3


@pytest.mark.parametrize("room", [0, long(1)])
def test_a_surge_over_the_quota_goes_on_with_what_the_fleet_has(fleet, room):
    lab = fleet(instances=2, runners=1, fleet={"max_surge": "2"}, switches={"quota": 2 + room})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    wait_until(lambda: ("1", "healthy") in history(lab), 90, "the idle instance's turn")
    assert "Cores quota" in await_summary(lab.instance(0), "rolling")["progress"]["surge_cut"]
    assert "goes on with the instances that the fleet has" in ctl(lab.instance(0), "status").stdout
    gate.open()
    await_rollout(lab)
    await_size(lab, 2)
    assert job.wait() == "succeeded" and "halted" not in [event for _, event in history(lab)]
    assert len(lab.fleet.every_instance) == 2 + room


@pytest.mark.aws
@pytest.mark.parametrize("setting, spares", [("max_surge", 2), long("max_unavailable", 0)])
def test_a_group_replaces_two_at_a_time(group, setting, spares):
    lab = group(instances=3, runners=1, fleet={setting: "2"})
    with two_turns_at_once(lab):
        start_rollout(lab)
    await_rollout(lab, timeout=180)
    await_size(lab, 3)
    ended = lab.events.find("termination_started")
    assert len(ended) == 3 + spares and len(lab.events.find("launched")) == 6 + spares
    assert fewest_serving(lab, ended[0].time) >= 1 + spares and most_turns(lab) == 2
    assert lab.fleet.definition["DesiredCapacity"] == 3 and lab.role.denied == []


@pytest.mark.aws
def test_a_group_keeps_a_size_that_is_raised_while_the_last_spare_drains(group):
    lab = group(instances=2, runners=1, fleet={"max_surge": "2"})

    def removes_spare(request):
        return request.form.get("ShouldDecrementDesiredCapacity") == "true"

    with lab.faults.add("hold", service="aws", when=removes_spare) as first_removal:
        start_rollout(lab)
        first_removal.wait_hit(180)
        spare = record(lab)["spare"]
        (last,) = [each for each in lab.instances if each.id not in [spare["instance"], *spare["others"]]]
        job, gate = hold_job(lab, last.id)
    await_event(lab, "spare-leaving", last.id)
    lab.fleet.set_capacity(4)
    await_event(lab, "spare-superseded", last.id)
    gate.open()
    await_rollout(lab)
    assert job.wait() == "succeeded" and lab.fleet.definition["DesiredCapacity"] == 4


@pytest.mark.long
def test_a_new_pin_in_a_shared_listing_keeps_its_runners_open(fleet):
    lab = fleet(instances=6, runners=1, fleet={"max_unavailable": "2", "check_interval": "1h"})
    ctl(lab.instance(0), "pause")
    lab.fleet.change_model(custom_data="v2")
    ctl(lab.instance(0), "rollout", check=False)
    wait_until(lambda: all(presence(lab, each)["outdated"] for each in lab.instances), 60, "each one's check")
    pinned = lab.instance(5)
    pinned.vm.protection = {"protectFromScaleIn": True, "protectFromScaleSetActions": False}
    ctl(lab.instance(0), "resume")
    wait_until(lambda: [event for _, event in history(lab)].count("healthy") == 5, 180, "the others' turns")
    time.sleep(3)
    assert (pinned.id, "draining") not in history(lab) and pinned.all_listening
