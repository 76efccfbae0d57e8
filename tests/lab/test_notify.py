"""Being told: webhooks, the notify command, commit statuses, metrics and the health probe."""

import json
import re
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from harness import names, wait_until
from harness.host import REPOSITORY, tool
from project import SLOW_PLAN, Project, await_claim, await_unlocked, slow_apply
from support import (
    APPLY,
    assert_clean_rollout,
    await_event,
    await_summary,
    await_supervisors,
    ctl,
    findings,
    free_port,
    hold_job,
    long,
    options,
    record,
    start_rollout,
)

ALERTS = REPOSITORY / "deploy/prometheus/alerts.yml"
WEBHOOK = {"webhook_file": "/etc/launchpad/webhook"}
NAME = "<!channel> *a* [b](https://c.example) & $(touch /ran) `touch /ran` \U0001f600"


@pytest.fixture
def told(make_lab):
    def make(notify, files=None, kind="json", **more):
        # As Notepad saves it.
        address = f"https://{names.WEBHOOK_HOST}/{kind}/{names.WEBHOOK_SECRET}\r\n".encode("utf-8-sig")

        def prepare(disk):
            for name, content in {"webhook": address, **(files or {})}.items():
                (disk / "etc/launchpad" / name).write_bytes(content)

        overrides = {str(number): {"prepare": prepare} for number in range(3)}
        lab = make_lab(**options({"notify": notify}, runners=1, overrides=overrides, **more))
        await_supervisors(lab)
        return lab

    return make


def await_message(lab, event):
    return wait_until(lambda: [m for m in lab.receivers.messages if m["event"] == event], 30, event)[0]


def halt_with(lab, cause):
    lab.fleet.change_model(custom_data="v2")
    lab.faults.add("reject", "POST", "manualupgrade$", status=400, code=cause)
    ctl(lab.instance(0), "rollout")
    await_summary(lab.instance(0), "halted")


@pytest.mark.parametrize("kind", ["slack", "teams"])
def test_a_halt_is_told_and_names_stay_text(told, kind):
    command = 'printf %s "$LAUNCHPAD_EVENT $LAUNCHPAD_NEEDS_PERSON $LAUNCHPAD_TEXT" >>/told'
    lab = told(WEBHOOK | {"webhook_format": kind, "command": command}, kind=kind)
    halt_with(lab, NAME)
    message = wait_until(lambda: lab.receivers.messages, 30, "the message")[0]
    if kind == "slack":
        shown = message["blocks"][0]["text"]
        assert shown["type"] == "plain_text" and message["mrkdwn"] is False
        assert "&lt;!channel&gt; *a* [b](https://c.example) &amp; $(" in shown["text"] and "<" not in str(
            message
        )
    else:
        [block] = message["attachments"][0]["content"]["body"]
        assert block["inlines"][0]["type"] == "TextRun" and NAME in block["inlines"][0]["text"]
    heard = lab.instance(0).path("/told")
    wait_until(lambda: heard.exists() and NAME in heard.read_text(), 30, "the command")
    assert heard.read_text().startswith(
        "halted true Launchpad, launchpad, instance 0: The rollout has halted"
    )
    assert not lab.instance(0).path("/ran").exists()


@pytest.mark.parametrize("death", ["hold", long("reject")])
def test_a_dead_webhook_delays_nothing_and_is_told_once_it_is_back(told, death):
    lab = told(WEBHOOK | {"webhook_format": "json", "command": "echo $LAUNCHPAD_EVENT >>/told"}, instances=2)
    with lab.faults.outage("webhook", death) as outage:
        halt_with(lab, "Refused")
        outage.wait_hit()
        wait_until(lambda: any(i.path("/told").exists() for i in lab.instances), 30, "the other channel")
        ctl(lab.instance(0), "resume")
        assert_clean_rollout(lab)
        assert not lab.receivers.messages
    await_message(lab, "finished")
    assert lab.receivers.messages[0]["event"] == "halted"
    assert [message["event"] for message in lab.receivers.messages].count("finished") == 1
    assert names.WEBHOOK_SECRET not in str([i.journal() for i in lab.instances] + [record(lab)])


@pytest.mark.long
def test_a_recovered_lock_and_a_wait_for_a_dead_peer_are_told(told):
    lab = told(WEBHOOK | {"webhook_format": "json"}, instances=2, fleet={"health_timeout": "3s"})
    gate = lab.gate()
    project = Project(lab, slow_apply(gate), lab.instance(0))
    project.spawn(APPLY)
    gate.wait_reached()
    await_claim(lab, lab.backend.holder()["ID"])
    project.kill_all()
    assert "its lock is kept" in await_message(lab, "state-alert")["detail"]
    project.recover("--yes", "--dismiss", "terraform_data.c", "--reason", "looked")
    plan = Project(lab, SLOW_PLAN, lab.instance(0))
    plan.spawn("exec terraform plan")
    await_claim(lab, wait_until(lambda: (lab.backend.holder() or {}).get("ID"), 30, "a lock"))
    plan.kill_engine()
    await_unlocked(lab)
    assert not await_message(lab, "lock-released")["needs_person"]

    lab.instance(1).power_off()
    start_rollout(lab)
    assert "instance 1" in await_message(lab, "needs-person")["detail"]


