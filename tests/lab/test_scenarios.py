"""Faults that people have really hit."""

import threading
import time

import pytest

from harness import wait_until
from support import (
    APPLY,
    UPGRADE,
    assert_clean_rollout,
    await_event,
    await_rollout,
    await_summary,
    ctl,
    destructive_requests,
    history,
    hold_job,
    long,
    presence,
    record,
    start_rollout,
    status,
    stays_untouched,
)


def order_of_reimages(lab):
    return [event.instance for event in lab.events.find("reimage_started")]


@pytest.mark.parametrize(
    "mode, features, rule, setting",
    [
        ("Manual", "no-reimage", "provider-rolls", "roll_instances_when_required = false"),
        ("Automatic", "safe", "upgrade-mode", 'upgrade_mode = "Manual"'),
        long("Rolling", "safe", "upgrade-mode", 'upgrade_mode = "Manual"'),
    ],
)
def test_the_guard_names_the_missing_setting(fleet, mode, features, rule, setting):
    lab = fleet(managed=True, vars={"upgrade_mode": mode})
    since = time.time()
    job = lab.submit(["terraform init", APPLY], features=features, vars={"custom_data": "v2"})
    assert (job.wait(), job.step_codes) == ("failed", [0, 3])
    assert f"refused by rule {rule}" in job.output and setting in job.output
    assert not lab.events.requests("PATCH", since=since)


def test_an_upgrade_without_a_reimage_does_not_hide_an_old_disk(fleet):
    lab = fleet(fleet={"check_interval": "1s"})
    lab.fleet.change_model(custom_data="v2")
    wait_until(lambda: presence(lab, lab.instance(0))["outdated"], 30, "the periodic check")
    lab.fleet.upgrade("0")
    lab.instance(0).reboot()
    assert lab.fleet.is_latest("0") and lab.instance(0).custom_data == "v1"
    lab.wait_listening()
    ctl(lab.instance(0), "rollout")
    assert_clean_rollout(lab)


def test_protection_carries_only_the_policy(fleet):
    lab = fleet(fleet={"protection_linger": "0", "auto": "true", "check_interval": "1s"})
    vm = lab.instance(0).vm
    for _ in range(10):
        job, gate = hold_job(lab, 0)
        assert vm.protected_from_actions
        gate.open()
        assert job.wait() == "succeeded"
        wait_until(lambda: not vm.protected_from_scale_in, 30, "protection to lift")
    bodies = [request.body for request in lab.events.requests("PUT", "virtualMachines/0$")]
    policies = [{"protectFromScaleIn": on, "protectFromScaleSetActions": on} for on in (True, False)]
    assert bodies == [{"properties": {"protectionPolicy": policy}} for policy in policies] * 10
    assert lab.fleet.is_latest("0") and destructive_requests(lab) == 0


@pytest.mark.long
def test_a_long_job_outlasts_a_resize_and_a_scale_in(fleet):
    lab = fleet(instances=3, managed=True, fleet={"patience": "2s", "drain_timeout": "3s"})
    long_job, gate = hold_job(lab, 2, runner=1)
    since = time.time()
    change = {"sku": "Standard_D4ds_v5", "instances": 2, "custom_data": "v2"}
    assert lab.submit(["terraform init", APPLY], instance=2, vars=change).wait() == "succeeded"
    (idle,) = [instance.id for instance in lab.instances if instance.id != "2"]
    await_event(lab, "healthy", idle)
    await_event(lab, "yielded", "2")
    assert lab.submit(["true"], instance=2, checkout=False).wait() == "succeeded"
    assert order_of_reimages(lab) == [idle]
    assert lab.instance(2).vm.protected_from_scale_in and not lab.events.find(
        "protection_changed", "2", since
    )

    gate.open()
    assert long_job.wait() == "succeeded"
    assert_clean_rollout(lab)
    assert lab.plan_is_empty(change)


@pytest.mark.long
def test_a_scale_in_below_the_busy_instances_is_refused(fleet):
    lab = fleet(instances=2, managed=True)
    hold_job(lab, 1)
    job = lab.submit(["terraform init", APPLY], instance=0, vars={"instances": 1})
    assert (job.wait(), job.step_codes) == ("failed", [0, 3])
    assert "rule scale-in" in job.output and "below the 2 in use" in job.output
    assert len(lab.instances) == 2


def test_a_worker_counts_though_no_hook_told_of_it(fleet):
    lab = fleet(hooks=False, fleet={"patience": "0"})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    assert await_summary(lab.instance(0), "draining: waiting for 1 job")["job_url"] == job.url
    stays_untouched(lab)
    gate.open()
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)


def test_a_job_that_starts_just_after_the_idle_reading(fleet):
    lab = fleet()
    lab.fleet.change_model(custom_data="v2")
    # The first write is the request, and the second takes the turn for an instance that looked idle.
    taking = lab.faults.add("hold", "PUT", "fleet.json", skip=1)
    ctl(lab.instance(0), "rollout")
    taking.wait_hit()
    job, gate = hold_job(lab, 0)
    taking.release()
    await_event(lab, "yielded", "0")
    stays_untouched(lab)
    assert lab.instance(0).all_listening and destructive_requests(lab) == 0
    gate.open()
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)


