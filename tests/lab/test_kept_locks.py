"""The lock stays while anything is open, and says why."""

import json
import os
import signal

import pytest

from harness import wait_until
from harness.backends import lock_info
from project import (
    AWS,
    ENCRYPTED,
    LAZY,
    QUICK,
    Project,
    addresses,
    await_journal,
    await_kept,
    await_unlocked,
    created,
    is_kept,
    kinds,
    slow_apply,
)
from support import assert_clean_rollout, ctl, findings, free_port, history, long, start_rollout, status


@pytest.mark.parametrize("backend", ["azurerm", "s3-both", long("dynamodb"), "http", long("gitlab")])
def test_a_plain_apply_cannot_make_duplicates(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), env=LAZY)
    made = created(project.crash(gate))
    gate.open()
    refused = project.tf("apply -auto-approve -no-color", check=False)
    assert refused.returncode == 1 and "Creating" not in refused.stdout
    if backend in ("azurerm", "s3-both", "dynamodb"):  # an http backend's client prints the id alone
        assert "may lack terraform_data." in " ".join(refused.stderr.split())
    assert project.recover("--yes")["code"] == 3 and addresses(lab.backend.state()) == made and is_kept(lab)
    assert project.recover("--dismiss", "terraform_data.c", "--reason", "looked")["code"] == 0
    assert "1 added" in project.tf("apply -auto-approve").stdout


def test_one_who_lacks_the_journal_leaves_the_lock(make_lab):
    lab = make_lab(instances=0, backend="http")
    gate = lab.gate()
    Project(lab, slow_apply(gate)).crash(gate)
    colleague = Project(lab, slow_apply(gate), env={"XDG_STATE_HOME": f"{lab.folder}/colleague"})
    report = colleague.recover("--yes")
    assert report["code"] == 3 and "is not here" in report["lock"]["evidence"] and is_kept(lab)
    assert colleague.apply().returncode == 1 and is_kept(lab)
    assert (
        colleague.recover("--yes", "--release", report["lock"]["id"])["released"] and not lab.backend.holder()
    )


def test_the_suggested_command_works_where_the_apply_was_typed(make_lab):
    lab = make_lab(instances=0, engine="tofu")
    gate = lab.gate()
    project = Project(
        lab, 'variable "a" {}\nvariable "b" {}\n' + slow_apply(gate), files={"a b.tfvars": "a = 1"}
    )
    options = f"-auto-approve -chdir={project.cwd} '-var-file=a b.tfvars' -var b=hunter2"
    client = project.spawn("cd .. && " + project.apply_command(options))
    gate.wait_reached()
    project.kill_engine()
    said = client.communicate(timeout=60)[0]
    (command,) = [line for line in said.splitlines() if "--dismiss" in line]
    project.run("cd .. && " + command)
    assert lab.backend.holder() is None and "hunter2" not in said


def test_a_success_is_not_taken_for_a_crash_after_a_brief_outage(make_lab):
    lab = make_lab(instances=0)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate))
    client = project.spawn("exec launchpadctl run -- terraform apply -auto-approve")
    gate.wait_reached()
    await_journal(lab)
    with lab.faults.add("reject", "PUT", "ledger.json$", count=None) as outage:
        gate.open()
        assert client.wait(60) == 0
        outage.wait_hit(hits=5)
    assert project.recover("--yes")["code"] == 0 and lab.backend.holder() is None


def test_the_fleet_tells_of_a_kept_lock_and_rolls_regardless(fleet):
    lab = fleet(runners=1, conf={"monitor": {"listen": (listen := f"127.0.0.1:{free_port()}")}})
    instance, gate = lab.instance(0), lab.gate()
    Project(lab, slow_apply(gate), instance).crash(gate)
    (alert,) = wait_until(lambda: status(instance)["alerts"], 30, "an alert")
    assert alert["kept"] and "its lock is kept" in ctl(instance, "status").stdout
    assert "app.tfstate" in findings(ctl(instance, "doctor", "--json", check=False), "warning")["kept-lock"]
    (lock,) = json.loads(ctl(instance, "locks", "--json").stdout)["locks"]
    assert lock["kept"] and "terraform_data.c" in lock["info"]
    scrape = f"curl -sS --noproxy '*' http://{listen}/metrics"
    wait_until(lambda: "launchpad_kept_locks 1" in instance.run(scrape).stdout, 30, "the metric")
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert is_kept(lab) and history(lab).count((None, "state-alert")) == 1
    ctl(
        lab.instance(0), "recover", "--state", "app.tfstate", "--dismiss", "terraform_data.c", "--reason", "x"
    )
    wait_until(lambda: not status(lab.instance(0))["alerts"], 30, "the alert to end")
    assert lab.backend.holder() is None


