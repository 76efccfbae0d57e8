"""isolate_identity, with real firewall rules in the lab's network namespace."""

import fcntl
import hashlib
import json
import subprocess
import time

import pytest

from harness import wait_until
from harness.host import CACHE
from project import LAZY, QUICK, Project, await_claim, await_journal, await_kept, kinds, slow_apply
from support import assert_clean_rollout, ctl, findings, record, start_rollout

ISOLATED = {"isolate_identity": True, "check_interval": "2s"}


@pytest.fixture(autouse=True)
def alone_with_the_firewall():
    """All labs share one network namespace, and the rules have one name."""
    with open(CACHE / "firewall.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        subprocess.run(["nft", "delete table inet launchpad"], capture_output=True)


def token_request(instance):
    query = "api-version=2018-02-01&resource=https://storage.azure.com/"
    url = f"{instance.metadata_url}/metadata/identity/oauth2/token?{query}"
    return f"curl -sS --noproxy '*' -H Metadata:true '{url}'"


def job_gets_token(lab):
    job = lab.submit([token_request(lab.instance(0))], checkout=False)
    job.wait()
    return "access_token" in job.output


def test_a_job_gets_no_token_and_the_supervisor_does(fleet):
    lab = fleet(runners=1, fleet=ISOLATED)
    instance = lab.instance(0)
    assert not job_gets_token(lab) and "access_token" in instance.run(token_request(instance)).stdout
    assert "only root" in findings(ctl(instance, "doctor", "--json", user="runner"), "ok")["isolation"]
    lock = lab.states.lock("other.tfstate", "someone@laptop")
    assert lock in ctl(instance, "locks", user="runner").stdout
    refused = ctl(instance, "recover", "--state", "other.tfstate", user="runner", check=False)
    assert refused.returncode == 64 and "isolate_identity keeps this user" in refused.stderr
    own = lab.env(instance, "secret")
    assert ctl(
        instance, "recover", "--state", "other.tfstate", "--release", lock, "--yes", user="runner", env=own
    )

    # A new disk closes the way before its runners start.
    lab.switches.reimage_seconds = 2
    start_rollout(lab)
    lab.events.wait("machine_killed")
    subprocess.run(["nft", "delete table inet launchpad"], check=True)
    assert not job_gets_token(lab)
    assert_clean_rollout(lab)

    subprocess.run(["nft", "delete table inet launchpad"], check=True)
    wait_until(
        lambda: instance.run(token_request(instance), "runner", check=False).returncode,
        30,
        "the rules to return",
    )
    instance.run("sed -i /isolate_identity/d /etc/launchpad/launchpad.conf && systemctl restart launchpad")
    assert job_gets_token(lab)


def test_an_http_states_journal_goes_through_the_supervisor_and_nothing_else_does(fleet):
    lab = fleet(runners=1, fleet=ISOLATED, backend="http")
    instance, gate = lab.instance(0), lab.gate()
    project = Project(lab, slow_apply(gate), instance, env=LAZY)
    project.spawn(project.apply_command())
    gate.wait_reached()
    await_journal(lab)
    await_claim(lab, lab.backend.holder()["ID"])
    project.kill_all()
    await_kept(lab)
    report = project.recover("--yes")
    assert len(report["imported"]) == 2 and kinds(report) == {"terraform_data.c": "in-flight"}

    ask = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('/run/launchpad/control.sock'); "
        "s.sendall(sys.stdin.buffer.read()); print(s.makefile().readlines()[1])"
    )
    for state, key in (
        (report["state"], "../../fleet.json"),
        (report["state"], "a?comp=list"),
        ("http:https://other", "a"),
    ):
        request = {"format": 1, "op": "shelf", "action": "put", "state": state, "key": key, "body": "{}"}
        reply = instance.run(["python3", "-c", ask], "runner", input=json.dumps(request) + "\n")
        assert json.loads(reply.stdout)["exit_code"] == 3


def test_a_jobs_own_word_gets_no_state_pushed_and_doctor_sees_rules_that_are_gone(fleet):
    lab = fleet(runners=1, fleet={"isolate_identity": True})
    instance = lab.instance(0)
    project = Project(lab, QUICK)
    project.apply()
    stored = lab.backend.get()
    forged = json.dumps(json.loads(stored) | {"serial": 99, "resources": []})
    name = f"/var/lib/launchpad/rescued/{hashlib.sha256(forged.encode()).hexdigest()[:16]}"
    note = {
        "format": 1,
        "state": project.recover()["state"],
        "table": "",
        "at": "2026-01-01T00:00:00Z",
        "base": hashlib.sha256(stored).hexdigest(),
    }
    instance.run(f"cat >{name}.tfstate", "runner", input=forged)
    instance.run(f"cat >{name}.new && mv {name}.new {name}.json", "runner", input=json.dumps(note))
    wait_until(
        lambda: not instance.path(f"{name}.json").exists() and record(lab).get("history"),
        30,
        "root to weigh it",
    )
    assert lab.backend.get() == stored and "1 thing to recover" in str(record(lab)["alerts"])

    subprocess.run(["nft", "delete table inet launchpad"], check=True)
    assert "not loaded" in findings(ctl(instance, "doctor", "--json", check=False), "problem")["isolation"]


def test_an_idle_supervisor_notices_a_rescued_state_though_no_process_starts(fleet):
    instance = fleet(runners=1).instance(0)
    time.sleep(3)  # until the boot's last process is no news
    started = instance.journal("launchpad-recover").count("Starting")
    instance.path(f"/var/lib/launchpad/rescued/{'0' * 16}.json").write_text("{}")
    wait_until(lambda: instance.journal("launchpad-recover").count("Starting") > started, 10, "a recovery")
