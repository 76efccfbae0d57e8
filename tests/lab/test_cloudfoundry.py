"""A GitLab runner manager under launchpadd, on the simulated Cloud Foundry."""

import json
import os
import re
import signal
import time

import pytest

from harness import egress, names, wait_until
from harness.platforms.foundation import API_HOST, UAA_HOST, Foundation
from harness.platforms.base import has_creates
from project import addresses, gated
from support import long

pytestmark = pytest.mark.cloudfoundry
APPLY = "terraform init >/dev/null; launchpadctl apply -- -auto-approve"
RANDOM = 'resource "random_id" "r" {\n count = 3\n byte_length = 4\n}\n'


@pytest.fixture
def cloud():
    made = Foundation()
    yield made
    made.close()


@pytest.fixture
def ctl(cloud):
    """An operator's laptop."""
    laptop = cloud.box(
        "laptop", {"CF_API_URL": API_HOST, "CF_USERNAME": cloud.user, "CF_PASSWORD": cloud.password}
    )
    laptop.start("exec sleep infinity")
    return lambda app, words, code=0, **env: laptop.run(f"launchpadctl {words} --app {app.guid}", env, code)


def hold(cloud, app, *steps):
    gate = cloud.gate()
    job = cloud.queue.submit(app.name, *steps, gate.step)
    wait_until(lambda: gate.reached or job.result, 60, "the job to begin")
    assert gate.reached, job.output
    return job, gate


def await_status(ctl, app, text, timeout=60):
    wait_until(lambda: text in ctl(app, "status", None), timeout, f"the status to say '{text}'")


def assert_serves(cloud, app, droplet):
    job = cloud.queue.submit(app.name, "true")
    assert job.wait() == "succeeded"
    assert {each.droplet.guid for each in app.instances} == {droplet.guid} == {app.current.guid}
    assert job.box in [each.box for each in app.instances]


@pytest.mark.parametrize("instances", [long(1), 2])
def test_the_job_ends_before_any_instance_stops(cloud, ctl, instances):
    app = cloud.push(instances=instances)
    assert "has its newest droplet" in ctl(app, "rollout")
    new = app.stage()
    assert "Would deploy" in ctl(app, "rollout --dry-run") and "idle" in ctl(app, "status")
    job, gate = hold(cloud, app, "launchpadctl rollout --wait")
    await_status(ctl, app, "waiting for 1 job to end")
    wait_until(
        lambda: all("intake is closing" in each.box.log for each in app.instances),
        30,
        "every intake to close",
    )
    time.sleep(3)
    late = cloud.queue.submit(app.name, "true")
    time.sleep(1)
    assert job.url in ctl(app, "status") and not cloud.posts and not late.box

    gate.open()
    assert job.wait() == late.wait() == "succeeded" and "this one too" in job.output
    await_status(ctl, app, "idle: ")
    assert len(app.stopped) == instances and all(job.ended < each.dropped_at for each in app.stopped)
    assert cloud.posts == ["/v3/deployments"]
    wait_until(lambda: not any(each.box.alive for each in app.stopped), 30, "the old instances to stop")
    assert all(each.box.log.count("intake is open") == 1 for each in app.stopped)
    assert_serves(cloud, app, new)
    assert [each["event"] for each in json.loads(ctl(app, "history --json"))["history"]] == [
        "requested",
        "deploying",
        "finished",
    ]


