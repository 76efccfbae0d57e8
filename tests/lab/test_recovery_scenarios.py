"""Faults from users' bug reports. Each runs once with every engine and every backend, and
in the long suite with every pair of them."""

import itertools
import json
import os
import signal
import time

import pytest

from harness import wait_until
from harness.backends import lock_info
from harness.host import this_host
from project import (
    AWS,
    LAZY,
    QUICK,
    SLOW_PLAN,
    Project,
    addresses,
    await_claim,
    await_journal,
    await_kept,
    await_unlocked,
    kinds,
    slow_apply,
)
from support import (
    assert_clean_rollout,
    await_summary,
    ctl,
    history,
    long,
    start_rollout,
    status,
    stays_untouched,
)

ENGINES = ["terraform", "terraform-1.5", "tofu"]
BACKENDS = ["azurerm", "s3", "http"]


def matrix(shift, more=("gitlab",)):
    usual = [(ENGINES[shift], BACKENDS[shift])]
    pairs = itertools.product(ENGINES, [*BACKENDS, *more])
    cases = [pytest.param(*pair, marks=[] if pair in usual else pytest.mark.long) for pair in pairs]
    return pytest.mark.parametrize("engine, backend", cases)


def await_lock(lab):
    """One that Terraform took, and not a look that Launchpad is having."""
    return wait_until(
        lambda: (held := lab.backend.holder() or {}).get("ID", "1a0c4bad")[:8] != "1a0c4bad" and held,
        60,
        "a lock",
    )["ID"]


def alerts(instance):
    return " ".join(alert["text"] for alert in status(instance)["alerts"])


@matrix(0)
def test_s1_a_cancelled_plans_lock_is_released_unless_it_lives_on(fleet, engine, backend):
    lab = fleet(runners=1, engine=engine, backend=backend)
    project = Project(lab, SLOW_PLAN, init=False)
    project.submit("true").wait()
    job = project.submit(f"{engine} plan")
    job.wait_output("terraform_remote_state.gate: Reading")
    await_claim(lab, await_lock(lab))
    job.cancel()
    assert job.wait() == "cancelled"
    await_unlocked(lab)
    wait_until(lambda: ("0", "lock-released") in history(lab), 30, "the history to tell")

    orphan = project.submit(
        f"RUNNER_TRACKING_ID= {engine} plan >plan.log 2>&1 & "
        "until grep -q Reading plan.log; do sleep 0.1; done"
    )
    assert orphan.wait() == "succeeded"
    await_claim(lab, lock := await_lock(lab))
    time.sleep(3)
    assert lab.backend.holder()["ID"] == lock
    lab.state_server.gate.set()
    await_unlocked(lab)
    assert history(lab).count(("0", "lock-released")) == 1 and alerts(lab.instance(0)) == ""


@matrix(1, more=())  # GitLab has no lock without an id
@pytest.mark.long
def test_s2_a_lock_that_names_no_holder(make_lab, engine, backend):
    lab = make_lab(instances=0, engine=engine, backend=backend)
    project = Project(lab, QUICK)
    project.tf("apply -auto-approve")
    before = lab.backend.get()
    lab.backend.lock({})
    report = project.recover("--yes")
    assert (report["code"], report["lock"]["holder"]) == (3, "unknown") and "--release anonymous" in report[
        "said"
    ]
    assert lab.backend.holder() == {}
    assert project.recover("--yes", "--release", "anonymous")["code"] == 0
    assert lab.backend.holder() is None and lab.backend.get() == before and project.plan_is_empty()


@pytest.mark.parametrize("arguments", ["plan", "-auto-approve"])
def test_s2_a_run_that_is_killed_as_it_locks_says_what_it_left(make_lab, arguments):
    lab = make_lab(instances=0)
    project = Project(lab, QUICK)
    project.tf("plan -out=plan")
    with lab.faults.add("hold", "PUT", "comp=metadata") as description:
        client = project.spawn(project.apply_command(arguments))
        description.wait_hit()
        project.kill_engine()
        assert "--release anonymous" in client.communicate(timeout=60)[0]
        assert lab.backend.holder() == {}


