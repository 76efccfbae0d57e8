"""The lab itself: it rejects what Azure would, its runner acts like the real one, and it shows the bug."""

import http.client
import json
import os
import signal
import ssl
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import names, wait_until

VERSION = "api-version=2024-11-01"
FORCE = {"forceUpdateOSDiskForEphemeral": True}


def arm(lab, method, path, body=None, token=None, query=VERSION):
    """Return status, document and headers. `path` follows the scale set's id, or is a whole URL."""
    tls = ssl.create_default_context(cafile=lab.ca_file)
    connection = http.client.HTTPSConnection(urlsplit(lab.proxy_url).netloc, context=tls)
    connection.set_tunnel(names.ARM_HOST, 443)
    token = lab.identity.issue(names.ARM_URL).token if token is None else token
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    target = path.removeprefix(names.ARM_URL) if "://" in path else f"{lab.fleet_id}{path}?{query}"
    connection.request(method, target, None if body is None else json.dumps(body), headers)
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read() or "{}"), reply.headers


def refusal(reply):
    return reply[0], reply[1]["error"]["code"]


def outcome(lab, reply):
    url = reply[2]["Azure-AsyncOperation"]
    wait_until(lambda: arm(lab, "GET", url)[1]["status"] != "InProgress")
    return arm(lab, "GET", url)[1]["status"]


def protection(scale_in, actions):
    policy = {"protectFromScaleIn": scale_in, "protectFromScaleSetActions": actions}
    return {"properties": {"protectionPolicy": policy}}


def diag(instance, runner=1):
    logs = sorted(instance.path(f"/opt/actions-runner/{runner}/_diag").glob("Runner_*-utc.log"))
    return logs[-1].read_text()


def test_arm_rejects_what_azure_would(make_lab):
    lab = make_lab(runners=1, switches={"protection_seconds": 30})
    expired = lab.identity.issue(names.ARM_URL, lifetime=-1).token
    storage = lab.identity.issue(names.STORAGE_AUDIENCE).token
    assert refusal(arm(lab, "GET", "", token="")) == (401, "AuthenticationFailed")
    assert refusal(arm(lab, "GET", "", token=expired)) == (401, "ExpiredAuthenticationToken")
    assert refusal(arm(lab, "GET", "", token=storage)) == (401, "InvalidAuthenticationTokenAudience")
    assert refusal(arm(lab, "GET", "", query="")) == (400, "MissingApiVersionParameter")
    assert refusal(arm(lab, "POST", "/manualupgrade", {"instanceIds": ["7"]})) == (400, "InvalidParameter")
    assert arm(lab, "PUT", "/virtualMachines/0", protection(False, True))[0] == 400

    status, vm, headers = arm(lab, "PUT", "/virtualMachines/0", protection(True, True))
    assert (status, vm["properties"]["provisioningState"]) == (200, "Updating")
    assert len(headers["Azure-AsyncOperation"]) > 3000
    assert arm(lab, "GET", headers["Azure-AsyncOperation"][:2048])[0] == 400
    assert refusal(arm(lab, "POST", "/virtualMachines/0/reimage", FORCE)) == (409, "Conflict")

    lab.throttle.enabled = True
    replies = [arm(lab, "GET", "") for _ in range(40)]
    assert replies[35][0] == 200 and replies[-1][0] == 429 and int(replies[-1][2]["Retry-After"]) > 0


def test_metadata_needs_its_header_and_no_proxy(make_lab):
    lab = make_lab(runners=1)
    instance = lab.instance()
    curl = f"curl -fsS '{instance.metadata_url}/metadata/instance/compute?api-version=2021-12-13'"
    compute = json.loads(instance.run(f"{curl} -H Metadata:true", user="other").stdout)
    assert compute["resourceId"] == f"{lab.fleet_id}/virtualMachines/0"
    assert "400" in instance.run(curl, check=False).stderr
    assert "400" in instance.run(f"{curl} -H Metadata:true -x {lab.proxy_url}", check=False).stderr