@pytest.mark.long
def test_without_launchpad_a_deployment_ends_the_job(cloud):
    app = cloud.push()
    job = hold(cloud, app)[0]
    with cloud.lock:
        app.deploy(app.stage(), {})
    assert job.wait() != "succeeded"


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("crashes", "crashed"),
        long("bad-token", "not healthy within 8s"),
        long("unhealthy", "not healthy within 8s"),
        long("too-large", "not healthy within 8s"),
    ],
)
def test_a_bad_droplet_is_cancelled_and_the_old_one_serves_again(cloud, ctl, fault, cause):
    app = cloud.push(**{} if fault == "crashes" else {"LAUNCHPAD_HEALTH_TIMEOUT": "8s"})
    old, first = app.current, app.instances[0]
    app.stage(fault)
    said = ctl(app, "rollout --wait", 3)
    assert cause in said and "the old one serves again" in said
    assert app.deployments[0].reason == "CANCELED" and app.instances == [first]
    assert_serves(cloud, app, old)
    assert "the one that failed" in ctl(app, "rollout", 3)
    corrected = app.stage()
    ctl(app, "rollout --wait")
    assert_serves(cloud, app, corrected)


@pytest.mark.long
def test_a_cancel_waits_for_the_job_that_a_new_instance_took(cloud, ctl):
    app = cloud.push(LAUNCHPAD_HEALTH_TIMEOUT="8s")
    old = app.current
    app.stage("unhealthy")
    ctl(app, "rollout")
    wait_until(lambda: app.deployments, 30, "the deployment")
    job, gate = hold(cloud, app)
    await_status(ctl, app, "waiting for 1 job to end")
    time.sleep(3)
    assert app.deployments[0].reason == "DEPLOYING"
    gate.open()
    assert job.wait() == "succeeded"
    await_status(ctl, app, "halted")
    assert_serves(cloud, app, old)


@pytest.mark.long
def test_a_run_that_outlives_its_job_is_waited_for(cloud, ctl):
    app, gate = cloud.push(), cloud.gate()
    app.stage()
    job = cloud.queue.submit(
        app.name, f"launchpadctl run --detach -- sh -c '{gate.step}'", "launchpadctl rollout"
    )
    assert job.wait() == "succeeded"
    wait_until(lambda: "the runner has ended" in job.box.log, 30, "the runner to end")
    time.sleep(3)
    assert not cloud.posts
    gate.open()
    await_status(ctl, app, "idle: ")
    assert app.deployments[0].reason == "DEPLOYED"


@pytest.mark.long
@pytest.mark.parametrize(
    "fault, code, words",
    [("reply lost", 0, "idle"), ("request lost", 3, "shows no deployment"), ("refused", 3, "quota")],
)
def test_a_deployment_is_asked_for_once(cloud, ctl, fault, code, words):
    app = cloud.push(instances=2)
    old, new, cloud.next_deployment = app.current, app.stage(), fault
    cloud.tokens.clear()
    assert words in ctl(app, "rollout --wait", code)
    assert cloud.posts == ["/v3/deployments"]
    assert_serves(cloud, app, old if code else new)


@pytest.mark.long
@pytest.mark.parametrize("host", [names.AWS_HOST, API_HOST])
def test_an_outage_does_not_keep_intake_closed(cloud, ctl, host):
    app = cloud.push(LAUNCHPAD_DRAIN_TIMEOUT="15s" if host == API_HOST else "1h")
    app.stage()
    job, gate = hold(cloud, app, "launchpadctl rollout")
    wait_until(lambda: "intake is closing" in job.box.log, 30, "intake to close")
    cloud.down.add(host)
    gate.open()
    assert job.wait() == "succeeded"
    second, gate = hold(cloud, app)
    cloud.down.clear()
    time.sleep(3)
    assert not cloud.posts
    gate.open()
    assert second.wait() == "succeeded"
    await_status(ctl, app, "halted: nothing was deployed" if host == API_HOST else "idle: ")


@pytest.mark.long
def test_a_pause_reopens_and_a_frozen_instance_is_not_taken_for_drained(cloud, ctl):
    app = cloud.push(instances=2)
    old, new = app.current, app.stage()
    job, gate = hold(cloud, app, "launchpadctl rollout")
    await_status(ctl, app, "drained")
    ctl(app, "pause --reason freeze")
    assert_serves(cloud, app, old)
    peer = next(each.box for each in app.instances if each.box is not job.box)
    ctl(app, "resume")
    await_status(ctl, app, "drained")
    peer.signal(signal.SIGSTOP)
    time.sleep(8)
    gate.open()
    await_status(ctl, app, "to stop taking jobs")
    time.sleep(3)
    assert not cloud.posts
    peer.signal(signal.SIGCONT)
    await_status(ctl, app, "idle: ")
    assert_serves(cloud, app, new)


