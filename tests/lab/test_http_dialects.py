"""Servers of the http backend differ in what they show of a lock, and in what they check."""

import json
import subprocess
import time

import pytest

from driver import DRIVERS, Driver
from harness import names, wait_until
from harness.backends import lock_info
from project import QUICK, Project, addresses, slow_apply

SHOWING = ["http", "http-lax", "gitlab"]


@pytest.fixture
def echo(make_lab):
    return make_lab(instances=0, backend="http-echo")


def state_driver(project):
    return Driver(project.spawn([str(DRIVERS / "state_driver")], stdin=subprocess.PIPE))


def unlocks(lab, since=0):
    return lab.events.requests("UNLOCK", since=since) + lab.events.requests("DELETE", "/lock$", since=since)


def refusals(lab):
    return [each for each in lab.events.requests("LOCK") if each.status == 409]


def assert_no_id_was_sent_twice(lab):
    assert len(set(lab.state_server.lock_ids)) == len(lab.state_server.lock_ids)


def test_a_report_leaves_a_hidden_holder_its_lock(echo):
    project = Project(echo, QUICK)
    echo.backend.lock(held := lock_info("a@b"))
    lock = state_driver(project)("look")["lock"]
    assert (lock["held"], lock["id"], lock["who"]) == (True, "", "")
    done = project.run(project.recover_command("--dry-run"), check=False)
    assert "--release anonymous" in done.stdout + done.stderr
    assert project.recover("--yes")["code"] == 3
    assert echo.backend.holder() == held and not unlocks(echo)


def test_a_healthy_apply_keeps_its_lock_and_saves(echo):
    gate = echo.gate()
    project = Project(echo, slow_apply(gate))
    client = project.spawn(project.apply_command())
    gate.wait_reached()
    held = echo.backend.holder()
    project.recover("--dry-run")
    assert held and echo.backend.holder() == held
    gate.open()
    output = client.communicate(timeout=90)[0]
    assert client.returncode == 0, output
    assert len(addresses(echo.backend.state())) == 3 and echo.backend.holder() is None


def test_an_apply_does_not_keep_trying_for_its_own_hidden_lock(echo):
    gate = echo.gate()
    project = Project(echo, slow_apply(gate))
    client = project.spawn(project.apply_command())
    gate.wait_reached()
    wait_until(lambda: refusals(echo), 30, "a look at the lock")
    time.sleep(1)
    gate.open()
    client.communicate(timeout=90)
    assert client.returncode == 0 and len(refusals(echo)) == 1


def test_no_look_at_the_lock_outlasts_an_apply(make_lab):
    lab = make_lab(instances=0, backend="http")
    gate = lab.gate()
    project = Project(lab, slow_apply(gate))
    with lab.faults.add("hold", "LOCK", when=lambda request: b"LaunchpadRecovery" in request.body) as look:
        client = project.spawn(project.apply_command())
        look.wait_hit()
        gate.open()
        wait_until(lambda: not project.engine_pids(), 60, "the engine to end")
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(1)
    client.communicate(timeout=90)
    assert client.returncode == 0 and lab.backend.holder() is None


def test_an_operator_frees_a_hidden_holders_lock(echo):
    project = Project(echo, QUICK)
    project.tf("apply -auto-approve")
    echo.backend.lock(lock_info("a@b"))
    report = project.recover("--yes", "--release", "anonymous")
    assert report["code"] == 0 and "released lock" in str(report) and echo.backend.holder() is None, report
    assert_no_id_was_sent_twice(echo)


def test_an_echo_is_no_grant(echo):
    drive = state_driver(Project(echo, QUICK))
    assert not drive("look")["lock"]["held"]
    echo.backend.lock(held := lock_info("a@b"))
    since = echo.events.add("locked").time
    for _ in range(2):
        drive("take", "conflict")
    drive("write", "conflict", body="{}", version="")
    drive("release", "conflict")
    assert echo.backend.holder() == held and not unlocks(echo, since)
    assert_no_id_was_sent_twice(echo)


def test_a_granted_lock_serves_its_process_until_it_is_released(echo):
    drive = state_driver(Project(echo, QUICK))
    echo.backend.lock(lock_info("a@b"))
    drive("look")
    ours = drive("take")["ours"]
    drive("look")
    drive("take")
    assert echo.backend.holder()["ID"] == ours and len(unlocks(echo)) == 1
    drive("write", body="{}", version="")
    drive("release")
    assert echo.backend.get() == b"{}" and echo.backend.holder() is None

    echo.backend.lock(newer := lock_info("c@d"))
    drive("release", "conflict")
    drive("take", "conflict")
    assert echo.backend.holder() == newer
    assert_no_id_was_sent_twice(echo)


@pytest.mark.parametrize("backend", SHOWING)
def test_another_process_goes_on_under_a_lock_that_was_left(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    project = Project(lab, QUICK)
    first, second = state_driver(project), state_driver(project)
    ours = first("take")["ours"]
    since = lab.events.add("left").time
    assert second("look")["lock"]["id"] == ours == second("take")["ours"]
    second("write", body="{}", version="")
    assert not unlocks(lab, since)
    second("release")
    assert lab.backend.get() == b"{}" and lab.backend.holder() is None
    second("take", "conflict")
    assert lab.backend.holder() is None
    assert_no_id_was_sent_twice(lab)


@pytest.mark.parametrize("backend", ["http-lax", "http-echo"])
@pytest.mark.parametrize("held", [False, True], ids=["free", "held"])
def test_a_probe_whose_reply_is_lost_unlocks_nothing(make_lab, backend, held):
    lab = make_lab(instances=0, backend=backend)
    project = Project(lab, QUICK)
    if held:
        lab.backend.lock(lock_info("a@b"))
    lab.faults.add("drop_reply", "LOCK")
    assert "launchpadctl recover" in state_driver(project).send("look")["error"]
    assert lab.backend.holder() and not unlocks(lab)
    if not held:
        named = ["--release", "anonymous"] if backend == "http-echo" else []
        assert project.recover("--yes", *named)["code"] == 0 and lab.backend.holder() is None
    assert_no_id_was_sent_twice(lab)


@pytest.mark.parametrize("backend", ["http-lax", "http-echo"])
def test_a_lost_grant_counts_only_where_the_holder_shows(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    drive = state_driver(Project(lab, QUICK))
    lab.faults.add("drop_reply", "LOCK")
    reply = drive.send("take")
    assert (reply["error"] is None) == (backend == "http-lax"), reply
    assert lab.backend.holder()["ID"] == reply["ours"] and not unlocks(lab)
    assert_no_id_was_sent_twice(lab)


@pytest.mark.parametrize("backend, shared", [("http-echo", False), ("gitlab", True)])
def test_whether_two_users_of_one_address_share_a_state(make_lab, backend, shared):
    lab = make_lab(instances=0, backend=backend)
    other = lab.backend.as_user(names.OTHER_STATE_USER)
    project = Project(lab, QUICK, env=other.env)
    project.tf("apply -auto-approve")
    assert json.loads(state_driver(project)("read")["body"]) == other.state() != {}
    assert (lab.backend.get() is not None) == shared
