"""An apply whose provisioner prints a gigabyte, by Terraform alone and through `launchpadctl apply`."""

import os
import statistics
import time
from contextlib import suppress
from typing import Iterator

from harness import Lab, usage
from project import Project
from result import Result
from support import await_supervisors

BYTES = int(os.environ.get("LAUNCHPAD_BENCH_BYTES", 10**9))
# Terraform reads a provisioner's output at under 1 MB/s, but starts each line with the resource's address.
KEY_LENGTH = 1000
LOUD = f"""
variable "bytes" {{}}
resource "terraform_data" "loud" {{
  for_each         = toset(["{"k" * KEY_LENGTH}"])
  triggers_replace = timestamp()
  provisioner "local-exec" {{ command = "yes | head -n ${{floor(var.bytes / {KEY_LENGTH})}}" }}
}}
"""
OURS, BARE = "launchpadctl apply --require-supervisor --", "terraform apply"
PROGRAMS = ("launchpadctl", "launchpad-run", "launchpad-scribe", "launchpadd", "launchpad-rollout")


def apply(project: Project, command: str, size: int) -> tuple[float, float]:
    """Seconds until the reader has it all, and the sum of the peaks of Launchpad's programs in MiB."""
    instance = project.lab.instance(0)
    project.tf(f"plan -out=plan -var bytes={size}")
    peaks = dict.fromkeys(PROGRAMS, 0)
    began = time.monotonic()
    process = project.spawn(f"set -o pipefail; {command} -no-color plan | wc -c")
    look = 0.0
    while process.poll() is None:
        if time.monotonic() > began + 1800:
            raise TimeoutError(f"{command} did not end")
        if time.monotonic() > look:
            look = time.monotonic() + 0.5
            for name, pid in ((name, pid) for name in PROGRAMS for pid in instance.pids(name)):
                with suppress(KeyError):  # it has just ended
                    peaks[name] = max(peaks[name], usage.memory_kib(pid, "VmHWM"))
        time.sleep(0.02)
    seconds, said = time.monotonic() - began, process.communicate()[0]
    if process.returncode != 0 or int(said.split()[-1]) < size:
        raise RuntimeError(f"{command} failed or lost output: {said}")
    return seconds, sum(peaks.values()) / 1024


def output() -> Iterator[Result]:
    """In the order bare, ours, ours, bare, so that a drift in the machine's speed cancels."""
    with Lab(launchpad=True, runners=1) as lab:
        await_supervisors(lab)
        project = Project(lab, LOUD, lab.instance(0))
        small = apply(project, OURS, BYTES // 20)[1]
        first, *ours, last = (apply(project, command, BYTES) for command in (BARE, OURS, OURS, BARE))
    bare, seconds = statistics.mean((first[0], last[0])), statistics.mean(each[0] for each in ours)
    name = f"apply with {BYTES / 1e9:g} GB of output"
    beside = f"{ours[0][0]:.1f} and {ours[1][0]:.1f} s; bare {first[0]:.1f} and {last[0]:.1f} s"
    yield Result(f"{name}, over the bare time", seconds / bare, 1.1, "times", beside, digits=3)
    peak = max(each[1] for each in ours)
    yield Result(f"{name}, peak memory", peak, small + 1, "MiB", f"{small:.1f} MiB with a twentieth of it")
