"""GitLab's runner: jobs on other machines, a drain that cannot be undone, and the example pipeline."""

import time

import pytest
import yaml

from harness import names, wait_until
from harness.host import REPOSITORY
from project import Project, addresses, slow_apply
from support import (
    APPLY,
    assert_clean_rollout,
    assert_replaced,
    await_event,
    await_summary,
    ctl,
    destructive_requests,
    findings,
    hold_job,
    start_rollout,
    status,
)

pytestmark = pytest.mark.aws


def test_a_job_on_another_machine_protects_the_manager_and_outlasts_the_drain(fleet):
    lab = fleet(runner="gitlab", fleet={"patience": "0"})
    manager, gate = lab.instance(0), lab.gate()
    job = lab.submit([], env={"LAB_ELSEWHERE_UNTIL": gate.path})
    wait_until(lambda: manager.vm.protected_from_scale_in, 15, "protection")
    start_rollout(lab)
    wait_until(lambda: not manager.listening, 15, "the drain")
    wait_until(lambda: status(manager)["job_url"] == job.url, 15, "the job's URL")
    assert job.url.startswith(names.GITLAB_URL) and job.url in ctl(manager, "status").stdout
    queued = lab.submit(["true"], checkout=False)
    time.sleep(2)
    assert destructive_requests(lab) == 0 and queued.state == "queued"
    gate.open()
    assert job.wait() == queued.wait() == "succeeded"
    assert_clean_rollout(lab)


@pytest.mark.long
def test_without_metrics_the_drain_still_spares_a_job_that_nothing_shows(fleet):
    lab = fleet(runner="gitlab")
    lab.image.metrics = False
    lab.instance(0).wipe()
    lab.wait_listening()
    manager, gate = lab.instance(0), lab.gate()
    assert (
        "listen_address" in findings(ctl(manager, "doctor", "--json", check=False), "warning")["runner-setup"]
    )
    job = lab.submit([], env={"LAB_ELSEWHERE_UNTIL": gate.path})
    job.wait_started()
    start_rollout(lab)
    wait_until(lambda: not manager.listening, 30, "the drain")
    time.sleep(3)
    assert destructive_requests(lab) == 0
    gate.open()
    assert job.wait() == "succeeded"
    wait_until(lambda: manager.custom_data == "v2", 60, "the reimage")


@pytest.mark.long
def test_a_drain_that_times_out_harms_no_job_and_the_runner_comes_back(fleet):
    lab = fleet(runner="gitlab", fleet={"patience": "0", "drain_timeout": "3s"})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    await_event(lab, "yielded", "0")
    ctl(lab.instance(0), "pause")
    gate.open()
    assert job.wait() == lab.submit(["true"], checkout=False).wait() == "succeeded"
    assert destructive_requests(lab) == 0


def test_a_unit_whose_stop_would_abort_jobs_is_never_stopped(fleet):
    lab = fleet(runner="gitlab", fleet={"patience": "0"})
    manager = lab.instance(0)
    manager.run(
        """mkdir /etc/systemd/system/gitlab-runner.service.d && cd "$_"
        printf '[Service]\\nKillSignal=SIGTERM\\n' >zzz.conf && systemctl daemon-reload"""
    )
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    assert "would abort its jobs" in await_summary(manager, "halted")["summary"]
    gate.open()
    assert job.wait() == "succeeded" and destructive_requests(lab) == 0


@pytest.mark.long
def test_a_manager_that_systemd_did_not_start_keeps_the_instance(fleet):
    lab = fleet(runner="gitlab")
    manager = lab.instance(0)
    manager.run("systemctl stop gitlab-runner")
    manager.spawn("exec bin/gitlab-runner run", cwd="/opt/gitlab-runner")
    lab.wait_listening()
    assert (
        "systemd did not start"
        in findings(ctl(manager, "doctor", "--json", check=False), "problem")["runners"]
    )
    start_rollout(lab)
    time.sleep(4)
    assert destructive_requests(lab) == 0


@pytest.mark.long
def test_an_apply_outlives_its_cancelled_job(fleet):
    lab = fleet(runner="gitlab")
    gate = lab.gate()
    job = Project(lab, slow_apply(gate), init=False).submit(APPLY)
    gate.wait_reached()
    job.cancel()
    job.wait_output("waiting for run")
    gate.open()
    assert job.wait() == "cancelled" and "ended with exit code 0" in job.output
    assert len(addresses(lab.backend.state())) == 3 and lab.backend.holder() is None


@pytest.mark.long
def test_the_example_pipeline_rolls_its_own_group_with_gitlabs_state(group):
    pipeline = yaml.safe_load((REPOSITORY / "deploy/gitlab/.gitlab-ci.yml").read_text())
    lab = group(runner="gitlab", backend="gitlab", managed=True)
    env = {
        "CI_API_V4_URL": f"https://{names.STATE_HOST}/api/v4",
        "CI_PROJECT_ID": "1",
        "STATE_NAME": lab.backend.key,
        "STATE_USER": names.STATE_USER,
        "STATE_TOKEN": names.STATE_PASSWORD,
    }
    steps = [f'export {name}="{value}"' for name, value in pipeline["variables"].items() if name not in env]
    steps += pipeline["default"]["before_script"] + pipeline["plan"]["script"] + pipeline["apply"]["script"]
    files = {"backend.tf": 'terraform {\n  backend "http" {}\n}\n'}
    job = lab.submit(steps, env=env, files=files, vars={"custom_data": "v2"})
    assert job.wait() == "succeeded" and "warning:" not in job.output
    assert_replaced(lab, 1)
    assert not lab.locked() and lab.plan_is_empty({"custom_data": "v2"})
    assert pipeline["default"]["hooks"]["pre_get_sources_script"] == ["/etc/launchpad/hooks/job-started.sh"]
    assert pipeline["default"]["after_script"] == ["/etc/launchpad/hooks/job-completed.sh"]
