"""Stops a real apply at seeded moments, once under Launchpad and once bare, and judges the next run.

Each side has a new lab, the same saved plan and the same fault. Nobody helps afterwards: the next run is
`launchpadctl apply`, or `force-unlock` and `apply`.

LAUNCHPAD_BENCH_SEEDS is a number of kills, or seeds such as 7,20-29. LAUNCHPAD_BENCH_JOBS labs run at once.
LAUNCHPAD_BENCH_LOGS names a folder for what each run printed.
"""

import os
import random
import re
import signal
import statistics
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from subprocess import CompletedProcess, Popen
from typing import Callable, Iterator, NamedTuple

from clouds import CLOUDS, EVENTS, PLAN, Cloud
from harness import Instance, Lab, wait_until
from harness.host import this_host
from harness.web import Request
from prepared import Prepared, initialise
from project import Project
from result import Result
from support import await_supervisors
from verdict import Verdict, Wreck, attributes, judge, plain

SEEDS = os.environ.get("LAUNCHPAD_BENCH_SEEDS", "200")
JOBS = int(os.environ.get("LAUNCHPAD_BENCH_JOBS", 3))
LOGS = os.environ.get("LAUNCHPAD_BENCH_LOGS")
FAULTS = ["sigkill"] * 3 + ["reboot", "peer", "peer", "disk", "disk", "store-kill", "store-exit"]
KILLS_PER_STALL = 20
EVENT = re.compile(r": (Creating|Modifying|Destroying)\.\.\.|: \w+ complete after")
# A third of a provider's start goes on collecting garbage, and on keys for its socket to the engine.
ENV = {"GOGC": "400", "TF_DISABLE_PLUGIN_TLS": "1"}
SMALL_DISK = """set -e
folders="/tmp /home/runner $(ls -d /var/lib/launchpad 2>/dev/null || true)"
[ ! -e /var/lib/launchpad ] || systemctl stop launchpad.socket launchpad
mkdir /small && mount -t tmpfs -o size=8m small /small
for folder in $folders; do cp -a $folder /small && mount --bind /small/${folder##*/} $folder; done
[ ! -e /var/lib/launchpad ] || systemctl start launchpad
"""


class Setup(NamedTuple):
    cloud: str
    engine: str
    backend: str


@dataclass
class Case:
    seed: int
    setup: Setup
    fault: str
    events: int  # of the engine's, before the fault
    pause: float  # between the last of them and the fault
    lasts: float  # from the start of a full disk or a failing store to the kill
    only_saves: bool  # the failing store refuses the state, and takes locks and all else

    @classmethod
    def of(cls, seed: int) -> "Case":
        chance = random.Random(seed)
        cloud = "aws" if seed % 4 == 3 else "azurerm"
        setup = Setup(cloud, chance.choice(["terraform", "tofu"]), ("azurerm", "s3", "http")[seed % 3])
        fault = chance.choice(FAULTS)
        if seed % (KILLS_PER_STALL + 1) == KILLS_PER_STALL:
            fault, setup = "stall", setup._replace(backend=chance.choice(["azurerm", "s3", "http"]))
        events = chance.randint(0, EVENTS)
        # With no pause, the fault falls inside a burst, between a resource's end and its save.
        pause = chance.choice([0, chance.uniform(0, 0.1)]) if events else chance.uniform(0, 0.5)
        return cls(seed, setup, fault, events, pause, chance.uniform(0.05, 0.6), chance.random() < 0.5)

    def __str__(self) -> str:
        fault = self.fault + " (saves only)" * (self.only_saves and self.fault.startswith("store"))
        return f"seed {self.seed}: {' '.join(self.setup)}, {fault} at event {self.events}"


@dataclass
class Trial:
    case: Case
    ours: Verdict
    bare: Verdict


