"""An Auto Scaling group replaces its own instances, and jobs survive what AWS starts."""

import time

import pytest

from harness import names, wait_until
from project import AWS, Project, addresses, await_claim, await_journal, await_unlocked, slow_apply
from support import (
    APPLY,
    assert_replaced,
    await_rollout,
    await_summary,
    await_supervisors,
    ctl,
    history,
    hold_job,
    long,
    start_rollout,
    status,
)

pytestmark = pytest.mark.aws
CHANGE = {"custom_data": "v2"}
TERMINATE, HEARTBEAT = "TerminateInstanceInAutoScalingGroup", "RecordLifecycleActionHeartbeat"
HELD_AFTER_A_USER = f"""{AWS}
resource "aws_iam_user" "made" {{
  name = "NAME"
}}
data "terraform_remote_state" "gate" {{
  backend    = "http"
  config     = {{ address = "https://{names.STATE_HOST}/gate/state" }}
  depends_on = [aws_iam_user.made]
}}
"""


def asks(action):
    return lambda request: request.form.get("Action") == action


@pytest.mark.parametrize(
    "instances, runner, version, engine",
    [
        (1, "gitlab", None, "terraform"),
        long(3, "github", None, "terraform"),
        long(1, "github", "$Latest", "tofu"),
        long(3, "gitlab", "$Default", "terraform"),
    ],
)
def test_an_apply_changes_its_own_group(group, instances, runner, version, engine):
    lab = group(
        instances=instances, runner=runner, managed=True, engine=engine, vars={"template_version": version}
    )
    own, later = lab.instance(0), lab.gate()
    steps = [f"{engine} init", f"launchpadctl apply --engine {engine} -- -auto-approve", later.step]
    job = lab.submit(steps, instance=own, vars=CHANGE)
    later.wait_reached(120)
    assert f"{instances} of {instances} instances" in job.output
    wait_until(lambda: len(lab.events.find("deleted")) == instances - 1, 60, "the idle instances to go")
    time.sleep(2)
    assert own.vm.protected_from_scale_in and not lab.events.find("termination_started", own.id)
    later.open()

    assert job.wait() == "succeeded"
    assert_replaced(lab, instances)
    assert all(event.query["InstanceId"] == event.instance for event in lab.events.actions(TERMINATE))
    assert not lab.locked() and lab.plan_is_empty(CHANGE) and lab.role.denied == []
    assert status(lab.instances[0])["state"] == "idle"


@pytest.mark.parametrize("seconds", [2, long(40)])
def test_a_refresh_begun_during_an_apply_waits_for_it(group, seconds):
    """The hook's timeout is 30 seconds, so only heartbeats can hold it for 40."""
    lab = group()
    old, gate = lab.instance(0), lab.gate()
    job = Project(lab, slow_apply(gate), old, init=False).submit(APPLY, instance=old)
    gate.wait_reached()
    lab.fleet.change_model("v2")
    lab.fleet.start_refresh(protected="Refresh")
    wait_until(lambda: len(old.listening) == 1 and lab.events.actions(HEARTBEAT), 15, "the drain to begin")
    time.sleep(seconds)
    assert old.running and lab.locked() and not lab.events.actions("CompleteLifecycleAction")
    gate.open()

    assert job.wait() == "succeeded" and "interrupting" not in job.output
    lab.events.wait("refresh_finished", timeout=15)
    assert_replaced(lab, 1)
    assert len(addresses(lab.state())) == 3 and not lab.locked() and not lab.events.actions(TERMINATE)


@pytest.mark.long
@pytest.mark.parametrize("runner", ["github", "gitlab"])
def test_a_refresh_that_the_apply_itself_starts(group, runner):
    lab = group(instances=2, managed=True, runner=runner, vars={"refresh": True})
    gate = lab.gate()
    job = lab.submit(["terraform init", APPLY], instance=0, vars=CHANGE | {"after_command": gate.step})
    gate.wait_reached(120)
    lab.events.wait("deleted", lab.instance(1).id)
    time.sleep(3)
    gate.open()
    assert job.wait() == "succeeded"
    lab.events.wait("refresh_finished")
    await_rollout(lab)
    assert len(lab.events.find("launched")) == 4 and lab.events.jobs_killed() == [] and not lab.locked()


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["hook unread", "warm pool", "outage"])
def test_a_termination_in_mid_apply_with_more_going_on(group, trouble):
    lab = group(runners=1)
    old, gate = lab.instance(0), lab.gate()
    job = Project(lab, slow_apply(gate), old, init=False).submit(APPLY)
    gate.wait_reached()
    refused = {
        "hook unread": asks("DescribeLifecycleHooks"),
        "outage": lambda request: "Action" in request.form,
    }
    if trouble in refused:
        lab.faults.add("reject", "POST", count=None, status=400, code="Throttling", when=refused[trouble])
    else:
        lab.imds.leaving_state = "Warmed:Stopped"
    lab.fleet.terminate(old)
    if trouble != "outage":
        time.sleep(33)
        assert "the cloud is ending" in status(old)["summary"]
        gate.open()
    assert job.wait() == ("failed" if trouble == "outage" else "succeeded") and not lab.locked()
    lab.events.wait("deleted", old.id, timeout=35)


