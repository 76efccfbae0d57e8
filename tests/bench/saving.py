"""What it costs to save after every resource, beside the bare engine, with the store 50 ms away.

LAUNCHPAD_BENCH_SIZES lists the states' sizes in MB. LAUNCHPAD_BENCH_ENGINE may be tofu.
"""

import hashlib
import json
import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from azure_objects import AZURE, identity
from harness import Instance, Lab
from harness.web import Json
from kills import applying
from prepared import Prepared, initialise
from project import QUICK, Project, addresses
from result import Result
from support import await_supervisors

SIZES = [int(size) for size in os.environ.get("LAUNCHPAD_BENCH_SIZES", "1,10,100").split(",")]
ENGINE = os.environ.get("LAUNCHPAD_BENCH_ENGINE", "terraform")
TARGETS = {1: 1.10, 10: 1.25}
RESOURCES, SECONDS_EACH, LATENCY = 100, 2, 0.05
MB = 1 << 20
# About 10 kB a resource, and hashes, so that a saved plan cannot compress it away.
SETTINGS = 40
OLD = """
resource "terraform_data" "old_{group}" {{
  count = {count}
  input = {{ for n in range({settings}) : "setting_${{n}}" => sha256("{group}-${{count.index}}-${{n}}") }}
}}
"""
# The engines slow down with the square of one block's count.
GROUP = 25
PROGRAMS = ("launchpadctl", "launchpad-run", "launchpad-scribe")


@dataclass
class Run:
    seconds: float
    versions: int
    written: int
    other_writes: int  # to the fleet's store, where the journal of an http backend goes
    other_written: int
    held: int
    lab_cpu: float


def new_lab(launchpad: bool) -> Lab:
    return Lab(1, 1, launchpad=launchpad, engine=ENGINE, backend="http", suffix="saving")


def old_resources(groups: int) -> str:
    return "".join(OLD.format(group=group, count=GROUP, settings=SETTINGS) for group in range(groups))


def like(model: Json, group: int) -> Json:
    """Another group, as the engine would have stored it. The plan then shows that it agrees."""
    resource = json.loads(json.dumps(model)) | {"name": f"old_{group}"}
    for each in resource["instances"]:
        seeds = {f"setting_{n}": f"{group}-{each['index_key']}-{n}" for n in range(SETTINGS)}
        value = {key: hashlib.sha256(seed.encode()).hexdigest() for key, seed in seeds.items()}
        each["attributes"]["id"] = str(uuid.uuid4())
        each["attributes"]["input"]["value"] = each["attributes"]["output"]["value"] = value
    return dict(resource)


def prepare(size: int) -> Prepared:
    with new_lab(launchpad=False) as lab:
        new = AZURE + "".join(identity(f"new_{number}") for number in range(RESOURCES))
        project = initialise(lab, new)
        project.write("main.tf", old_resources(1))
        project.tf("apply -auto-approve")
        stored, state = lab.backend.get() or b"", lab.backend.state()
        groups = -(-size * MB // len(stored))
        state["resources"] = [like(state["resources"][0], group) for group in range(groups)]
        # As this engine lays it out, since that is what the size is of.
        indented = stored.startswith(b"{\n")
        text = json.dumps(state, indent=2) if indented else json.dumps(state, separators=(",", ":"))
        lab.backend.put(text.encode())
        project.write("main.tf", old_resources(groups) + new)
        return Prepared.plan(project, f"{RESOURCES} to add, 0 to change, 0 to destroy")


def held(instance: Instance) -> int:
    """Bytes: each process's proportional share, and each anonymous file once."""
    total, files = 0, {}
    for pid in [pid for name in PROGRAMS for pid in instance.pids(name)]:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if os.readlink(link).startswith("/memfd:"):
                        files[link.stat().st_ino] = link.stat().st_size
    return total + sum(files.values())


def measure(prepared: Prepared, launchpad: bool, env: dict[str, str] | None = None) -> Run:
    with ThreadPoolExecutor(1) as pool, new_lab(launchpad) as lab:
        await_supervisors(lab)
        instance = lab.instance(0)
        # Not the machine's first apply, which reads the engine from disk, and in which Launchpad tries it.
        first = Project(lab, QUICK, instance, {"backend.tf": ""})
        first.run(first.apply_command() if launchpad else f"{ENGINE} apply -auto-approve")
        lab.backend.put(prepared.state)
        project = prepared.checkout(lab, instance)
        project.env |= env or {}
        lab.objects.reply_delay = SECONDS_EACH
        for service in ("state", "blob"):
            lab.faults.add("delay", count=None, service=service, seconds=LATENCY)

        def timed() -> float:
            began = time.perf_counter()
            project.run(
                project.apply_command("tfplan") if launchpad else f"exec {ENGINE} apply tfplan", timeout=7200
            )
            return time.perf_counter() - began

        since, cpu, most = time.time(), time.process_time(), 0
        run = pool.submit(timed)
        while not wait([run], 0.5).done:
            if applying(instance, ENGINE):
                most = max(most, held(instance))
        seconds, cpu = run.result(), time.process_time() - cpu
        made = [address for address in addresses(lab.backend.state()) if ".new_" in address]
        if len(made) != RESOURCES:
            raise RuntimeError(f"the state has {len(made)} of the {RESOURCES} new resources")
        saves, others = (
            [
                int(e.headers.get("content-length", 0))
                for e in lab.events.requests(method, "", None, to, since)
            ]
            for method, to in (("POST", "state"), ("PUT", "blob"))
        )
        return Run(seconds, len(saves), sum(saves), len(others), sum(others), most, cpu)


def saving() -> Iterator[Result]:
    none = float("inf")
    for size in SIZES:
        prepared = prepare(size)
        print(f"planned beside a state of {len(prepared.state) / MB:.1f} MB", file=sys.stderr, flush=True)
        bare, ours = measure(prepared, False), measure(prepared, True)
        beside = f"{ours.seconds:.1f} s; bare {ENGINE} {bare.seconds:.1f} s"
        beside += f"; the lab's own CPU {ours.lab_cpu:.1f} s and {bare.lab_cpu:.1f} s"
        ratio = ours.seconds / bare.seconds
        yield Result(f"apply beside {size} MB, times bare", ratio, TARGETS.get(size, none), "x", beside, 2)
        beside = (
            f"bare {bare.versions}; and {ours.other_writes} other writes, {ours.other_written / 1024:.0f} kB"
        )
        yield Result("  versions of the state written", ours.versions, none, "", beside, 0)
        yield Result(
            "  bytes of state written", ours.written / MB, none, "MB", f"bare {bare.written / MB:.1f} MB"
        )
        yield Result(
            "  held while the engine runs (peak)", ours.held / MB, 50, "MB", "PSS and anonymous files"
        )
        # A user's own interval is honoured, so this is the same run without the saves on the way.
        unsaved = measure(prepared, True, {"TF_STATE_PERSIST_INTERVAL": "86400"})
        beside = f"{unsaved.seconds:.1f} s under Launchpad with {unsaved.versions} written"
        yield Result(
            "  share of the run spent saving", 100 * (1 - unsaved.seconds / ours.seconds), none, "%", beside
        )