def test_only_an_upgrade_and_then_a_reimage_applies_custom_data(make_lab):
    lab = make_lab(runners=1)
    instance = lab.instance()
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    first_boot = instance.run(f"touch /root/mark; {boot_id}").stdout
    instance.reboot()
    assert instance.run(f"test -e /root/mark && {boot_id}").stdout != first_boot
    assert outcome(lab, arm(lab, "POST", "/virtualMachines/0/reimage", {})) == "Succeeded"
    assert lab.events.reimages() == {}

    lab.fleet.change_model(custom_data="v2")
    assert not lab.fleet.is_latest("0")
    assert outcome(lab, arm(lab, "POST", "/manualupgrade", {"instanceIds": ["0"]})) == "Succeeded"
    assert lab.fleet.is_latest("0") and instance.custom_data == "v1"
    assert outcome(lab, arm(lab, "POST", "/virtualMachines/0/reimage", FORCE)) == "Succeeded"
    lab.wait_listening()
    assert instance.custom_data == "v2" and not instance.path("/root/mark").exists()
    assert (lab.events.reimages(), lab.events.max_down()) == ({"0": 1}, 1)
    assert "Listening for Jobs" in instance.earlier_journals[0]

    arm(lab, "PUT", "/virtualMachines/0", arm(lab, "GET", "/virtualMachines/0")[1])
    assert not lab.fleet.is_latest("0")


def test_paging_scale_in_and_automatic_mode(make_lab):
    lab = make_lab(instances=3, runners=1, switches={"page_size": 2, "empty_first_page": True})
    pages = [arm(lab, "GET", "/virtualMachines")[1]]
    while "nextLink" in pages[-1]:
        pages.append(arm(lab, "GET", pages[-1]["nextLink"])[1])
    assert [[vm["instanceId"] for vm in page["value"]] for page in pages] == [[], ["0", "1"], ["2"]]

    outcome(lab, arm(lab, "PUT", "/virtualMachines/2", protection(True, True)))
    lab.fleet.set_capacity(2)
    assert [instance.hostname for instance in lab.instances] == ["launchpad000000", "launchpad000002"]
    lab.fleet.change_model(custom_data="v2", mode="Automatic")
    wait_until(lambda: lab.instance(0).custom_data == "v2")
    assert lab.instance(2).custom_data == "v1"


def test_faults(make_lab):
    lab = make_lab(runners=1)
    lab.faults.add("drop_reply", "PUT", "/virtualMachines/0$")
    with pytest.raises(OSError):
        arm(lab, "PUT", "/virtualMachines/0", protection(True, True))
    assert lab.instance().vm.protected_from_actions
    with lab.faults.outage("arm"):
        assert arm(lab, "GET", "")[0] == 503
    wait_until(lambda: not lab.instance().vm.busy)
    lab.faults.add("fail_operation", "POST", "/reimage")
    assert outcome(lab, arm(lab, "POST", "/virtualMachines/0/reimage", FORCE)) == "Failed"
    assert not lab.events.find("machine_killed")


def test_users_and_signals_inside_an_instance(make_lab):
    instance = make_lab(runners=1).instance()
    assert instance.run("id -Gn; hostname", user="operator").stdout.split() == [
        "operator",
        "launchpad-admin",
        "launchpad000000",
    ]
    assert instance.run("systemctl is-system-running --wait").stdout == "running\n"
    process = instance.spawn("trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done", user="other")
    process.stdout.readline()
    process.terminate()
    assert process.wait(10) == 7


def test_a_job_has_the_real_process_tree_and_clean_up(make_lab):
    lab = make_lab(runners=1)
    instance, gate = lab.instance(), lab.gate()
    job = lab.submit(["setsid tail -f /dev/null >/dev/null 2>&1 &", gate.step, "exit 3", "echo skipped"])
    gate.wait_reached()
    (worker,), (listener,) = instance.pids("Runner.Worker"), instance.pids("Runner.Listener")
    assert os.readlink(f"/proc/{worker}/exe") == "/opt/actions-runner/1/bin/Runner.Worker"
    assert f"PPid:\t{listener}\n" in Path(f"/proc/{worker}/status").read_text()
    wait_until(lambda: instance.pids("tail"))
    gate.open()
    assert (job.wait(), job.step_codes) == ("failed", [0, 0, 3])
    wait_until(lambda: not instance.pids("tail"))
    wait_until(lambda: f"Job {job.name} completed with result: Failed" in diag(instance))