def test_a_spot_notice_leaves_the_state_saved_and_unlocked(group):
    lab = group()
    old, gate = lab.instance(0), lab.gate()
    job = Project(lab, slow_apply(gate), old, init=False).submit(APPLY)
    gate.wait_reached()
    lab.fleet.interrupt(old, 12)
    assert job.wait(12) == "failed" and "about to take this instance away" in job.output
    assert old.running and not lab.locked()
    assert {"terraform_data.a", "terraform_data.b"} <= set(addresses(lab.state()))


@pytest.mark.parametrize("backend", ["s3", long("dynamodb"), long("gitlab")])
def test_the_successor_recovers_after_a_hard_kill(group, backend):
    lab = group(backend=backend, runner="gitlab")
    old, name = lab.instance(0), lab.fleet.name
    project = Project(lab, HELD_AFTER_A_USER.replace("NAME", name), init=False)
    job = project.submit(APPLY)
    job.wait_output("terraform_remote_state.gate: Reading")
    await_claim(lab, lab.backend.holder()["ID"])
    await_journal(lab, event='"done","action":"create","address":"aws_iam_user.made"')
    lab.fleet.kill(old)
    assert job.wait() == "lost" and "aws_iam_user.made" in addresses(lab.state())
    lab.state_server.gate.set()

    await_unlocked(lab)
    again = project.submit(APPLY)
    assert again.wait() == "succeeded" and again.instance is not old
    assert addresses(lab.state())["aws_iam_user.made"] == name and len(lab.events.actions("CreateUser")) == 1
    assert lab.role.denied == []
    await_unlocked(lab)  # an http state is looked at by locking it


def test_the_spare_keeps_a_group_of_one_serving(group):
    lab = group(runners=1, fleet={"spare": "true"})
    start_rollout(lab)
    assert_replaced(lab, 1, spare=True)
    assert lab.fleet.definition["DesiredCapacity"] == 1 and lab.role.denied == []


@pytest.mark.long
def test_a_scale_in_spares_the_busy_instance(group):
    lab = group(instances=2, runners=1)
    job, gate = hold_job(lab, 0)
    lab.fleet.set_capacity(1)
    lab.events.wait("deleted", lab.instance(1).id, timeout=15)
    gate.open()
    assert job.wait() == "succeeded" and lab.instances == [lab.instance(0)]


@pytest.mark.parametrize("launch_waits", [False, long(True)])
def test_a_bad_template_halts_after_one_and_a_good_one_goes_on(group, launch_waits):
    lab = group(
        instances=2, runners=1, fleet={"health_timeout": "4s"}, switches={"launch_waits": launch_waits}
    )
    old = lab.instances
    lab.image.runner_fault = "silent"
    start_rollout(lab)
    wait_until(lambda: any(event == "halted" for _, event in history(lab)), 60, "a halt")
    (survivor,) = [each for each in old if each.running]
    assert "0 of 1 runners" in await_summary(survivor, "halted")["summary"]
    time.sleep(2)
    assert len(lab.events.find("termination_started")) == 1

    lab.image.runner_fault = None
    lab.fleet.change_model("v3")
    await_rollout(lab, "v3")
    assert len(lab.instances) == 2 and lab.events.find("termination_started")[-1].instance == survivor.id


@pytest.mark.parametrize("fault", ["drop_reply", long("drop"), long("reject")])
def test_a_request_whose_fate_is_unknown_or_put_off_ends_one_instance(group, fault):
    lab = group(runners=1)
    hit = lab.faults.add(fault, when=asks(TERMINATE), status=400, code="Throttling")
    start_rollout(lab)
    assert_replaced(lab, 1)
    assert hit.hits == 1


@pytest.mark.long
def test_a_rollout_goes_on_through_throttling_paging_and_expiring_keys(group):
    lab = group(instances=2, runners=1, switches={"page_size": 1, "empty_first_page": True})
    turns = iter(range(10**9))
    lab.faults.add(
        "reject",
        "POST",
        count=None,
        service="aws",
        status=400,
        code="Throttling",
        when=lambda request: request.form["Action"].startswith("Describe") and next(turns) % 5 == 0,
    )
    for keys in lab.role.keys.values():
        keys.expires = 0
    lab.imds.tokens.clear()
    lab.fleet.change_model("v2")
    wait_until(lambda: ctl(lab.instance(0), "rollout", check=False).returncode == 0, 30, "the request")
    assert_replaced(lab, 2)
    await_supervisors(lab)