def test_an_apply_that_unlocked_over_an_open_item_is_locked_again_but_only_once(make_lab):
    lab = make_lab(instances=0, backend="s3")
    project = Project(lab, AWS + 'resource "aws_vpc_dhcp_options" "d" { domain_name = "a.test" }')
    with lab.faults.add("hold_reply", when=lambda r: r.form.get("Action") == "CreateDhcpOptions") as create:
        client = project.spawn(project.apply_command())
        create.wait_hit()
        os.kill(project.pids("terraform-provi")[0], signal.SIGKILL)
        assert client.wait(60) == 1 and is_kept(lab)
    project.tf(f"force-unlock -force {lab.backend.holder()['ID']}")
    assert kinds(project.recover("--yes")) == {"aws_vpc_dhcp_options.d": "in-flight"}
    assert lab.backend.holder() is None


@pytest.mark.parametrize(
    "more, option", [("", ""), ("", "-concise"), pytest.param(ENCRYPTED, "", id="encrypted")]
)
def test_an_ordinary_failure_keeps_no_lock(make_lab, more, option):
    lab = make_lab(instances=0, engine="tofu")
    failing = 'resource "terraform_data" "f" {\n  provisioner "local-exec" { command = "false" }\n}\n'
    project = Project(lab, more + QUICK + failing)
    assert project.apply(f"-auto-approve {option}").returncode == 1 and lab.backend.holder() is None
    assert project.recover()["code"] == 0


def test_a_failed_apply_gives_back_the_lock_that_it_borrowed(make_lab):
    lab = make_lab(instances=0)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate))
    project.crash(gate)
    project.write("import.tf", 'import {\n  to = terraform_data.c\n  id = "found"\n}\n')
    project.tf("plan -lock=false -out=plan")
    with lab.faults.add(
        "reject",
        "GET",
        "app.tfstate$",
        count=None,
        status=403,
        when=lambda _: not is_kept(lab) and lab.locked("app.tfstate"),
    ):
        assert project.apply("plan").returncode == 1
    assert is_kept(lab)
    assert "1 imported, 0 added" in project.apply("plan").stdout and lab.backend.holder() is None


def test_a_journal_that_cannot_be_read_keeps_the_lock(fleet):
    lab = fleet(runners=1)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), lab.instance(0))
    project.spawn(project.apply_command())
    gate.wait_reached()
    await_journal(lab)
    lab.instance(0).power_off()
    (name,) = lab.states.list("app.tfstate.launchpad/journals/")
    lab.states.put(name, lab.states.get(name)[:-9])
    lab.instance(0).power_on()
    await_kept(lab)


@pytest.mark.parametrize("how", ["plan", long("-auto-approve")])
@pytest.mark.parametrize("engine", ["terraform", long("tofu")])
def test_a_lock_whose_reply_was_lost_is_freed(fleet, engine, how):
    lab = fleet(runners=1, backend="s3", engine=engine)
    project = Project(lab, QUICK, lab.instance(0))
    project.tf("apply -auto-approve -target=terraform_data.a")
    project.tf("plan -out=plan")
    lost = lab.faults.add("drop_reply", "PUT", r"\.tflock$")
    done = project.apply(how)
    assert (lost.hits, done.returncode) == (1, 1)
    await_unlocked(lab)
    assert project.apply().returncode == 0


def test_off_a_fleet_such_a_lock_may_be_a_namesakes_and_stays(make_lab):
    lab = make_lab(instances=0, backend="s3")
    project = Project(lab, QUICK)
    with lab.faults.add("hold", "PUT", r"\.tflock$") as attempt:
        client = project.spawn(project.apply_command())
        attempt.wait_hit()
        lab.backend.lock(theirs := lock_info(f"root@{os.uname().nodename}"))
    assert f"recover --release {theirs['ID']}" in client.communicate(timeout=60)[0]
    assert project.recover("--yes")["code"] == 3 and lab.backend.holder() == theirs


def test_a_digest_that_force_unlock_left_behind_is_found(make_lab):
    lab = make_lab(instances=0, backend="dynamodb")
    project = Project(lab, QUICK)
    project.tf("apply -auto-approve")
    lab.backend.set_digest(b"the state before")
    assert "digest" in str(project.recover("--dry-run")["will"])
    assert project.recover("--yes")["code"] == 0 and project.plan_is_empty()