def test_s2_a_description_that_follows_is_waited_for(make_lab):
    lab = make_lab(instances=0)
    project = Project(lab, SLOW_PLAN)
    with lab.faults.add("hold", "PUT", "comp=metadata") as description:
        plan = project.spawn("exec terraform plan")
        description.wait_hit()
        looks = len(lab.events.requests("HEAD"))
        recover = project.spawn(project.recover_command("--yes", "--release", "anonymous"))
        wait_until(lambda: len(lab.events.requests("HEAD")) > looks + 1, 30, "a second look")
    assert "not the one that you named" in recover.communicate(timeout=60)[0]
    lab.state_server.gate.set()
    assert plan.wait(60) == 0


@matrix(2)
def test_s3_an_old_lock_gets_an_alert_and_stays(fleet, engine, backend):
    lab = fleet(runners=1, engine=engine, backend=backend, fleet={"lock_alert": "2s"})
    instance, gate = lab.instance(0), lab.gate()
    project = Project(lab, slow_apply(gate), instance)
    client = project.spawn(project.apply_command())
    gate.wait_reached()
    await_claim(lab, lock := await_lock(lab))
    (pid,) = project.engine_pids()
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "has held its lock for over 2s" in alerts(instance), 30, "an alert")
    assert project.recover("--yes")["code"] == 4 and project.recover("--yes", "--release", lock)["code"] == 3
    assert lab.backend.holder()["ID"] == lock
    os.kill(pid, signal.SIGCONT)
    gate.open()
    assert client.wait(60) == 0
    wait_until(lambda: not alerts(instance), 30, "the alert to end")

    lab.backend.lock(laptop := lock_info("someone@laptop", age=3 * 3600))
    if lab.backend.type != "http":  # which shows no lock unasked
        wait_until(lambda: "someone@laptop" in alerts(instance), 30, "an alert")
    (listed,) = json.loads(ctl(instance, "locks", "--json", user="other").stdout)["locks"]
    assert (listed["id"], listed["holder"]) == (laptop["ID"], "unknown")
    assert project.recover("--yes")["code"] == 3 and lab.backend.holder() == laptop


def refuse_writes(lab):
    def changes(request):
        return (
            request.method != "GET"
            and request.method != "HEAD"
            and "fleet.json" not in request.path
            and "/instances/" not in request.path
        )

    return lab.faults.add("reject", count=None, service=lab.backend.service, status=403, when=changes)


@matrix(0)
def test_s4_a_state_that_storage_refused_is_kept_and_pushed(fleet, engine, backend):
    lab = fleet(runners=1, engine=engine, backend=backend, fleet={"patience": "0"})
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), init=False)
    job = project.submit(project.apply_command())
    gate.wait_reached()
    await_claim(lab, await_lock(lab))
    with refuse_writes(lab):
        gate.open()
        assert job.wait() == "failed" and "errored.tfstate" in job.output
        assert lab.submit(["test ! -e errored.tfstate"], config="plain").wait() == "succeeded"
        start_rollout(lab)
        await_summary(lab.instance(0), "exists only on this disk")
        stays_untouched(lab, seconds=2)
    assert_clean_rollout(lab)
    await_unlocked(lab)
    assert len(addresses(lab.backend.state())) == 3
    assert project.submit(f"{engine} plan -detailed-exitcode", "launchpadctl recover").wait() == "succeeded"


