"""GitHub's own runner, against a mock of the service."""

import signal
import time

import pytest

from harness import Image, Install, wait_until
from project import slow_apply
from support import (
    APPLY,
    assert_clean_rollout,
    await_event,
    await_summary,
    ctl,
    destructive_requests,
    findings,
    hold_job,
    long,
    record,
    start_rollout,
    stays_untouched,
)
from test_contracts import connect, swap_supervisor_for_driver, until

REAL = Install(real=True)
REAL_JIT = Install(real=True, start="jit", unit="ci-{}.service", settings="Restart=always")


def diag(instance):
    return "".join(log.read_text() for log in instance.path("/opt/actions-runner/1/_diag").glob("Runner_*"))


def test_an_apply_on_the_real_runner_changes_its_own_fleet(fleet):
    lab = fleet(instances=2, runners=1, managed=True, install=REAL)
    later = lab.gate()
    steps = ["terraform init", APPLY, later.step, "echo the end"]
    job = lab.submit(steps, instance=0, vars={"custom_data": "v2"}, auth="oidc")
    later.wait_reached(180)
    job.wait_output("will reimage 2 of 2 instances")
    await_event(lab, "healthy", "1", 120)
    assert await_summary(lab.instance(0), "job")["job_url"] == job.url
    assert destructive_requests(lab, "0") == 0
    later.open()

    assert (job.wait(), job.step_codes) == ("succeeded", [0, 0, 0, 0])
    assert job.hook_codes == {"started": 0, "completed": 0}
    assert_clean_rollout(lab)
    assert not lab.locked() and lab.resources()["terraform_data.after"]["input"]["value"] == "v2"
    assert "Version: 2." in diag(lab.instance(0)) and "JobDispatcher] Set runner/worker" in diag(
        lab.instance(0)
    )


@pytest.mark.parametrize("stage", ["acquiring", long("acknowledged"), long("acquired")])
def test_a_job_on_its_way_to_the_real_runner_runs_first(fleet, stage):
    lab = fleet(runners=1, install=REAL, fleet={"patience": "0"})
    job = lab.submit(["true"], hold=stage, checkout=False)
    job.wait_held()
    start_rollout(lab)
    await_event(lab, "draining", "0")
    stays_untouched(lab)
    assert not lab.instance(0).pids("Runner.Worker") and destructive_requests(lab) == 0
    queued = lab.submit(["true"], checkout=False)
    job.release()
    assert (job.wait(), job.requeues) == ("succeeded", 0)
    assert_clean_rollout(lab)
    # The job-completed hook kept the runner from taking the next job.
    assert queued.wait() == "succeeded"
    assert lab.events.find("job_acquired")[1].time > lab.events.find("reimage_started")[0].time


def test_a_cancelled_job_on_the_real_runner_waits_for_its_apply(fleet):
    lab = fleet(runners=1, install=REAL)
    gate = lab.gate()
    files = {"main.tf": slow_apply(gate)}
    job = lab.submit(["terraform init", APPLY], config="plain", files=files)
    gate.wait_reached(120)
    job.cancel()
    job.wait_output("since it needs this job's credentials", 120)
    assert job.result is None and lab.locked("plain.tfstate")
    gate.open()
    assert job.wait() == "cancelled" and job.hook_codes["completed"] == 0
    job.wait_output("ended with exit code 0")
    assert not lab.locked("plain.tfstate") and lab.events.jobs_killed() == []

    # After a job, the Listener logs the poll that it drops as if that had failed.
    instance = lab.instance(0)
    wait_until(lambda: "Catch exception during request" in diag(instance), 60, "the dropped poll")
    report = findings(ctl(instance, "doctor", "--json", check=False), "ok")
    assert "1 of 1 are listening" in report["runners"] and "every runner calls them" in report["hooks"]


@pytest.mark.parametrize("fault", ["outdated", long("silent")])
def test_the_health_gate_halts_on_a_real_runner_that_github_refuses(fleet, fault):
    lab = fleet(instances=2, runners=1, install=REAL, fleet={"health_timeout": "10s"})
    lab.image.runner_fault = fault
    start_rollout(lab)
    assert "0 of 1 runners" in wait_until(lambda: record(lab).get("halt"), 120, "the halt")["reason"]
    assert len(lab.events.reimages()) == 1


@pytest.mark.parametrize("install", [REAL_JIT, long(Install(True, "run.sh", "ci-{}.service"))])
def test_the_real_runner_in_a_unit_of_ones_own(fleet, install):
    lab = fleet(runners=1, install=install, fleet={"patience": "0"})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    await_event(lab, "draining", "0")
    wait_until(lab.instance(0).path("/run/launchpad/draining").exists, 30, "intake to close")
    queued = lab.submit(["true"], checkout=False)
    gate.open()
    assert job.wait() == "succeeded" and job.hook_codes == {"started": 0, "completed": 0}
    assert_clean_rollout(lab)
    assert queued.wait() == "succeeded"
    assert lab.events.find("job_acquired")[1].time > lab.events.find("reimage_started")[0].time


def test_a_job_that_reaches_a_frozen_real_runner_goes_back_and_the_session_is_closed(fleet):
    lab = fleet(runners=1, install=REAL)
    lab.github.stale_session_seconds = 600
    instance = lab.instance(0)
    refusal = lab.faults.add("reject", "POST", "manualupgrade$", status=403, count=None)
    instance.kill("Runner.Listener", signal.SIGSTOP)
    job = lab.submit(["true"], checkout=False)
    wait_until(lambda: job.state == "assigned", 30, "the job to be offered")
    start_rollout(lab)
    refusal.wait_hit()
    assert (job.wait(), job.requeues, lab.github.conflicts) == ("succeeded", 1, 0)


@pytest.mark.long
@pytest.mark.parametrize("head_start", [0, 0.01, 0.02, 0.04, 0.08])
def test_a_real_runner_that_has_just_read_a_job_is_not_stopped(make_lab, head_start):
    lab = make_lab(image=Image(True, runners=1, install=REAL, prepare=swap_supervisor_for_driver))
    drive = connect(lab)
    until(drive, "look", listening=1)
    job = lab.submit(["true"], checkout=False)
    time.sleep(head_start)
    drive("close")
    assert (job.wait(), job.requeues) == ("succeeded", 0)
    until(drive, "close", drained=True)
