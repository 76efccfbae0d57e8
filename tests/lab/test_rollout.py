"""The turn protocol against a cloud that misbehaves, and the operator's controls."""

import json

import pytest

from harness import wait_until
from support import (
    RECORD,
    REIMAGE,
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


def takes_jobs(lab, instance=0):
    return lab.submit(["true"], instance=instance, checkout=False).wait(60) == "succeeded"


def assert_stays_open(lab):
    lab.wait_listening()
    listeners = lab.instance(0).pids("Runner.Listener")
    stays_untouched(lab)
    assert lab.instance(0).pids("Runner.Listener") == listeners
    assert takes_jobs(lab) and destructive_requests(lab) == 0


@pytest.mark.parametrize("effect", ["none", "reboot", "wipe"])
@pytest.mark.parametrize("protection_is_strict", [True, long(False)])
def test_whatever_azure_does_where_it_is_unverified(fleet, effect, protection_is_strict):
    switches = {
        "upgrade_effect": effect,
        "protection_blocks_upgrade": protection_is_strict,
        "protection_survives_reimage": protection_is_strict,
        "skip_unforced_reimage": "always",
    }
    lab = fleet(instances=2, switches=switches, fleet={"protection_linger": "1h"})
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    gate.open()
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)
    assert len(lab.events.requests("POST", UPGRADE)) == 2 and not lab.instance(0).vm.protected_from_scale_in


@pytest.mark.long
def test_a_job_that_starts_on_a_disk_wiped_by_the_upgrade_is_drained_too(fleet):
    lab = fleet(switches={"upgrade_effect": "wipe"})
    gate = lab.gate()
    with lab.faults.add("hold_reply", "POST", UPGRADE) as upgrade:
        start_rollout(lab)
        upgrade.wait_hit()
        with lab.faults.outage("blob"):
            lab.events.wait("machine_killed")
            job = lab.submit([gate.step], checkout=False)
            gate.wait_reached()
    await_event(lab, "upgraded", "0")
    stays_untouched(lab)
    gate.open()
    assert job.wait() == "succeeded"
    assert_clean_rollout(lab)


@pytest.mark.parametrize("path", [UPGRADE, REIMAGE])
def test_a_lost_reply_is_not_answered_with_a_second_request(fleet, path):
    lab = fleet(switches={"kill_delay": 2}, fleet={"quiet_period": "1h"})
    lab.faults.add("drop_reply", "POST", path)
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert len(lab.events.requests("POST", path)) == 1


@pytest.mark.parametrize("fault", [{"action": "drop"}, {"action": "reject", "status": 502}])
def test_an_unknown_outcome_waits_out_the_quiet_period_with_intake_closed(fleet, fault):
    lab = fleet()
    lost = lab.faults.add(method="POST", path=REIMAGE, **fault)
    start_rollout(lab)
    lost.wait_hit()
    job = lab.submit(["true"], checkout=False)
    assert_clean_rollout(lab)
    first, second = lab.events.requests("POST", REIMAGE)
    assert second.time - first.time >= 4
    assert job.wait() == "succeeded" and lab.events.find("job_started")[0].time > second.time


@pytest.mark.parametrize("refusal", [{"status": 429, "retry_after": 2}, {"status": 409, "code": "Conflict"}])
def test_a_request_that_is_put_off_costs_no_attempt(fleet, refusal):
    lab = fleet(fleet={"max_attempts": "1"})
    lab.faults.add("reject", "POST", REIMAGE, count=2, **refusal)
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert history(lab).count(("0", "yielded")) == 2


def test_the_turn_is_not_given_up_while_the_presence_shows_runners_that_have_not_come_back(fleet):
    lab = fleet(runners=1)
    instance = lab.instance(0)
    wait_until(lambda: presence(lab, instance)["listening"], 30, "the runner to be reported")
    with lab.faults.add("reject", "PUT", "instances/0.json", count=None):
        lab.faults.add("reject", "POST", UPGRADE, status=429, retry_after=1)
        with lab.faults.add("hold", "PUT", "fleet.json", when=lambda put: b"upgrading" in put.body) as intent:
            lab.fleet.change_model(custom_data="v2")
            ctl(instance, "rollout", check=False)
            intent.wait_hit()
            lab.github.outage = True
        waits = "for the supervisor to report that none does"
        wait_until(lambda: waits in instance.journal("launchpad-rollout"), 60, "the coordinator to wait")
        assert ("0", "yielded") not in history(lab)
    await_event(lab, "yielded", "0")


