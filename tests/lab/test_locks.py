"""Which locks are freed unattended, and which never are."""

import base64
import json
import os
import signal
import time

import pytest

from harness import wait_until
from harness.backends import lock_info
from project import (
    LAZY,
    QUICK,
    SLOW_PLAN,
    Project,
    addresses,
    await_claim,
    await_journal,
    await_kept,
    is_kept,
    kinds,
    slow_apply,
)
from support import assert_clean_rollout, ctl, history, long, start_rollout


def stays_locked(lab, project, lock_id):
    """Neither the coordinator's sweeps nor a person's `recover` frees it."""
    time.sleep(2.5)
    report = project.recover("--yes")
    assert lab.backend.holder()["ID"] == lock_id and report["code"] in (3, 4) and not report["released"]
    return report["lock"]["holder"]


def start_applying(lab, instance):
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), instance, env=LAZY)
    client = project.spawn(project.apply_command())
    gate.wait_reached()
    await_claim(lab, lab.backend.holder()["ID"])
    return project, client, gate


@pytest.mark.parametrize("backend", ["azurerm", "s3-both", long("gitlab")])
def test_a_run_takes_over_its_own_lock_with_no_state_section(fleet, backend):
    lab = fleet(runners=1, backend=backend, conf={"state main": None})
    project, client, _ = start_applying(lab, lab.instance(0))
    project.kill_engine()
    output = client.communicate(timeout=60)[0]
    assert client.returncode == 137 and "took over lock" in output and is_kept(lab)


@pytest.mark.parametrize("fate", ["reboot", "wipe"])
def test_an_instance_takes_over_the_lock_of_its_earlier_boot(fleet, fate):
    lab = fleet(runners=1)
    start_applying(lab, lab.instance(0))
    getattr(lab.instance(0), fate)()
    await_kept(lab)
    assert lab.states.list("app.tfstate.launchpad/backups/")
    wait_until(lambda: (None, "state-alert") in history(lab), 30, "the history to tell")


def test_a_peer_goes_by_the_cloud_or_a_later_boot_and_not_by_silence(fleet):
    lab = fleet(instances=2, runners=1, conf={"state main": None})
    start_applying(lab, lab.instance(0))
    peer = Project(lab, QUICK, lab.instance(1))
    lab.instance(0).run("systemctl stop launchpad.socket launchpad")
    assert stays_locked(lab, peer, lab.backend.holder()["ID"]) == "unknown"
    lab.instance(0).reboot()
    wait_until(lambda: "restarted" in peer.recover("--dry-run")["lock"]["evidence"], 30, "proof")
    assert "took over lock" in str(peer.recover("--yes")["done"]) and is_kept(lab)


def test_a_dead_lock_does_not_strand_a_rollout(fleet):
    lab = fleet(runners=1)
    project = Project(lab, SLOW_PLAN, lab.instance(0))
    project.spawn("exec terraform plan")
    await_claim(lab, wait_until(lambda: (lab.backend.holder() or {}).get("ID"), 30, "a lock"))
    start_rollout(lab)
    project.kill_engine()
    assert_clean_rollout(lab)


def test_an_ordinary_applys_lock_is_kept_until_a_person_has_looked(fleet):
    lab = fleet(runners=1)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), lab.instance(0))
    project.spawn("exec terraform apply -auto-approve")
    gate.wait_reached()
    await_claim(lab, lab.backend.holder()["ID"])
    project.kill_engine()
    await_kept(lab)
    gate.open()
    ((name, kind),) = kinds(project.recover("--yes")).items()
    assert kind == "no-journal" and project.apply().returncode == 3
    assert project.recover("--dismiss", name, "--reason", "checked")["code"] == 0
    assert project.apply().returncode == 0