@pytest.mark.long
def test_two_managers_apply_each_other(cloud, ctl):
    blue, green = cloud.push("blue"), cloud.push("green")
    job, gate = hold(cloud, green)
    own = cloud.queue.submit("blue", f"launchpadctl drain --app {blue.guid}")
    assert own.wait() == "failed" and "wait for itself" in own.output
    drainer = cloud.queue.submit("blue", f"launchpadctl drain --app {green.guid}")
    await_status(ctl, green, "draining: waiting for 1 job")
    assert not drainer.result
    gate.open()
    assert job.wait() == drainer.wait() == "succeeded" and job.ended < drainer.ended
    with cloud.lock:
        green.deploy(new := green.stage(), {})
    await_status(ctl, green, "idle: ")
    assert_serves(cloud, green, new)
    ctl(blue, "drain")
    ctl(blue, "pause")
    ctl(blue, "drain --undo")
    assert "paused" in ctl(blue, "status")
    assert_serves(cloud, blue, blue.current)


@pytest.mark.long
def test_two_that_drain_each_other_do_not_wait_for_ever(cloud, ctl):
    blue, green = cloud.push("blue"), cloud.push("green")
    gate = cloud.gate()
    second = cloud.queue.submit("green", gate.step, f"launchpadctl drain --app {blue.guid}")
    gate.wait_reached()
    first = cloud.queue.submit("blue", f"launchpadctl drain --app {green.guid}")
    await_status(ctl, green, "draining")
    gate.open()
    assert (second.wait(), first.wait()) == ("failed", "succeeded") and "wait for the other" in second.output
    assert_serves(cloud, blue, blue.current)


@pytest.mark.long
@pytest.mark.parametrize("when", ["draining", "paused", "withdrawing"])
def test_someone_elses_deployment_ends_the_rollout(cloud, ctl, when):
    app = cloud.push(LAUNCHPAD_HEALTH_TIMEOUT="8s")
    app.stage("unhealthy")
    if when == "draining":
        hold(cloud, app)
    if when == "paused":
        ctl(app, "pause")
    ctl(app, "rollout", None)
    if when == "withdrawing":
        wait_until(lambda: app.deployments, 30, "the deployment")
        hold(cloud, app)
        await_status(ctl, app, "waiting for 1 job to end")
    with cloud.lock:
        theirs = app.deploy(app.stage(), {})
    wait_until(lambda: theirs.reason == "DEPLOYED", 60, "their deployment")
    if when == "paused":
        ctl(app, "resume")
    await_status(ctl, app, "halted")
    # Their deployment drains nothing, so the old instances take jobs until the platform stops them.
    wait_until(lambda: not any(each.box.alive for each in app.stopped), 60, "the old instances to stop")
    assert_serves(cloud, app, theirs.new.droplet)


def begin_apply(cloud, app, pause):
    gate = cloud.gate()
    files = {"main.tf": RANDOM + pause(gate, "random_id.r"), "backend.tf": cloud.http_backend()}
    job = cloud.queue.submit(app.name, APPLY, files=files)
    wait_until(lambda: gate.reached or job.result, 120, "the gate")
    assert gate.reached, job.output

    def read(target):
        return cloud.host.moto.call("s3", "GET", f"/store-{cloud.name}{target}").body.decode()

    def journalled():
        stored = "".join(
            read(f"/{key}") for key in re.findall(r"<Key>(launchpad/states/.*?)<", read("?list-type=2"))
        )
        return "lock_id" in stored and has_creates(stored)

    wait_until(journalled, 30, "the claim and the journal")
    return job, gate, files