def test_a_missing_role_halts_with_intake_open_until_resumed(fleet):
    lab = fleet(instances=2)
    with lab.faults.add("reject", "POST", UPGRADE, count=None, status=403, code="AuthorizationFailed"):
        start_rollout(lab)
        assert "403 AuthorizationFailed" in await_summary(lab.instance(0), "halted")["summary"]
        stays_untouched(lab)
        assert takes_jobs(lab, 0) and takes_jobs(lab, 1) and destructive_requests(lab) == 1
    ctl(lab.instance(0), "resume", user="operator")
    assert_clean_rollout(lab)


def test_an_upgrade_that_keeps_failing_is_never_followed_by_a_reimage(fleet):
    lab = fleet()
    with lab.faults.add("fail_operation", "POST", UPGRADE, count=None, code="VMExtensionProvisioningError"):
        start_rollout(lab)
        summary = await_summary(lab.instance(0), "halted")["summary"]
        assert "VMExtensionProvisioningError" in summary and "3 attempts" in summary
        assert takes_jobs(lab) and destructive_requests(lab) == 3 and lab.events.reimages() == {}
    start_rollout(lab, "corrected")
    assert_clean_rollout(lab, custom_data="corrected")
    assert status(lab.instance(0))["state"] == "idle"


@pytest.mark.parametrize("service", [long("arm"), "blob"])
def test_an_outage_reopens_intake_and_reimages_nothing(fleet, service):
    lab = fleet(fleet={"patience": "0"})
    job, gate = hold_job(lab, 0, runner=1)
    start_rollout(lab)
    wait_until(lambda: lab.instance(0).listening == {1}, 30, "the idle runner to stop")
    with lab.faults.outage(service):
        assert takes_jobs(lab) and job.result is None
        gate.open()
        assert job.wait() == "succeeded"
        assert_stays_open(lab)
    assert_clean_rollout(lab)


def test_locks_that_cannot_be_read_are_not_taken_for_free(fleet):
    lab = fleet()
    with lab.faults.add("reject", "GET", "comp=list", skip=2, count=None, status=403) as refusal:
        start_rollout(lab)
        refusal.wait_hit()
        assert_stays_open(lab)
        await_summary(lab.instance(0), "cannot read the locks")
    assert_clean_rollout(lab)


def test_a_store_that_refuses_writes_does_not_keep_intake_closed(fleet):
    lab = fleet()
    with lab.faults.add("reject", "PUT", "fleet.json", skip=2, count=None) as refusal:
        start_rollout(lab)
        refusal.wait_hit()
        assert_stays_open(lab)
    assert_clean_rollout(lab)


@pytest.mark.parametrize(
    "key, who, blocks",
    [
        ("launchpad.tfstate", "someone@laptop", True),
        ("other.tfstate", "runner@launchpad000000", True),
        ("other.tfstate", None, True),
        ("other.tfstate", "someone@laptop", False),
    ],
)
def test_which_locks_are_waited_for(fleet, key, who, blocks):
    lab = fleet(conf={"state main": {"fleet_key": "launchpad.tfstate"}})
    lock = lab.states.lock(key, who)
    start_rollout(lab)
    if blocks:
        assert key in await_summary(lab.instance(0), "waiting for the lock")["summary"]
        stays_untouched(lab)
        assert takes_jobs(lab) and destructive_requests(lab) == 0
        lab.states.unlock(key, lock)
    assert_clean_rollout(lab)
    assert lab.locked(key) == (not blocks)


def test_a_lock_taken_during_the_drain_is_waited_for(fleet):
    lab = fleet(fleet={"patience": "0"})
    _, gate = hold_job(lab, 0)
    start_rollout(lab)
    await_event(lab, "draining", "0")
    lock = lab.states.lock("launchpad.tfstate", "someone@laptop")
    gate.open()
    await_event(lab, "yielded", "0")
    assert takes_jobs(lab) and destructive_requests(lab) == 0
    lab.states.unlock("launchpad.tfstate", lock)
    assert_clean_rollout(lab)