@pytest.mark.parametrize("waiter", ["terraform plan", "launchpadctl run -- terraform apply -auto-approve"])
def test_a_waiters_death_does_not_free_a_sibling_jobs_lock(fleet, waiter):
    lab = fleet(runners=1)
    waiting = Project(lab, QUICK, lab.instance(0))
    sibling = Project(lab, SLOW_PLAN, lab.instance(0))
    lab.backend.lock(lock_info("someone@laptop"))
    client = waiting.spawn(f"exec {waiter} -lock-timeout=5m")
    assert any("Acquiring state lock" in line for line in client.stdout)
    (pid,) = waiting.engine_pids()
    os.kill(pid, signal.SIGSTOP)
    lab.backend.unlock()
    plan = sibling.spawn("exec terraform plan")
    await_claim(lab, lock := wait_until(lambda: (lab.backend.holder() or {}).get("ID"), 30, "a lock"))
    waiting.kill_engine()
    assert stays_locked(lab, waiting, lock) == "alive"
    lab.state_server.gate.set()
    assert plan.wait(60) == 0


@pytest.mark.parametrize("skew", [0, long(600), long(-600)])
@pytest.mark.parametrize("waiter", ["terraform plan", "launchpadctl run -- terraform apply -auto-approve"])
def test_the_lock_of_another_fleet_with_the_same_host_name_stays(fleet, waiter, skew):
    """It is taken while a Terraform here is at work on that state, by a clock that is `skew` behind."""
    lab = fleet(runners=1)
    project = Project(lab, QUICK, lab.instance(0))
    lab.backend.lock(lock_info("someone@laptop"))
    client = project.spawn(f"exec {waiter} -lock-timeout=5m")
    assert any("Acquiring state lock" in line for line in client.stdout)
    (pid,) = project.engine_pids()
    os.kill(pid, signal.SIGSTOP)
    lab.backend.lock(twin := lock_info(f"runner@{lab.instance(0).hostname}", age=skew))
    time.sleep(6 if skew == 0 and waiter.startswith("terraform") else 1)
    project.kill_engine()
    assert stays_locked(lab, project, twin["ID"]) == "unknown"


def test_a_claim_from_another_fleet_is_not_judged_by_this_ones_instances(fleet):
    lab = fleet(runners=1)
    project = Project(lab, QUICK, lab.instance(0))
    held = lock_info(f"runner@{lab.instance(0).hostname}")
    machine = {
        "host": lab.instance(0).hostname,
        "fleet": lab.fleet_id.lower() + "-two",
        "instance": "0",
        "boot_id": "b" * 36,
    }
    claim = {
        "kind": "step",
        "at": held["Created"],
        "machine": machine,
        "lock_id": held["ID"],
        "process": {"pid": 99999, "started": 1},
    }
    lab.states.put(
        "app.tfstate.launchpad/ledger.json", json.dumps({"format": 1, "claims": {"theirs": claim}})
    )
    lab.backend.lock(held)
    assert stays_locked(lab, project, held["ID"]) == "unknown"


@pytest.mark.parametrize("backend", ["azurerm", long("s3"), long("dynamodb"), "http-lax"])
def test_a_lock_retaken_between_the_look_and_the_release_stays(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), env=LAZY)
    project.crash(gate, everything=True)
    if backend == "http-lax":  # whose third try for the lock is the takeover
        last_moment = lab.faults.add("hold", "LOCK", skip=3)
    else:
        last_moment = lab.faults.add(
            "hold", when=lambda r: "1a0c4bad" in str(r.headers) + r.body[:400].decode()
        )
    with last_moment:
        recover = project.spawn(project.recover_command("--yes"))
        last_moment.wait_hit()
        lab.backend.lock(newer := lock_info("someone@laptop"))
    output = recover.communicate(timeout=60)[0]
    assert recover.returncode == 3 and lab.backend.holder()["ID"] == newer["ID"], output
    assert not addresses(lab.backend.state())


def is_lock_for_apply(headers):
    return b"OperationTypeApply" in base64.b64decode(headers.get("x-ms-meta-terraformlockid", ""))