def assert_saved(cloud, job):
    created = dict(re.findall(r"(random_id\S+): Creation complete after \w+ \[id=(\S+)\]", job.output))
    assert len(created) == 3 and not cloud.states.locks
    assert created.items() <= addresses(json.loads(cloud.states.states["/plain/app"])).items()


@pytest.mark.long
def test_terraform_saves_within_the_ten_seconds(cloud):
    app = cloud.push()
    job = begin_apply(cloud, app, gated)[0]
    app.instances[0].stop()
    assert job.wait() == "failed" and job.output.count("interrupting the run") == 1
    assert_saved(cloud, job)


@pytest.mark.long
def test_a_lock_is_freed_only_when_its_instance_is_gone_and_silent(cloud):
    app = cloud.push()
    job, gate, files = begin_apply(cloud, app, cloud.interlude)
    lock = dict(cloud.states.locks)
    for pid in job.box.pids("gitlab-runner"):  # so that the next jobs go elsewhere
        os.kill(pid, signal.SIGSTOP)
    other = cloud.push("other")
    second = cloud.queue.submit("other", APPLY, files=files)
    assert second.wait() == "failed" and "is still there" in second.output

    with cloud.lock:  # as when its cell is out of touch
        app.processes[0].instances.clear()
        app.tick()
    third = cloud.queue.submit("other", APPLY, files=files)
    assert third.wait() == "failed" and "still shows life" in third.output and cloud.states.locks == lock

    job.box.kill()
    gate.open()
    last = cloud.queue.submit(other.name, APPLY, files=files)
    assert last.wait() == "succeeded" and "is gone" in last.output, last.output
    assert_saved(cloud, job)


@pytest.mark.long
def test_a_rollout_through_an_egress_proxy(cloud, ctl):
    hosts = (API_HOST, UAA_HOST, names.AWS_HOST)
    proxy = egress.Egress(cloud, True, hosts)
    try:
        roots = cloud.gates / "roots.pem"
        roots.write_text(cloud.host.certificates.ca.read_text() + proxy.keys["proxy_ca_file"].read_text())
        url = proxy.keys["proxy"].replace("//", f"//{egress.USER}:{egress.PASSWORD}@")
        app = cloud.push(https_proxy=url, SSL_CERT_FILE=str(roots))
        new = app.stage()
        ctl(app, "rollout --wait")
        assert_serves(cloud, app, new)
        assert proxy.requests() == {f"CONNECT {host}:443" for host in hosts}
        said = "".join(box.log for box in cloud.boxes) + ctl(app, "doctor") + ctl(app, "history")
        assert not [
            secret
            for secret in (egress.PASSWORD, cloud.password, names.AWS_SECRET, *cloud.tokens)
            if secret in said
        ]
    finally:
        proxy.close()


@pytest.mark.long
def test_what_is_lacking_is_named(cloud, ctl):
    app = cloud.push()
    assert "0 problems" in ctl(app, "doctor")
    assert "Check the name and the password" in ctl(app, "status", 1, CF_PASSWORD="wrong")
    assert "no staged droplet" in ctl(app, "rollout --droplet 1234", 64)
    app.stage()
    app.readiness = None
    assert "readiness-health-check-type" in ctl(app, "rollout", 3) + ctl(app, "doctor", 3)
    start, box = "/usr/local/libexec/launchpad/launchpadd -- true", app.instances[0].box
    assert "no S3 service is bound" in box.run(start, {"VCAP_SERVICES": "{}"}, 1)
    assert "LAUNCHPAD_DRAIN_TIMEOUT must be" in box.run(start, {"LAUNCHPAD_DRAIN_TIMEOUT": "soon"}, 64)
    assert not cloud.posts
    cloud.names_instances = False
    assert "mid-2025 or later" in ctl(app, "status", 3)