@pytest.mark.parametrize("method", ["PUT", long("GET")])
def test_a_store_that_refuses_is_told(told, method):
    lab = told(WEBHOOK | {"webhook_format": "json"}, fleet={"poll_interval": "200ms"})
    lab.faults.add("reject", method, service="blob", status=403, count=None)
    lab.instance(0).run("systemctl stop 'actions.runner.*'")
    assert "403" in await_message(lab, "store-unreachable")["detail"]


@pytest.mark.long
def test_an_apply_whose_instance_is_gone_is_told_past_a_command_that_filters(told):
    command = '[ "$LAUNCHPAD_EVENT" = needs-person ] && echo "$LAUNCHPAD_TEXT" >/told'
    lab = told({"command": command}, instances=2, managed=True, fleet={"lock_alert": "10s"})
    gate = lab.gate()
    lab.submit(["terraform init", APPLY], 1, vars={"custom_data": "v2", "before_command": gate.step})
    gate.wait_reached(120)
    wait_until(lambda: "applying" in record(lab), 15, "the record")
    lab.instance(1).delete()
    heard = lab.instance(0).path("/told")
    wait_until(lambda: heard.exists() and "has held rollouts" in heard.read_text(), 60, "the command")


@pytest.mark.parametrize("credential", ["app", "token"])
@pytest.mark.long
def test_the_commit_that_caused_the_rollout_gets_its_outcome(told, tmp_path, credential):
    key = tmp_path / "app.pem"
    subprocess.run(
        ["openssl", "genrsa", "-traditional", "-out", key, "2048"], check=True, capture_output=True
    )
    notify = {"github_repository": names.REPOSITORY, "github_api_url": f"https://{names.GITHUB_API_HOST}"}
    app = {"github_app_id": names.APP_ID, "github_app_key_file": "/etc/launchpad/app"}
    notify |= app if credential == "app" else {"github_token_file": "/etc/launchpad/token"}
    lab = told(notify, {"app": key.read_bytes(), "token": f"{names.STATUS_TOKEN}\n".encode()}, managed=True)
    lab.receivers.app_key = key
    lab.faults.add("reject", "POST", "manualupgrade$", status=400, code=NAME * 3)
    job = lab.submit(["terraform init", APPLY, "echo commit $GITHUB_SHA"], vars={"custom_data": "v2"})
    assert job.wait() == "succeeded"
    wait_until(lambda: len(lab.receivers.statuses) == 2, 30, "the failure")
    ctl(lab.instance(0), "resume")
    await_event(lab, "finished")
    wait_until(lambda: len(lab.receivers.statuses) == 3, 30, "the success")
    assert [each["state"] for each in lab.receivers.statuses] == ["pending", "failure", "success"]
    assert all(
        f"commit {s['commit']}" in job.output and s["target_url"] == job.url for s in lab.receivers.statuses
    )

    lab.instance(0).path(f"/etc/launchpad/{credential}").write_text("")
    assert credential in findings(ctl(lab.instance(0), "doctor", "--json", check=False), "problem")["notify"]


def test_metrics_are_clean_and_a_draining_instance_is_healthy(fleet):
    port = free_port()
    settings = {"patience": "1s", "health_timeout": "20s"}
    lab = fleet(conf={"monitor": {"listen": f"127.0.0.1:{port}"}}, fleet=settings)

    def get(path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}{path}", timeout=10
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    with ExitStack() as idlers:
        for _ in range(100):
            idlers.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert (get("/health")[0], get("/other")[0], get("/" + "x" * 9000)[0]) == (200, 404, 431)
    metrics = get("/metrics")[1]
    subprocess.run([tool("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    assert "launchpad_runners_listening 2\n" in metrics
    assert all(f"\n{name} " in metrics for name in re.findall(r"launchpad_\w+", ALERTS.read_text()))

    lab.instance(0).run("systemctl stop 'actions.runner.*'")
    wait_until(lambda: get("/health")[0] == 503, 15, "the probe to fail")
    lab.instance(0).run("systemctl start --all 'actions.runner.*'")
    lab.wait_listening()
    gate = hold_job(lab, 0)[1]
    with lab.faults.add("hold", "POST", "manualupgrade$") as upgrade:
        start_rollout(lab)
        gate.open()
        upgrade.wait_hit()
        wait_until(lambda: "launchpad_runners_listening 0\n" in get("/metrics")[1], 15, "the drain to show")
        code, body = get("/health")
        assert (code, json.loads(body)) == (200, {"ApplicationHealthState": "Healthy", "reason": "draining"})