def test_a_peer_that_goes_down_during_the_drain_stops_the_reimage(fleet):
    lab = fleet(instances=2, fleet={"patience": "0"})
    gates = [hold_job(lab, number)[1] for number in (0, 1)]
    start_rollout(lab)
    holder = wait_until(lambda: record(lab).get("turn"), 30, "a turn")["instance"]
    peer = lab.instance(1 - int(holder))
    gates[int(peer.id)].open()
    wait_until(lambda: not peer.pids("Runner.Worker"), 30, "the peer's job to end")
    peer.power_off()
    gates[int(holder)].open()
    await_summary(lab.instance(holder), f"instance {peer.id} is not running")
    assert takes_jobs(lab, holder) and destructive_requests(lab) == 0
    peer.power_on()
    assert_clean_rollout(lab)


def test_status_does_not_repeat_the_last_words_of_an_instance_that_is_down(fleet):
    lab = fleet(instances=2, fleet={"patience": "1h"})
    gates = [hold_job(lab, number)[1] for number in (0, 1)]
    start_rollout(lab)
    await_summary(lab.instance(1), "instance 0 is next: waiting for 1 job to end")
    lab.instance(0).power_off()
    gates[1].open()
    await_summary(lab.instance(1), "instance 0 is not running", timeout=30)


@pytest.mark.long
def test_a_peer_halts_for_an_instance_that_never_returns_and_can_force_it(fleet):
    lab = fleet(instances=2, fleet={"operation_timeout": "6s"})
    _, gate = hold_job(lab, 1)
    lab.overrides["0"] = {"launchpad": False, "runner_fault": "unregistered"}
    start_rollout(lab, via=lab.instance(1))
    await_summary(lab.instance(1), "halted: instance 0 has been reimaging for over 10s")
    gate.open()
    stays_untouched(lab)
    del lab.overrides["0"]
    assert "instance 0 is reimaged" in ctl(lab.instance(1), "rollout", "--instance", "0", "--force").stdout
    await_rollout(lab)
    assert lab.events.reimages() == {"0": 2, "1": 1} and lab.events.max_down() == 1


def test_an_instance_without_a_supervisor_is_reimaged_only_by_force(fleet):
    lab = fleet(instances=2, overrides={"1": {"launchpad": False}})
    start_rollout(lab)
    await_event(lab, "finished")
    waited = ctl(lab.instance(0), "rollout", "--wait", check=False)
    assert waited.returncode == 3 and "--instance 1 --force" in waited.stderr
    assert lab.events.reimages() == {"0": 1}
    del lab.overrides["1"]
    ctl(lab.instance(0), "rollout", "--instance", "1", "--force", user="operator")
    assert_clean_rollout(lab)


def test_force_never_ends_a_job(fleet):
    lab = fleet(instances=2)
    job, gate = hold_job(lab, 1)
    refused = ctl(lab.instance(0), "rollout", "--instance", "1", "--force", check=False)
    assert refused.returncode == 3 and "has a job" in refused.stdout
    ctl(lab.instance(1), "rollout", "--instance", "1", "--force")
    stays_untouched(lab)
    gate.open()
    assert job.wait() == "succeeded"
    await_event(lab, "healthy", "1")
    assert_clean_rollout(lab, ["1"], "v1")


def test_the_health_command_gates_the_next_instance(fleet):
    lab = fleet(instances=2, fleet={"health_command": "test -e /run/well", "health_timeout": "6s"})
    start_rollout(lab)
    halt = wait_until(lambda: record(lab).get("halt"), 60, "a halt")
    assert "health_command failed with exit code 1" in halt["reason"] and len(lab.events.reimages()) == 1
    lab.instance(halt["instance"]).run("touch /run/well")
    wait_until(lambda: len(lab.events.reimages()) == 2, 60, "the rollout to go on")


