"""The cloud gives notice, and the instance makes use of it."""

import time

import pytest

from harness import wait_until
from project import Project, addresses, slow_apply
from support import SUPERVISOR, ctl, hold_job, long

LISTENING = {"eviction_poll": "1s"}


def approvals(lab):
    return lab.events.requests("POST", "scheduledevents")


@pytest.mark.parametrize(
    "engine, restart", [("terraform", False), long("tofu", False), long("terraform", True)]
)
def test_a_preemption_in_mid_apply_leaves_the_state_saved_and_unlocked(fleet, engine, restart):
    lab = fleet(fleet=LISTENING, engine=engine)
    instance, gate, afterwards = lab.instance(0), lab.gate(), lab.gate()
    project = Project(lab, slow_apply(gate), instance, init=False)
    apply = f"launchpadctl apply --engine {engine} -- -auto-approve -no-color"
    job = project.submit(
        f"{apply} || echo stopped; launchpadctl run -- true || echo refused $?", afterwards.step
    )
    gate.wait_reached()
    notice = lab.notices.announce("Preempt", [instance], 30)
    wait_until(lambda: len(instance.listening) == 1, 8, "the idle runner to stop")
    assert lab.backend.holder() and "interrupting" not in job.output
    if restart:
        instance.kill(SUPERVISOR)

    afterwards.wait_reached(28)
    assert time.time() < notice.due and lab.backend.holder() is None
    assert {"terraform_data.a", "terraform_data.b"} <= set(addresses(lab.backend.state()))
    assert (
        job.output.count("the cloud is about to take this instance away") == 2 and "refused 3" in job.output
    )
    assert job.output.count("Interrupt received") == 1 and "Two interrupts" not in job.output
    time.sleep(2)
    assert not approvals(lab)
    afterwards.open()
    assert job.wait() == "succeeded"
    lab.events.wait("evicted")


def test_only_a_drained_instance_approves_and_only_its_own_event(fleet):
    lab = fleet(instances=2, runners=1, fleet=LISTENING)
    busy, idle = lab.instances
    job, gate = hold_job(lab, 0)
    lab.notices.announce("Freeze", [idle], 600)
    own = lab.notices.announce("Reboot", [busy], 600)
    time.sleep(3)
    assert idle.all_listening and not approvals(lab)

    shared = lab.notices.announce("Redeploy", [busy, idle], 700)
    wait_until(lambda: not idle.listening, 15, "intake to close")
    time.sleep(3)
    assert not approvals(lab)
    lab.notices.cancel(shared)
    lab.wait_listening([idle])

    gate.open()
    assert job.wait() == "succeeded" and own.decided.wait(30)
    lab.events.wait("booted", "0", since=job.worker_exit_time)
    lab.wait_listening()
    assert [event.instance for event in approvals(lab)] == ["0"] and lab.events.jobs_killed() == []


def await_polls(lab, count=3):
    since = time.time()
    for instance in lab.instances:
        wait_until(
            lambda: len(lab.events.requests("GET", "scheduledevents", instance.id, since=since)) >= count,
            60,
            "the supervisor to read the events",
        )


def test_a_notice_days_ahead_closes_nothing_until_shortly_before(fleet):
    lab = fleet(instances=2, runners=1, fleet=LISTENING)
    lab.notices.approval_starts = False
    shared = lab.notices.announce("Redeploy", lab.instances, 7 * 86400)
    lab.notices.announce("Reboot", [lab.instance(0)], 2 * 86400)
    await_polls(lab)
    assert all(instance.all_listening for instance in lab.instances) and not approvals(lab)
    shared.due = time.time() + 1800
    wait_until(lambda: not any(instance.listening for instance in lab.instances), 30, "intake to close")


def test_an_event_that_is_still_listed_after_its_reboot_stops_nothing_and_hides_no_other(fleet):
    lab = fleet(runners=1, fleet=LISTENING)
    instance = lab.instance(0)
    notice = lab.notices.announce("Reboot", [instance], 600)
    lab.events.wait("booted", since=lab.events.wait("evicted").time)
    await_polls(lab)
    assert notice.started and lab.notices.document()["Events"]
    assert lab.submit(["launchpadctl run -- sleep 2"], checkout=False).wait() == "succeeded"
    lab.notices.approval_starts = False
    lab.notices.announce("Redeploy", [instance], 600)
    wait_until(lambda: not instance.listening, 30, "intake to close")


def test_a_run_holds_off_a_shutdown(fleet):
    lab = fleet(runners=1)
    instance, gate = lab.instance(0), lab.gate()
    instance.run("systemctl unmask systemd-logind && systemctl start systemd-logind")

    def inhibited():
        return "Launchpad" in instance.run("systemd-inhibit --list --mode=block").stdout

    assert not inhibited()
    instance.spawn(["launchpadctl", "run", "--", "sh", "-c", gate.step], "runner")
    wait_until(inhibited, 15, "the inhibitor")
    assert instance.run("systemctl reboot --check-inhibitors=yes", check=False).returncode == 1
    gate.open()
    wait_until(lambda: not inhibited(), 15, "its release")
    assert ctl(instance, "status").returncode == 0