def chosen_seeds() -> list[int]:
    if SEEDS.isdigit():
        return list(range(int(SEEDS) + int(SEEDS) // KILLS_PER_STALL))
    spans = [part.split("-") for part in SEEDS.split(",") if part]
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


@contextmanager
def new_cloud(setup: Setup, launchpad: bool, instances: int = 1) -> Iterator[Cloud]:
    with Lab(
        instances, 1, launchpad=launchpad, engine=setup.engine, backend=setup.backend, suffix="kills"
    ) as lab:
        if setup.backend == "s3":  # a bucket outlives its lab
            moto, bucket = this_host().moto, lab.states.container
            while keys := re.findall(r"<Key>(.*?)<", moto.call("s3", "GET", f"/{bucket}").body.decode()):
                for key in keys:
                    moto.call("s3", "DELETE", f"/{bucket}/{key}")
        cloud = CLOUDS[setup.cloud](lab)
        cloud.plant()
        await_supervisors(lab)
        yield cloud
        if errors := lab.events.find("harness_error") + lab.events.find("violation"):
            raise RuntimeError(errors[0].detail)


def prepare(setup: Setup) -> Prepared:
    with new_cloud(setup, launchpad=False) as cloud:
        project = initialise(cloud.lab, cloud.after(), ENV)
        project.write("main.tf", cloud.before())
        project.tf("apply -auto-approve")
        project.write("main.tf", cloud.after())
        return Prepared.plan(project, PLAN)


def applying(instance: Instance, engine: str) -> list[int]:
    pids = []
    for pid in instance.pids(engine):
        with suppress(OSError):
            pids += [pid] * (b"\0apply\0" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return pids


def await_moment(lab: Lab, case: Case, client: Popen[str], lines: list[str]) -> list[int]:
    """Returns the engine's pid, found beforehand so that the search does not delay the fault."""

    def started() -> list[int]:
        if client.poll() is not None:
            raise RuntimeError("the apply ended before its fault:\n" + "".join(lines))
        return applying(lab.instance(0), lab.engine) if lab.backend.holder() is not None else []

    pids = wait_until(started, 120, "the engine to take its lock")
    deadline = time.monotonic() + 120
    while sum(bool(EVENT.search(line)) for line in list(lines)) < case.events:
        if client.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError("the apply did not reach its fault:\n" + "".join(lines))
        time.sleep(0.002)
    time.sleep(case.pause)
    return pids


def strike(lab: Lab, case: Case, pids: list[int]) -> None:
    instance = lab.instance(0)

    def of_store(request: Request) -> bool:
        if case.only_saves:
            return lab.backend.is_state_write(request)
        return lab.backend.type == "http" or request.path.startswith(f"/{lab.states.container}")

    if case.fault in ("reboot", "peer"):
        return instance.power_off()
    if case.fault == "disk":
        filler = Path(f"/proc/{pids[0]}/root/small/filler")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
        if os.statvfs(filler).f_bavail:
            raise RuntimeError("the disk did not fill")
    elif case.fault.startswith("store"):
        service = lab.backend.service
        lab.faults.add("reject", count=None, service=service, status=403, code="AccessDenied", when=of_store)
    if case.fault in ("disk", "store-kill"):
        time.sleep(case.lasts)
    for pid in pids if case.fault != "store-exit" else []:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP if case.fault == "stall" else signal.SIGKILL)


def recover(lab: Lab, case: Case) -> None:
    """Ends the fault. Nothing here touches the state, its lock or the cloud's objects."""
    lab.faults.clear()
    if case.fault == "disk":
        lab.instance(0).run("rm /small/filler")
    elif case.fault == "peer":
        lab.instance(0).delete()
    elif case.fault == "reboot":
        lab.instance(0).power_on()
        lab.wait_listening()


def unrelayed(instance: Instance) -> str:
    """What the engine printed into a run's files, which a client that died may not have passed on."""
    files = instance.path("/var/lib/launchpad/runs").glob("*/stdout")
    return "".join(file.read_text(errors="replace") for file in files)


def force_unlock(project: Project) -> None:
    if holder := project.lab.backend.holder():
        project.tf(f"force-unlock -force {holder['ID']}", check=False)


def unguarded(cloud: Cloud) -> bool:
    if cloud.lab.backend.holder() is not None:
        return False
    saved = [values["id"] for values in attributes(cloud.lab.backend.state()).values()]
    return any(thing.id not in saved for thing in cloud.things())


def next_run(project: Project, launchpad: bool) -> CompletedProcess[str]:
    command = project.apply_command() if launchpad else f"exec {project.engine} apply -auto-approve"
    return project.run(command, check=False, timeout=240)


def beside_a_live_holder(project: Project, launchpad: bool) -> Verdict:
    held = wait_until(project.lab.backend.holder, 5, "the stalled engine's lock")
    if launchpad:
        said = next_run(project, launchpad).stderr
    else:
        said = ""
        force_unlock(project)
    return Verdict(wrong_unlock=(project.lab.backend.holder() or {}).get("ID") != held["ID"], said=said)


def one_side(case: Case, prepared: Prepared, launchpad: bool) -> Verdict:
    # The reader ends last: closing the lab is what ends a stalled client.
    with ThreadPoolExecutor(1) as reader, new_cloud(
        case.setup, launchpad, 1 + (case.fault == "peer")
    ) as cloud:
        lab, planted, first = cloud.lab, cloud.things(), cloud.lab.instance(0)
        lab.backend.put(prepared.state)
        project = prepared.checkout(lab, first)
        if case.fault == "disk":
            first.run(SMALL_DISK)
        lines: list[str] = []
        with cloud.hold_last():
            bare = f"exec {lab.engine} apply tfplan"
            client = project.spawn(project.apply_command("tfplan") if launchpad else bare)
            reading = reader.submit(lambda: lines.extend(map(plain, client.stdout or [])))
            strike(lab, case, await_moment(lab, case, client, lines))
        if case.fault == "stall":
            return beside_a_live_holder(prepared.checkout(lab, first), launchpad)
        reading.result(180)
        client.wait()
        printed = "".join(lines) + "\n" + unrelayed(first)
        recover(lab, case)
        time.sleep(0.2)  # a request that was on its way may still land
        wreck = Wreck(planted, printed, cloud.things(), cloud.used())
        if case.fault == "peer":
            project = prepared.checkout(lab, lab.instance(1))
        began = time.monotonic()
        if not launchpad:
            force_unlock(project)
        exposed = unguarded(cloud)
        run = next_run(project, launchpad)
        seconds = time.monotonic() - began
        verdict = judge(wreck, run, lab.backend.state(), cloud.things())
        verdict.unguarded, verdict.seconds = exposed, seconds
        verdict.said = f"{''.join(lines)}\n--- the next run, exit {run.returncode}\n{verdict.said}"
        return verdict


def run_cases(cases: list[Case]) -> list[Trial]:
    """Of one setup, in a process of its own. A seed that raises is left out, and counted by the caller."""
    trials, prepared = [], None
    for case in cases:
        try:
            prepared = prepared or prepare(case.setup)
            began = time.monotonic()
            trial = Trial(case, one_side(case, prepared, True), one_side(case, prepared, False))
        except Exception:
            print(f"{case}: NOT JUDGED\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            continue
        trials.append(trial)
        took = time.monotonic() - began
        print(
            f"{case}, {took:.0f} s | Launchpad: {trial.ours} | bare: {trial.bare}",
            file=sys.stderr,
            flush=True,
        )
        for side, verdict in (("launchpad", trial.ours), ("bare", trial.bare)) if LOGS else ():
            Path(str(LOGS)).mkdir(parents=True, exist_ok=True)
            Path(str(LOGS), f"{case.seed}-{side}.log").write_text(f"{case}\n{verdict}\n{verdict.said}")
    return trials


def count(name: str, trials: list[Trial], of: Callable[[Verdict], int], target: float) -> Result:
    faults: Counter[str] = Counter()
    for trial in trials:
        faults[trial.case.fault] += of(trial.ours)
    ours = ", ".join(f"{fault} {number}" for fault, number in (+faults).most_common())
    beside = f"bare {sum(of(trial.bare) for trial in trials)}" + f"; ours by fault: {ours}" * bool(ours)
    return Result(name, faults.total(), target, "", beside, digits=0)


def summary(cloud: str, trials: list[Trial]) -> Iterator[Result]:
    none = float("inf")
    yield count(f"{cloud}: resources finished before {len(trials)} kills", trials, lambda v: v.finished, none)
    yield count("  lost", trials, lambda v: len(v.lost), 0)
    yield count("  unsaved, and named by a run that stopped", trials, lambda v: len(v.named), none)
    yield count("  unsaved, and harmless: never used, or a delete", trials, lambda v: len(v.harmless), none)
    yield count("  duplicates", trials, lambda v: v.duplicates, 0)
    yield count("  lock free while the state lacked an object", trials, lambda v: v.unguarded, none)
    yield count(
        "  kills that needed a person", trials, lambda v: bool(v.person), none if cloud == "aws" else 0
    )
    ours, bare = Counter(t.ours.person for t in trials), Counter(t.bare.person for t in trials)
    for why in filter(None, dict((ours + bare).most_common())):
        yield Result("    for this reason", ours[why], none, "", f"bare {bare[why]}: {why}", digits=0)
    seconds = statistics.median(trial.bare.seconds for trial in trials)
    median = statistics.median(trial.ours.seconds for trial in trials)
    yield Result("  the next run (median)", median, none, "s", f"bare {seconds:.1f} s, on a busy machine")


def kills() -> Iterator[Result]:
    cases = [Case.of(seed) for seed in chosen_seeds()]
    groups = [[case for case in cases if case.setup == setup] for setup in sorted({c.setup for c in cases})]
    # Processes, because labs in one would share a moto, and the interpreter's lock.
    with ProcessPoolExecutor(JOBS, get_context("spawn")) as pool:
        trials = [
            each for done in pool.map(run_cases, sorted(groups, key=len, reverse=True)) for each in done
        ]
    stalls = [trial for trial in trials if trial.case.fault == "stall"]
    for cloud in CLOUDS:
        if killed := [t for t in trials if t.case.setup.cloud == cloud and t.case.fault != "stall"]:
            yield from summary(cloud, killed)
    yield count(f"wrong unlocks, in {len(stalls)} stalls", stalls, lambda v: v.wrong_unlock, 0)
    failed = sorted({case.seed for case in cases} - {trial.case.seed for trial in trials})
    yield Result("seeds that could not be judged", len(failed), 0, "", ",".join(map(str, failed)), digits=0)
