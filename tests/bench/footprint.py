"""What the supervisor costs at rest, and what a question to it costs beside one to `az`."""

import json
import shlex
import statistics
import time
from pathlib import Path
from typing import Iterator

import az
from harness import Lab, usage, wait_until
from harness.host import PYTHON
from result import Result
from support import SUPERVISOR, await_supervisors

REPEAT = [PYTHON, "-I", "-c", (Path(__file__).parent / "repeat.py").read_text()]
# Long enough to hold everything that it does on a timer, of which the slowest is check_interval.
IDLE_SECONDS = 310
# The supervisor keeps the cloud's list of instances for a poll_interval.
LISTING_SECONDS = 15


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


def status() -> Iterator[Result]:
    """The two take turns, so that a change in the machine's speed falls on both."""
    first, again, theirs, peaks = [], [], [], []
    with Lab(3, launchpad=True) as lab:
        env, supervisor = az.sign_in(lab), use_then_rest(lab)
        stale_at = 0.0
        for _ in range(7):
            time.sleep(max(stale_at - time.monotonic(), 0))
            asked = lab.instance(0).run([*REPEAT, "5", "launchpadctl", "status"], "runner")
            stale_at = time.monotonic() + LISTING_SECONDS
            first += json.loads(asked.stdout)["ms"][:1]
            again += json.loads(asked.stdout)["ms"][1:]
            listed = lab.run([*REPEAT, "1", *shlex.split(f"az vmss list-instances {az.FLEET}")], env)
            theirs += json.loads(listed.stdout)["ms"]
            peaks.append(json.loads(listed.stdout)["peak_kib"] / 1024)
        resident = usage.memory_kib(supervisor) / 1024
    slow, peak = statistics.median(theirs), statistics.median(peaks)
    for name, times in (("status, listing afresh", first), ("status, asked again", again)):
        quick = statistics.median(times)
        beside = f"az vmss list-instances {slow:.0f} ms, {slow / quick:.0f} times as long"
        yield Result(f"{name} (median)", quick, slow / 50, "ms", beside)
    beside = f"one az call {peak:.1f} MiB, {peak / resident:.1f} times as much"
    yield Result("supervisor, resident", resident, peak / 7, "MiB", beside)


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
