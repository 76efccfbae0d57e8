"""What the supervisor costs at rest, and what a question to it costs beside one to `az`."""

import json
import shlex
import statistics
import time
from pathlib import Path
from typing import Iterator

import az
from harness import Lab, names, usage, wait_until
from harness.host import PYTHON
from result import Result
from support import SUPERVISOR, await_supervisors

REPEAT = [PYTHON, "-I", "-c", (Path(__file__).parent / "repeat.py").read_text()]
# Long enough to hold everything that it does on a timer, of which the slowest is check_interval.
IDLE_SECONDS = 310
STATUS_ROUNDS = 15
AZ_LIST = [*REPEAT, "1", *shlex.split(f"az vmss list-instances {az.FLEET}")]


def use_then_rest(lab: Lab) -> int:
    """Returns the pid of a supervisor that has seen 20 jobs, and is idle again."""
    await_supervisors(lab)
    instance = lab.instance(0)
    for _ in range(20):
        lab.submit(["launchpadctl run -- true && launchpadctl status"], instance, checkout=False).wait()
    wait_until(lambda: not instance.vm.protected_from_scale_in, 120, "the instance to be idle")
    return instance.pids(SUPERVISOR)[0]


def memory() -> Iterator[Result]:
    with Lab(launchpad=True) as lab:
        ours = usage.memory_kib(use_then_rest(lab)) / 1024
        journald = usage.memory_kib(lab.instance(0).pids("systemd-journal")[0]) / 1024
    yield Result("idle supervisor, resident", ours, 15, "MiB", f"systemd-journald {journald:.1f} MiB")


def start_afresh(lab: Lab, closed: str | None) -> None:
    """Leaves a supervisor that has never listed the fleet, with no connection to that host, or to any."""
    since = time.time()
    lab.instance(0).run("systemctl reset-failed launchpad && systemctl restart launchpad")
    wait_until(lambda: lab.events.requests("PUT", "instances/0.json$", since=since), 30, "its first round")
    time.sleep(1)
    lab.drop_connections(closed)


def time_status(lab: Lab, closed: str | None) -> list[float]:
    start_afresh(lab, closed)
    since = time.time()
    asked = lab.instance(0).run([*REPEAT, "3", "launchpadctl", "status"], "runner")
    if len(lab.events.requests("GET", "/virtualMachines$", since=since)) != 1:
        raise RuntimeError("the first status, and no other, should have listed the instances")
    return list(json.loads(asked.stdout)["ms"])


def status() -> Iterator[Result]:
    """A supervisor at rest is connected to the store alone, which it polls. The sides take turns, so that a
    change in the machine's speed falls on both."""
    rested, unconnected, again, theirs = [], [], [], []
    with Lab(3, launchpad=True) as lab:
        await_supervisors(lab)
        env = az.sign_in(lab)
        for _ in range(STATUS_ROUNDS):
            first, *later = time_status(lab, names.ARM_HOST)
            rested.append(first)
            again += later
            unconnected.append(time_status(lab, None)[0])
            theirs += json.loads(lab.run(AZ_LIST, env).stdout)["ms"]
    slow = statistics.median(theirs)
    for name, times, target in (
        ("status, first after a rest", rested, slow / 50),
        ("status, with every connection closed", unconnected, float("inf")),
        ("status, asked again", again, slow / 50),
    ):
        quick = statistics.median(times)
        beside = f"az vmss list-instances {slow:.0f} ms, {slow / quick:.0f} times as long"
        yield Result(f"{name} (median)", quick, target, "ms", beside)


def resident() -> Iterator[Result]:
    with Lab(3, launchpad=True) as lab:
        env = az.sign_in(lab)
        ours = usage.memory_kib(use_then_rest(lab)) / 1024
        peak = statistics.median(
            json.loads(lab.run(AZ_LIST, env).stdout)["peak_kib"] / 1024 for _ in range(3)
        )
    beside = f"one az call {peak:.1f} MiB, {peak / ours:.1f} times as much"
    yield Result("supervisor, resident", ours, peak / 7, "MiB", beside)


def idle() -> Iterator[Result]:
    with Lab(launchpad=True) as lab:
        pid = use_then_rest(lab)
        began, before = time.time(), usage.cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        share = (usage.cpu_seconds(pid) - before) / (time.time() - began)
        requests = lab.events.requests(since=began)
    blobs = [each for each in requests if each.service == "blob"]
    writes = sum(each.method not in ("GET", "HEAD") for each in blobs)
    beside = f"{len(requests)} requests in {IDLE_SECONDS} s"
    yield Result("idle supervisor, of a core", share * 100, 0.1, "%", beside, digits=3)
    yield Result("idle supervisor, blob writes", writes, 0, "", f"{len(blobs) - writes} reads", digits=0)
