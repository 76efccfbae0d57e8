"""A launchpad upgrades itself, and the job survives."""

import pytest

from harness import wait_until
from support import (
    APPLY,
    assert_clean_rollout,
    await_summary,
    ctl,
    destructive_requests,
    long,
    record,
    status,
    stays_untouched,
)

CHANGE = {"custom_data": "v2"}


@pytest.mark.parametrize(
    "instances, engine", [(1, "terraform"), long(3, "terraform"), long(1, "tofu"), long(3, "tofu")]
)
def test_an_apply_changes_its_own_fleet(fleet, instances, engine):
    lab = fleet(instances=instances, runners=5, managed=True, engine=engine)
    later = lab.gate()
    steps = [
        f"{engine} init",
        f"launchpadctl apply --engine {engine} -- -auto-approve",
        later.step,
        "echo the end",
    ]
    job = lab.submit(steps, instance=0, vars=CHANGE, auth="oidc")
    later.wait_reached(120)
    assert f"will reimage {instances} of {instances} instances" in job.output
    wait_until(lambda: len(lab.events.reimages()) == instances - 1, 60, "the idle instances to go")
    stays_untouched(lab, "0", 2)
    assert destructive_requests(lab, "0") == 0
    later.open()

    assert (job.wait(), job.step_codes) == ("succeeded", [0, 0, 0, 0])
    assert_clean_rollout(lab)
    assert len(lab.instance(0).listening) == 5
    assert not lab.locked()
    assert lab.resources()["terraform_data.after"]["input"]["value"] == "v2"
    assert lab.plan_is_empty(CHANGE)
    wait_until(
        lambda: not any(i.pids("launchpad-rollout") for i in lab.instances), 30, "coordinators to exit"
    )


@pytest.mark.long
def test_a_saved_plan_and_a_step_that_waits_for_the_rollout(fleet):
    lab = fleet(instances=3, managed=True, fleet={"patience": "1s"})
    steps = [
        "terraform init && terraform plan -out=tfplan",
        "launchpadctl apply --require-supervisor -- tfplan && launchpadctl rollout --wait",
    ]
    job = lab.submit(steps, instance=1, vars=CHANGE)
    assert job.wait() == "succeeded"
    assert "instance 1 will be reimaged once the job that waits there has ended" in job.output
    assert "[2/3 up to date]" in job.output and "\033[J" not in job.output
    assert_clean_rollout(lab)
    assert lab.events.find("reimage_started", "1")[0].time > job.worker_exit_time


def test_two_waiters_do_not_wait_for_each_other(fleet):
    lab = fleet(instances=3, fleet={"patience": "1s"})
    gates = [lab.gate(), lab.gate()]
    jobs = [
        lab.submit([gate.step, "launchpadctl rollout --wait"], instance=number, checkout=False)
        for number, gate in enumerate(gates)
    ]
    for gate in gates:
        gate.wait_reached()
    lab.fleet.change_model(custom_data="v2")
    for gate in gates:
        gate.open()
    assert [job.wait() for job in jobs] == ["succeeded", "succeeded"]
    assert_clean_rollout(lab)


@pytest.mark.long
def test_a_failed_apply_holds_rollouts_until_one_succeeds(fleet):
    lab = fleet(instances=2, managed=True, fleet={"auto": None, "check_interval": "1s"})
    job = lab.submit(["terraform init", APPLY], vars=CHANGE | {"after_command": "false"})
    assert (job.wait(), job.step_codes) == ("failed", [0, 1])
    assert await_summary(lab.instance(0), "held")["job_url"] == job.url
    assert ctl(lab.instance(0), "rollout", check=False).returncode == 3
    stays_untouched(lab)
    assert destructive_requests(lab) == 0

    assert lab.submit(["terraform init", APPLY], vars=CHANGE).wait() == "succeeded"
    assert_clean_rollout(lab)


@pytest.mark.long
def test_an_apply_that_never_got_the_lock_holds_nothing(fleet):
    lab = fleet(managed=True)
    gate = lab.gate()
    steps = ["terraform init && terraform plan -out=tfplan", gate.step, "launchpadctl apply -- tfplan"]
    job = lab.submit(steps, vars=CHANGE)
    gate.wait_reached(120)
    lab.states.lock("launchpad.tfstate", "someone@laptop")
    gate.open()
    assert job.wait() == "failed" and "Error acquiring the state lock" in job.output
    assert status(lab.instance(0))["state"] == "idle"


@pytest.mark.long
def test_tags_and_capacity_cause_no_reimage(fleet):
    switches = {"capacity_moves_time_created": True}
    lab = fleet(instances=2, managed=True, switches=switches, fleet={"auto": None, "check_interval": "1s"})
    job = lab.submit(
        ["terraform init", APPLY, "launchpadctl rollout --wait"], vars={"tag": "v2", "instances": 3}
    )
    assert job.wait() == "succeeded" and "will reimage" not in job.output
    stays_untouched(lab)
    assert (len(lab.instances), destructive_requests(lab)) == (3, 0)
    assert record(lab)["fleet_state"].endswith("/launchpad.tfstate")


def test_the_plan_that_was_guarded_is_the_one_applied(fleet):
    lab = fleet(managed=True)
    swapping = '#!/bin/bash\n[ "$1" != apply ] || cp doom tfplan\nexec terraform "$@"\n'
    steps = [
        "terraform init && terraform plan -out=tfplan && terraform plan -destroy -out=doom",
        "chmod +x engine",
        "launchpadctl apply --engine ./engine -- tfplan && cmp doom tfplan",
    ]
    assert lab.submit(steps, vars={"tag": "v2"}, files={"engine": swapping}).wait() == "succeeded"
    assert lab.plan_is_empty({"tag": "v2"})


@pytest.mark.parametrize("supervisor", ["up", long("down")])
def test_apply_refuses_to_destroy_its_own_host(fleet, supervisor):
    lab = fleet(managed=True)
    if supervisor == "down":
        lab.instance(0).run("systemctl stop launchpad.socket launchpad.service")
    job = lab.submit(["terraform init", f"{APPLY} -destroy"])
    assert (job.wait(), job.step_codes) == ("failed", [0, 3])
    assert "refused by rule delete-fleet" in job.output
    assert not lab.events.requests("DELETE", service="arm") and not lab.locked()


@pytest.mark.long
def test_a_peer_expects_the_request_that_follows_an_apply(fleet):
    lab = fleet(instances=2, runners=1, managed=True, fleet={"poll_interval": "5s"})
    gate = lab.gate()
    lab.submit(["terraform init", APPLY], instance=0, vars=CHANGE | {"after_command": gate.step})
    gate.wait_reached(120)
    wait_until(lambda: "applying" in record(lab), 30, "the apply to be announced")
    since = lab.events.add("announced").time
    wait_until(lambda: len(lab.events.requests("GET", "fleet.json$", "1", since=since)) > 4, 15, "five reads")