@pytest.mark.parametrize(
    "stage, logs_acknowledgement",
    [("acknowledged", True), long("acquiring", True), long("acquired", True), ("acquired", False)],
)
def test_a_job_on_its_way_in_runs_first(fleet, stage, logs_acknowledgement):
    lab = fleet(fleet={"patience": "0"})
    lab.github.log_acknowledgement, lab.github.requeue_seconds = logs_acknowledgement, 600
    job = lab.submit(["sleep 1; echo done"], hold=stage, checkout=False)
    job.wait_held()
    start_rollout(lab)
    await_event(lab, "draining", "0")
    stays_untouched(lab)
    assert not lab.instance(0).pids("Runner.Worker") and destructive_requests(lab) == 0
    job.release()
    assert (job.wait(), job.requeues) == ("succeeded", 0)
    assert_clean_rollout(lab)
    assert lab.events.find("upgrade_started")[0].time > job.worker_exit_time


@pytest.mark.long
def test_back_to_back_jobs_delay_an_instance_but_not_for_ever(fleet):
    lab = fleet(instances=2, runners=3, fleet={"patience": "2s"})
    jobs, stop = [], threading.Event()

    def keep_the_queue_deep():
        while not stop.wait(0.05):
            if sum(job.result is None for job in jobs) < 9:
                jobs.append(lab.submit([f"sleep 1.{len(jobs) % 7}"], instance=0, checkout=False))

    feeder = threading.Thread(target=keep_the_queue_deep)
    feeder.start()
    try:
        wait_until(lambda: any(job.result for job in jobs), 30, "jobs to flow")
        start_rollout(lab)
        await_rollout(lab)
    finally:
        stop.set()
        feeder.join()
    assert {job.wait() for job in jobs} == {"succeeded"}
    assert_clean_rollout(lab)
    assert order_of_reimages(lab) == ["1", "0"]
    assert ("0", "yielded") not in history(lab)


@pytest.mark.parametrize("fault", ["unregistered", long("silent")])
def test_no_runner_comes_back(fleet, fault):
    lab = fleet(instances=2, fleet={"health_timeout": "5s"})
    job, gate = hold_job(lab, 1)
    lab.image.runner_fault = fault
    lab.fleet.change_model(custom_data="expired")
    waited = ctl(lab.instance(1), "rollout", "--wait", check=False)
    assert waited.returncode == 3
    assert (
        "instance 0 was not healthy within 5s of its reimage: 0 of 2 runners are listening" in waited.stderr
    )
    gate.open()
    assert job.wait() == "succeeded"
    stays_untouched(lab)
    assert lab.submit(["true"], checkout=False).wait() == "succeeded"
    assert order_of_reimages(lab) == ["0"] and status(lab.instance(1))["state"] == "halted"

    lab.image.runner_fault = None
    start_rollout(lab, "corrected", via=lab.instance(1))
    await_rollout(lab, "corrected")
    assert order_of_reimages(lab) == ["0", "0", "1"] and lab.events.max_down() == 1


@pytest.mark.parametrize("lowers_capacity", [True, long(False)])
def test_the_holder_of_the_turn_is_deleted(fleet, lowers_capacity):
    lab = fleet(instances=3, switches={"delete_lowers_capacity": lowers_capacity})
    lost = lab.faults.add("drop", "POST", UPGRADE)
    start_rollout(lab)
    lost.wait_hit()
    holder = record(lab)["turn"]["instance"]
    survivors = [instance.id for instance in lab.instances if instance.id != holder]
    lab.fleet.delete_instance(holder)
    if not lowers_capacity:
        await_summary(lab.instances[0], "the fleet has 2 of its 3 instances")
        stays_untouched(lab)
        assert record(lab)["turn"]["instance"] == holder
        lab.fleet.set_capacity(3)
    assert_clean_rollout(lab, survivors)
    assert (holder, "turn-freed") in history(lab)


def test_status_says_who_since_when_and_what_to_do(fleet):
    lab = fleet(instances=2, fleet={"patience": "0"})
    job, _ = hold_job(lab, 0)
    start_rollout(lab)
    await_event(lab, "healthy", "1")
    report = await_summary(lab.instance(1), "instance 0 is draining: waiting for 1 job to end")
    assert (report["turn"]["instance"], report["turn"]["phase"]) == ("0", "draining")
    assert report["since"] >= report["turn"]["since"] > report["request"]["at"]
    assert (report["job_url"], report["remedy"]) == (job.url, "let the job end, or cancel it")
    assert report["request"]["by"] == "other@launchpad000000"
    assert [(i["outdated"], i["protected"]) for i in report["instances"]] == [(True, True), (False, False)]

    text = ctl(lab.instance(1), "status", user="other").stdout
    for part in ("instance 0 is draining", job.url, report["remedy"], "1 (here)"):
        assert part in text
    # The wait may have begun again between the two requests, as the drain moved to its next step.
    later = await_summary(lab.instance(1), "instance 0 is draining")
    assert report["since"][:19] in text or later["since"][:19] in text
