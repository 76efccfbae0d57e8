"""One contract for both fleets, one for both stores, and one for both runners. No supervisor runs here."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from driver import DRIVERS, Driver
from harness import Image, wait_until
from support import long

pytestmark = pytest.mark.aws
CLOUDS = ["azure", "aws"]


def swap_supervisor_for_driver(disk):
    for unit in ("launchpad.service", "launchpad.socket"):
        (disk / "etc/systemd/system" / unit).symlink_to("/dev/null")
    shutil.copy(DRIVERS / "services_driver", disk / "root")


@pytest.fixture
def services(make_lab):
    def make(cloud, instances=1, runners=1, **image):
        image = Image(
            True,
            runners=runners,
            conf={"fleet": {"spare": "true"}},
            prepare=swap_supervisor_for_driver,
            **image,
        )
        unhooked = {"group": {"LifecycleHookSpecificationList": []}} if cloud == "aws" else {}
        lab = make_lab(instances, cloud=cloud, image=image, **unhooked)
        wait_until(lambda: lab.instance(0).path("/run/launchpad").exists(), 30, "the boot")
        return lab, connect(lab)

    return make


def connect(lab):
    return Driver(lab.instance(0).spawn(["/root/services_driver"], stdin=subprocess.PIPE))


def settled(drive, size):
    def view():
        seen = drive("view")
        ready = [each for each in seen["instances"].values() if each["ready"] and each["running"]]
        return seen if seen["settled"] and len(ready) == len(seen["instances"]) == size else None

    return wait_until(view, 60, f"{size} instances")


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_fleet(services, cloud):
    lab, drive = services(cloud, instances=2)
    own, peer = lab.instance(0), lab.instance(1)
    first = settled(drive, 2)
    assert (first["self"], first["capacity"], first["manual"]) == (own.id, 2, True)
    assert {(i["host"], i["latest"]) for i in first["instances"].values()} == {
        (i.hostname, True) for i in (own, peer)
    }

    for on in (True, True, False):
        drive("protect", id=peer.id, on=on)
        assert peer.vm.protected_from_scale_in == drive("instance", id=peer.id)["protected"] == on
    assert not own.vm.protected_from_scale_in and settled(drive, 2)["model"] == first["model"]

    lab.fleet.change_model(custom_data="v2")
    changed = settled(drive, 2)
    assert changed["model"] != first["model"] and not any(i["latest"] for i in changed["instances"].values())

    drive("resize", capacity=3, version=changed["version"])
    (added,) = [i for i in settled(drive, 3)["instances"].values() if i["id"] not in first["instances"]]
    assert added["latest"]
    drive("resize", "conflict", capacity=4, version=changed["version"])
    drive("remove", id=added["id"])
    assert settled(drive, 2)["capacity"] == 2
    drive("instance", "not-found", id=added["id"])

    if not first["replaces"]:
        drive("upgrade", id=peer.id)
        settled(drive, 2)
    lost = lab.faults.add("drop_reply", "POST", when=lambda r: "reimage" in r.path or b"Terminate" in r.body)
    drive("reimage", "unknown", id=peer.id)
    wait_until(lambda: [i.custom_data for i in lab.instances] == ["v1", "v2"], 60, "a new disk")
    last = settled(drive, 2)["instances"]
    assert [i["latest"] for i in last.values()] == [False, True] and (peer.id in last) != first["replaces"]
    assert lost.hits == 1 and len(lab.events.find("provisioned")) == 4

    assert drive("eviction")["id"] == ""
    lab.fleet.interrupt(own, 100) if cloud == "aws" else lab.notices.announce("Preempt", [own], 100)
    notice = drive("eviction")
    assert notice["id"] and 80_000 < notice["left"] <= 100_000


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_store(services, cloud):
    lab, drive = services(cloud)
    key, body = "states/état 状態 a+b&c?.json", '{"note": "é\\n"}\n'
    missing = drive("get", key=key)
    assert missing["version"] == "" and abs(missing["time"] / 1000 - time.time()) < 60
    drive("put", key=key, body=body, version="")
    drive("put", "conflict", key=key, body="second", version="")
    first = drive("get", key=key)
    assert first["body"] == body
    drive("put", key=key, body="next", version=first["version"])
    drive("put", "conflict", key=key, body="stale", version=first["version"])
    drive("put", key=key, body="regardless")
    last = drive("get", key=key)
    assert last["body"] == "regardless"
    drive("delete", key=key)
    drive("put", "conflict", key=key, body="gone", version=last["version"])
    assert drive("get", key=key)["version"] == ""

    def count(own):
        for _ in range(10):
            while True:
                seen = own("get", key="count")
                if not own.send("put", key="count", body=f"{seen['body']}.", version=seen["version"])[
                    "error"
                ]:
                    break

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [connect(lab) for _ in range(3)]))
    assert drive("get", key="count")["body"] == "." * 30

    with lab.faults.outage("aws" if cloud == "aws" else "blob"):
        assert drive.send("get", key="count")["error"] in ("unavailable", "unknown")


def until(drive, op, **wanted):
    def matching():
        seen = drive(op)
        return seen if seen | wanted == seen else None

    return wait_until(matching, 30, str(wanted))


@pytest.mark.parametrize(
    "cloud, runner, metrics",
    [("aws", "github", True), ("azure", "gitlab", True), long("aws", "gitlab", False)],
)
def test_runners(services, cloud, runner, metrics):
    lab, drive = services(cloud, runners=2, runner=runner, metrics=metrics)
    units, gate = lab.image.units, lab.gate()
    until(drive, "look", units=units, listening=units, jobs=0, stray=False, drained=False)
    job = lab.submit([gate.step], checkout=False)
    gate.wait_reached()
    until(drive, "look", jobs=1, job_url=job.url)

    until(drive, "close", listening=units - 1)
    wait_until(lambda: len(lab.instance(0).listening) < 2, 15, "intake to close")
    time.sleep(1)
    assert drive("close") | {"jobs": 1, "drained": False} == drive("look")
    gate.open()
    assert job.wait() == "succeeded"
    until(drive, "close", drained=True, jobs=0, listening=0)

    queued = lab.submit(["true"], checkout=False)
    time.sleep(1)
    assert queued.state == "queued"
    drive("open")
    assert queued.wait() == "succeeded" and lab.events.jobs_killed() == []
    until(drive, "look", listening=units, jobs=0)


@pytest.mark.parametrize("runner", [long("github"), "gitlab"])
def test_a_runner_that_its_service_refuses_is_not_listening(services, runner):
    _, drive = services("azure", runner=runner, runner_fault="silent")
    time.sleep(6)
    assert drive("look") | {"units": 1, "listening": 0} == drive("look")


def test_where_the_runners_are_registered(services):
    lab, drive = services("azure", runners=3, runner_group="Deploy")
    instance, deploy = lab.instance(0), "https://github.test/example in group Deploy"
    until(drive, "look", listening=3, registration=deploy)

    # As GitHub writes it for a just-in-time runner.
    path = instance.path("/opt/actions-runner/3/.runner")
    settings = json.loads(path.read_text(encoding="utf-8-sig"))
    del settings["poolName"]
    path.write_text(json.dumps(settings | {"PoolName": "Build\n\x1b[2J"}))
    assert drive("look")["registration"] == deploy
    instance.run(["systemctl", "restart", instance.runner_unit(3)])
    wait_until(lambda: drive("look")["registration"] != deploy, 30, "the new group")
    both = drive("look")["registration"]
    assert both.startswith("https://github.test/example in group Build") and both.endswith(f", {deploy}")
    assert both.isprintable()

    until(drive, "close", drained=True)
    path.unlink()
    assert connect(lab)("look")["registration"] == both