def test_pause_reopens_a_draining_instance(fleet):
    lab = fleet(fleet={"patience": "0"})
    instance = lab.instance(0)
    _, gate = hold_job(lab, 0)
    start_rollout(lab)
    await_event(lab, "draining", "0")
    ctl(instance, "pause", "--reason", "release day\n::error::x ##[group]", user="other")
    await_event(lab, "yielded", "0")
    gate.open()
    stays_untouched(lab)
    assert takes_jobs(lab) and destructive_requests(lab) == 0
    for command in ("status", "history"):
        text = ctl(instance, command).stdout
        assert "release day" in text and "\n::" not in text and "##[" not in text
    assert ctl(instance, "rollout", "--wait", check=False).returncode == 3
    ctl(instance, "resume")
    assert_clean_rollout(lab)


def test_a_dry_run_changes_nothing_and_a_wait_can_time_out(fleet):
    lab = fleet()
    instance = lab.instance(0)
    assert ctl(instance, "rollout", "--wait").returncode == 0
    hold_job(lab, 0)
    lab.fleet.change_model(custom_data="v2")
    assert "Would reimage 1 of 1 instances" in ctl(instance, "rollout", "--dry-run").stdout
    assert record(lab) == {}
    assert ctl(instance, "rollout", "--wait", "--timeout", "1s", check=False).returncode == 4


@pytest.mark.parametrize("instances, auto, rolls", [(1, None, False), (1, "true", True), (2, None, True)])
def test_drift(fleet, instances, auto, rolls):
    lab = fleet(instances=instances, fleet={"auto": auto, "check_interval": "1s"})
    lab.fleet.change_model(custom_data="v2")
    if rolls:
        assert_clean_rollout(lab)
    else:
        assert await_summary(lab.instance(0), "outdated")["remedy"] == "run: launchpadctl rollout"
        stays_untouched(lab)
        assert destructive_requests(lab) == 0


def test_reimages_are_capped_for_the_day(fleet):
    lab = fleet(fleet={"max_reimages_per_day": "1"})
    start_rollout(lab)
    await_rollout(lab)
    start_rollout(lab, "v3")
    assert await_summary(lab.instance(0), "max_reimages_per_day")["needs_person"]
    assert lab.events.reimages() == {"0": 1}
    ctl(lab.instance(0), "resume")
    await_rollout(lab, "v3")


def test_a_runner_outside_systemd_blocks_the_reimage(fleet):
    lab = fleet()
    stray = lab.instance(0).spawn("cp /bin/sleep Runner.Listener && exec ./Runner.Listener 600", "runner")
    wait_until(lambda: len(lab.instance(0).pids("Runner.Listener")) == 3, 30, "the stray")
    start_rollout(lab)
    await_summary(lab.instance(0), "is not under systemd")
    assert takes_jobs(lab) and destructive_requests(lab) == 0
    stray.kill()
    assert_clean_rollout(lab)


def test_unknown_fields_of_the_record_survive_a_rollout(fleet):
    lab = fleet()
    lab.store.put(RECORD, json.dumps({"format": 1, "later": {"x": [1]}}))
    start_rollout(lab)
    assert_clean_rollout(lab)
    assert record(lab)["later"] == {"x": [1]}


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"format": 2}', "Upgrade Launchpad"),
        ('{"format": 1, "turn": {"phase": "dancing"}}', "damaged"),
        ('{"format": 1, "requ', "not valid JSON"),
    ],
)
def test_a_record_that_cannot_be_read_is_left_alone(fleet, text, message):
    lab = fleet(fleet={"auto": "true", "check_interval": "1s"})
    lab.store.put(RECORD, text)
    lab.fleet.change_model(custom_data="v2")
    refused = ctl(lab.instance(0), "rollout", check=False)
    assert refused.returncode == 3 and message in refused.stderr
    stays_untouched(lab, seconds=2)
    assert lab.store.get(RECORD) == text.encode() and takes_jobs(lab)


def test_progress_is_redrawn_on_a_terminal(fleet):
    lab = fleet(instances=2)
    hold_job(lab, 0)
    start_rollout(lab)
    command = "script -qec 'timeout --foreground 4 launchpadctl status --watch' /dev/null"
    screen = lab.instance(0).run(command, env={"TERM": "xterm"}, check=False).stdout
    assert screen.count("INSTANCE") >= 2 and "F\033[J" in screen


