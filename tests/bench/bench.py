"""Launchpad's costs beside a baseline, in the lab with default settings. Exits 1 if a target is missed."""

import json
import os
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Callable, Iterable, Iterator

from harness import Lab, wait_until
from harness.terraform import Config
from kills import kills
from result import Result
from scale import scale
from support import await_event, await_supervisors, ctl, hold_job, start_rollout

STOPWATCH = (Path(__file__).parent / "stopwatch.py").read_text()
REACTIONS = 10
COMMIT = "git init -q && git add . && git -c user.name=ci -c user.email=ci@example.invalid commit -qm bench"


def stopwatch(lab: Lab, mode: str, config: Config) -> dict[str, list[float]]:
    steps = [COMMIT, "terraform init >/dev/null", f"/usr/bin/python3 stopwatch.py {mode}"]
    job = lab.submit(steps, config=config, files={"stopwatch.py": STOPWATCH})
    if job.wait(900) != "succeeded":
        raise RuntimeError(job.output)
    return dict(json.loads(re.findall(r"(?m)^\{.*\}$", job.output)[-1]))


def apply_overhead() -> Iterator[Result]:
    with Lab(launchpad=True, managed=True) as lab:
        await_supervisors(lab)
        ctl(lab.instance(0), "pause")
        times = stopwatch(lab, "paired", "plain")
        added = [ours - bare - show for ours, bare, show in zip(times["ours"], times["bare"], times["show"])]
        bare, show = (statistics.median(times[name]) for name in ("bare", "show"))
        baseline = f"bare apply {bare:.0f} ms, show -json {show:.0f} ms"
        yield Result("apply adds, small plan (median)", statistics.median(added), 50, "ms", baseline)
        times = stopwatch(lab, "inside", "launchpad")
        baseline = f"Terraform's own apply and show {statistics.median(times['engine']):.0f} ms"
        yield Result(
            "apply adds, fleet change (median)", statistics.median(times["added"]), 50, "ms", baseline
        )


def reaction(draining: bool) -> Result:
    """Only the coordinator reads the scale set itself, so that request is the one timed."""
    delays, first = [], []
    for _ in range(REACTIONS):
        with Lab(launchpad=True, conf={"fleet": {"patience": "0" if draining else "1h"}}) as lab:
            await_supervisors(lab)
            job, gate = hold_job(lab, 0)
            start_rollout(lab)
            if draining:
                await_event(lab, "draining", "0")
            time.sleep(3)
            gate.open()
            job.wait()
            lab.events.wait("upgrade_started")
            ended = job.worker_exit_time or 0
            delays.append(lab.events.requests("GET", "ScaleSets/[^/]+$", since=ended)[0].time - ended)
            first.append(lab.events.requests(service="blob", since=ended)[0].time - ended)
    measure = f"Worker's exit to ARM request, {'draining' if draining else 'intake open'} (worst)"
    median, to_blob = statistics.median(delays) * 1000, max(first) * 1000
    baseline = f"median {median:.0f} ms; to the first blob request {to_blob:.0f} ms"
    return Result(measure, max(delays) * 1000, 250, "ms", baseline)


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def idle_memory() -> Result:
    with Lab(launchpad=True) as lab:
        await_supervisors(lab)
        instance = lab.instance(0)
        for _ in range(20):
            lab.submit(["launchpadctl run -- true && launchpadctl status"], checkout=False).wait()
        wait_until(lambda: not instance.vm.protected_from_scale_in, 120, "the instance to be idle")
        ours, journald = (resident_mib(instance.pids(name)[0]) for name in ("launchpadd", "systemd-journal"))
    return Result("idle supervisor, resident", ours, 15, "MiB", f"systemd-journald {journald:.1f} MiB")


PARTS: dict[str, Callable[[], Iterable[Result]]] = {
    "apply": apply_overhead,
    "reaction": lambda: map(reaction, (False, True)),
    "memory": lambda: [idle_memory()],
    "kills": kills,
    "scale": scale,
}


def main() -> int:
    chosen = sys.argv[1:] or list(PARTS)
    if set(chosen) - set(PARTS):
        print(f"Usage: tools/bench [{' | '.join(PARTS)}]...", file=sys.stderr)
        return 64
    print(f"{os.cpu_count()} cores, {os.uname().machine}")
    print(f"{'MEASURE':52}{'RESULT':>10}{'TARGET':>9}        BESIDE")
    missed = False
    for result in (result for part in chosen for result in PARTS[part]()):
        met = result.value <= result.target
        missed |= not met
        value, target = f"{result.value:.1f} {result.unit}", f"{result.target:g} {result.unit}"
        target = "-" if result.target == float("inf") else target
        print(
            f"{result.measure:52}{value:>10}{target:>9}  {'ok  ' if met else 'MISS'}  {result.baseline}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