@pytest.mark.parametrize("hooks", [True, long(False)])
def test_s4_the_same_for_an_ordinary_step(fleet, hooks):
    lab = fleet(runners=1, hooks=hooks)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), init=False)
    job = project.submit("terraform apply -auto-approve")
    gate.wait_reached()
    await_claim(lab, await_lock(lab))
    if hooks:  # then the hook alone must do
        lab.instance(0).run("systemctl mask --runtime --now launchpad-recover")
    with refuse_writes(lab):
        gate.open()
        assert job.wait() == "failed"
        if not hooks:  # nothing then holds the next job back, and the coordinator may take a moment
            spool = lab.instance(0).path("/var/lib/launchpad/rescued")
            wait_until(lambda: list(spool.glob("*.json")), 30, "the rescue")
        assert lab.submit(["test ! -e errored.tfstate"], config="plain").wait() == "succeeded"
    lab.instance(0).run("systemctl unmask --runtime launchpad-recover")
    await_unlocked(lab)
    assert len(addresses(lab.backend.state())) == 3
    assert project.submit("launchpadctl recover").wait() == "succeeded"


@matrix(1)
def test_s5_another_instance_recovers_what_a_destroyed_one_created(fleet, engine, backend):
    lab = fleet(instances=2, runners=1, engine=engine, backend=backend)
    gate = lab.gate()
    job = Project(lab, slow_apply(gate), init=False, env=LAZY).submit(
        f"launchpadctl apply --engine {engine} -- -auto-approve -no-color", instance=0
    )
    gate.wait_reached()
    await_journal(lab)
    await_claim(lab, await_lock(lab))
    lab.instance(0).delete()
    await_kept(lab)
    survivor = lab.instance(1)
    wait_until(lambda: "3 things to recover" in alerts(survivor), 30, "an alert")
    unattended = ctl(
        survivor, "recover", "--state", "main" if lab.backend.type == "http" else lab.backend.key, check=False
    )
    assert unattended.returncode == 3 and "not recovered yet" in unattended.stderr

    project = Project(lab, slow_apply(gate), survivor)
    report = project.recover("--yes")
    assert report["code"] == 3 and kinds(report) == {"terraform_data.c": "in-flight"}
    recovered = addresses(lab.backend.state())
    assert sorted(recovered) == ["terraform_data.a", "terraform_data.b"]
    assert all(
        f"{name}: Creation complete" in job.output and id in job.output for name, id in recovered.items()
    )

    gate.open()
    refused = project.apply()
    assert refused.returncode == 3 and "to = terraform_data.c" in refused.stderr
    assert project.recover("--dismiss", "terraform_data.c", "--reason", "it never ran")["code"] == 0
    assert "1 added, 0 changed, 0 destroyed" in project.apply().stdout
    wait_until(lambda: not alerts(survivor), 30, "the alert to end")


@matrix(2)
def test_s6_an_object_that_exists_gets_an_import_block_and_is_not_adopted(make_lab, engine, backend):
    lab = make_lab(instances=0, engine=engine, backend=backend)
    name = f"user-{os.urandom(4).hex()}"
    this_host().moto.query("iam", "CreateUser", UserName=name, Version="2010-05-08")
    module = 'module "team" {\n  source = "./team"\n  for_each = { "a b" = 1 }\n}\n'
    project = Project(
        lab, AWS + module, files={"team/main.tf": f'resource "aws_iam_user" "this" {{ name = "{name}" }}'}
    )
    address = 'module.team["a b"].aws_iam_user.this'
    failed = project.apply()
    assert failed.returncode == 1 and f"to = {address}" in failed.stderr
    report = project.recover("--yes")
    assert kinds(report) == {address: "exists"} and not addresses(lab.backend.state())
    project.write("import.tf", report["findings"][0]["import_block"])
    assert "1 imported, 0 added" in project.apply().stdout
    assert project.recover()["code"] == 0


def test_s6_with_azures_own_words(make_lab):
    lab = make_lab(runners=0)
    folder = lab.checkout()
    failed = lab.run(
        "terraform init >/dev/null; launchpadctl apply -- -auto-approve", cwd=folder, check=False
    )
    block = f'to = azurerm_linux_virtual_machine_scale_set.launchpad\n      id = "{lab.fleet_id}"'
    assert failed.returncode == 1 and block in failed.stderr