@pytest.mark.parametrize("moment", ["locking", "unlocking"])
def test_a_kill_at_either_end_of_the_lock(make_lab, moment):
    lab = make_lab(instances=0)
    gate = lab.gate()
    project = Project(lab, slow_apply(gate))
    project.tf("plan -out=plan")
    if moment == "locking":
        fault = lab.faults.add(
            "hold_reply", "PUT", "comp=metadata", when=lambda r: is_lock_for_apply(r.headers)
        )
    client = project.spawn(project.apply_command("plan"))
    if moment == "unlocking":
        gate.wait_reached()
        await_claim(lab, lab.backend.holder()["ID"])
        fault = lab.faults.add("hold", "PUT", "comp=lease")
    gate.open()
    fault.wait_hit()
    project.kill_engine()
    assert "released lock" in client.communicate(timeout=60)[0]
    assert project.recover()["code"] == 0 and project.apply().returncode == 0


def test_the_next_commands_bare_lease_is_no_sign_that_the_last_apply_died(make_lab):
    lab = make_lab(instances=0)
    project = Project(lab, QUICK)
    project.tf("apply -auto-approve")
    at = "2026-01-01T00:00:00Z"
    finished = {"kind": "step", "at": at, "ended_at": at, "changes": True, "keeps_lock": True}
    ledger = {"format": 1, "keeping_claims": {"step-1": finished | {"lock_id": lock_info("a@b")["ID"]}}}
    lab.states.put("app.tfstate.launchpad/ledger.json", json.dumps(ledger))
    lab.backend.lock({})  # leased, and about to be described
    assert project.recover("--yes")["code"] == 3 and lab.backend.holder() == {}
    lab.backend.unlock()
    assert project.apply().returncode == 0 and lab.backend.holder() is None


def test_a_hosted_runners_lock_takes_an_operator_and_its_journal_still_counts(fleet):
    lab = fleet(runners=1)
    project, _, gate = start_applying(lab, lab.instance(0))
    await_journal(lab)
    lab.instance(0).retire()
    laptop = Project(lab, slow_apply(gate))
    lock = lab.backend.holder()["ID"]
    assert laptop.recover("--yes", "--release", "0" + lock[1:-1])["code"] == 3 and lab.backend.holder()
    report = laptop.recover("--yes", "--release", lock)
    assert len(report["imported"]) == 2 and kinds(report) == {"terraform_data.c": "in-flight"}


def test_a_section_that_lacks_the_table_is_refused(fleet):
    lab = fleet(runners=1, backend="dynamodb")
    assert Project(lab, QUICK, lab.instance(0)).apply().returncode == 0
    lab.instance(0).run("sed -i /dynamodb_table/d /etc/launchpad/launchpad.conf")
    refused = ctl(lab.instance(0), "recover", "--state", "app.tfstate", check=False)
    assert refused.returncode == 3 and "dynamodb_table = " in refused.stderr


def test_an_apply_that_waited_for_one_that_died_does_not_create_its_resources_again(fleet):
    lab = fleet(runners=1)
    first, _, gate = start_applying(lab, lab.instance(0))
    second = Project(lab, slow_apply(gate), lab.instance(0))
    second.tf("plan -lock=false -out=plan")
    waiter = second.spawn(second.apply_command("-lock-timeout=1m plan"))
    assert "waiting for the apply" in waiter.stdout.readline()
    first.kill_engine()
    output = waiter.communicate(timeout=60)[0]
    assert waiter.returncode == 3 and "Creating" not in output and len(addresses(lab.backend.state())) == 2


def test_a_plan_that_is_killed_as_it_takes_its_lock_leaves_none(fleet):
    lab = fleet(runners=1)
    project = Project(lab, QUICK, lab.instance(0))
    project.tf("apply -auto-approve")
    described = lab.faults.add("hold_reply", "PUT", "comp=metadata")
    client = project.spawn(project.apply_command())
    described.wait_hit()
    wait_until(lab.backend.holder, 10, "the lock")
    project.kill_engine()
    said = client.communicate(timeout=60)[0]
    assert client.returncode == 137 and "released lock" in said and lab.backend.holder() is None
    assert project.apply().returncode == 0