def test_cancelling_and_stopping_end_a_job(make_lab):
    lab = make_lab(runners=1)
    cancelled = lab.submit(["echo ready; exec sleep 60"])
    cancelled.wait_output("ready")
    cancelled.cancel()
    assert (cancelled.wait(), cancelled.step_codes) == ("cancelled", [-signal.SIGINT])
    assert not lab.events.jobs_killed()

    aborted = lab.submit(["echo ready; sleep 60"])
    aborted.wait_output("ready")
    lab.instance().run(["systemctl", "stop", lab.instance().runner_unit(1)])
    assert aborted.wait() == "failed" and len(lab.events.jobs_killed()) == 1


def test_a_frozen_listener_finishes_its_job_and_takes_no_other(make_lab):
    lab = make_lab(runners=1)
    lab.github.requeue_seconds = 0.5
    instance, gate = lab.instance(), lab.gate()
    first = lab.submit([gate.step])
    gate.wait_reached()
    instance.kill("Runner.Listener", signal.SIGSTOP)
    second = lab.submit(["true"])
    gate.open()
    assert first.wait() == "succeeded" and first.worker_exit_time <= time.time()
    assert "State:\tZ" in Path(f"/proc/{first.worker_pid}/status").read_text()
    wait_until(lambda: second.requeues)
    lab.github.requeue_seconds = 10
    instance.kill("Runner.Listener", signal.SIGCONT)
    assert second.wait() == "succeeded" and "Skipping message Job." in diag(instance)


@pytest.mark.parametrize("hold, result", [("acknowledged", "succeeded"), ("acquired", "lost")])
def test_stopping_a_runner_loses_a_job_only_once_it_is_acquired(make_lab, hold, result):
    lab = make_lab(runners=1)
    job = lab.submit(["true"], hold=hold)
    job.wait_held()
    assert "Acknowledging runner request" in diag(lab.instance())
    assert not lab.instance().pids("Runner.Worker")
    lab.instance().run(["systemctl", "restart", lab.instance().runner_unit(1)])
    job.release()
    assert job.wait() == result


def test_a_missing_hook_fails_the_job(make_lab):
    def add_hook(disk):
        (disk / "opt/actions-runner/1/.env").write_text("ACTIONS_RUNNER_HOOK_JOB_STARTED=/missing.sh\n")

    job = make_lab(runners=1, overrides={"0": {"prepare": add_hook}}).submit(["true"])
    assert (job.wait(), job.step_codes) == ("failed", [])


@pytest.mark.parametrize("engine", ["terraform", "tofu"])
@pytest.mark.long
def test_an_engine_works_with_every_credential(make_lab, engine):
    lab = make_lab(runners=1, managed=True, engine=engine)
    for auth in ("msi", "oidc"):
        steps = [f"{engine} init", f"{engine} apply -auto-approve"]
        job = lab.submit(steps, vars={"custom_data": auth}, auth=auth)
        assert job.wait() == "succeeded"
    assert lab.plan_is_empty({"custom_data": "oidc"})
    assert not lab.fleet.is_latest("0") and not lab.events.find("upgrade_started")
    assert not lab.events.requests(service="unknown")


def test_terraform_respects_a_lock_taken_by_a_test(make_lab):
    lab = make_lab(instances=0)
    lab.terraform("apply -auto-approve", config="plain")
    lock = lab.states.lock("plain.tfstate", who="someone@laptop")
    assert "someone@laptop" in lab.terraform("plan", check=False, config="plain").stderr
    lab.states.unlock("plain.tfstate", lock)
    assert lab.states.list() == ["plain.tfstate"] and not lab.locked("plain.tfstate")


@pytest.mark.long
def test_the_bug_an_apply_reimages_its_own_runner(make_lab):
    lab = make_lab(managed=True)
    change = {"custom_data": "v2"}
    job = lab.submit(["terraform init", "terraform apply -auto-approve"], features="defaults", vars=change)
    assert job.wait() == "lost"
    assert "terraform_data.before: Creation complete" in job.output
    assert lab.events.reimages() == {"0": 1}
    assert lab.locked() and lab.states.lock_info("launchpad.tfstate")["Who"] == "runner@launchpad000000"
    assert lab.resources()["terraform_data.before"]["input"]["value"] == "v1"