def test_force_spares_a_run_on_an_instance_whose_runners_have_stopped(fleet):
    lab = fleet(instances=2, fleet={"patience": "0"})
    busy = lab.instance(1)
    ctl(busy, "run", "--detach", "--", "sleep", "600", user="runner")
    wait_until(lambda: busy.vm.protected_from_scale_in, 30, "protection")
    ctl(busy, "rollout", "--instance", "1", "--force")
    wait_until(lambda: presence(lab, busy)["listening"] == 0, 30, "the runners to stop")
    assert ctl(lab.instance(0), "rollout", "--instance", "1", "--force", check=False).returncode == 3
    assert destructive_requests(lab) == 0


@pytest.mark.long
def test_a_forced_instance_drains_itself_even_with_its_peer_down(fleet):
    lab = fleet(instances=2, switches={"upgrade_seconds": 3, "upgrade_effect": "reboot"})
    lab.instance(0).run("systemctl stop 'actions.runner.*'")
    lab.fleet.change_model(custom_data="v2")
    assert "drains first" in ctl(lab.instance(0), "rollout", "--instance", "1", "--force").stdout
    lab.events.wait("upgrade_started")
    job = lab.submit(["sleep 4"], instance=1, checkout=False)
    await_event(lab, "healthy", "1")
    assert job.wait() == "succeeded" and lab.events.reimages()["1"] == 1


@pytest.mark.parametrize("stuck", [0, long(1)])
def test_an_instance_that_stays_updating_does_not_keep_intake_closed(fleet, stuck):
    lab = fleet(instances=stuck + 1, fleet={"patience": "1s"})
    lab.fleet.change_model(custom_data="v2")
    lab.instance(stuck).vm.state = "Updating"
    ctl(lab.instance(0), "rollout")
    await_event(lab, "yielded", "0")
    stays_untouched(lab, seconds=5)
    assert history(lab).count(("0", "draining")) == 1 and takes_jobs(lab)
    lab.instance(stuck).vm.state = "Succeeded"
    assert_clean_rollout(lab)


def test_the_presence_of_a_lost_disk_vouches_for_nothing(fleet):
    lab = fleet(instances=2)
    lab.overrides["1"] = {"launchpad": False, "runner_fault": "unregistered"}
    lab.instance(1).wipe()
    start_rollout(lab)
    await_summary(lab.instance(0), "instance 1 has a supervisor that does not answer")
    assert destructive_requests(lab) == 0


def test_a_rollout_needs_no_log_that_was_cleaned_away(fleet):
    lab = fleet(instances=2)
    for instance in lab.instances:
        instance.run("rm /opt/actions-runner/*/_diag/Runner_*")
    start_rollout(lab)
    assert_clean_rollout(lab)


@pytest.mark.long
def test_removing_the_failed_instance_does_not_lift_the_halt(fleet):
    lab = fleet(instances=2, fleet={"health_timeout": "4s"}, switches={"capacity_moves_time_created": True})
    job, gate = hold_job(lab, 1)
    lab.image.runner_fault = "unregistered"
    start_rollout(lab, "expired")
    await_event(lab, "halted", "0")
    lab.fleet.set_capacity(1)
    await_event(lab, "turn-freed", "0")
    gate.open()
    job.wait()
    stays_untouched(lab, "1", 5)
    assert status(lab.instance(1))["state"] == "halted"


def test_a_disk_that_the_upgrade_wiped_is_not_reimaged_in_mid_install(fleet):
    lab = fleet(runners=1, switches={"upgrade_effect": "wipe"})
    lab.image.runner_fault = "unregistered"
    start_rollout(lab)
    await_event(lab, "upgraded", "0")
    await_summary(lab.instance(0), "still being installed")
    assert lab.events.requests("POST", REIMAGE) == []
    lab.image.runner_fault = None
    lab.instance(0).install_runner(1)
    assert_clean_rollout(lab)


def test_a_request_that_was_put_off_starts_no_quiet_period_when_the_record_cannot_say_so(fleet):
    lab = fleet(fleet={"quiet_period": "10m"})
    throttled = lab.faults.add("reject", "POST", UPGRADE, status=429, retry_after=1)
    with lab.faults.add("hold", "PUT", "fleet.json", skip=2) as intent:
        start_rollout(lab)
        intent.wait_hit()
        refused = lab.faults.add("reject", "PUT", "fleet.json")
    refused.wait_hit()
    assert throttled.hits == 1
    assert_clean_rollout(lab)
