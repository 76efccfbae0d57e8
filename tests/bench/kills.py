"""Stops a real apply at seeded moments, and recovers it three ways: Launchpad, `force-unlock` and a timer.

The baselines get a copy of the state and lock that the fault left, under a key of their own.
Verdicts come from moto's own list of objects, from the states, and from whether the holder was alive.
"""

import json
import os
import random
import re
import signal
import statistics
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Iterator

from harness import Lab, wait_until
from harness.backends import KEY
from harness.host import this_host
from harness.web import Json
from project import AWS, Project, addresses
from result import Result
from support import await_supervisors

SEEDS = int(os.environ.get("LAUNCHPAD_BENCH_SEEDS", 50))
FAULTS = ["process"] * 6 + ["machine"] * 3 + ["stall"]
EXPIRY = 10
WAVES, WIDTH = 4, 5
WAVE = """
resource "aws_vpc_dhcp_options" "w{wave}" {{
  count       = {width}
  domain_name = "w{wave}-${{count.index}}.test"
  depends_on  = [{before}]
}}
resource "random_id" "w{wave}" {{
  byte_length = 4
  depends_on  = [aws_vpc_dhcp_options.w{wave}]
}}
"""
MAIN = AWS + "".join(
    WAVE.format(wave=n, width=WIDTH, before=f"random_id.w{n - 1}" if n else "") for n in range(WAVES)
)


@dataclass
class Score:
    wrong_unlocks: int = 0
    lost: int = 0
    duplicates: int = 0
    seconds: list[float] = field(default_factory=list)


@dataclass
class Wreck:
    fault: str
    state: bytes
    lock: Json
    objects: dict[str, str]
    lock_age: float
    ended: float


def objects() -> dict[str, str]:
    """The address that each object in the cloud was made for, by id."""
    listing = this_host().moto.query("ec2", "DescribeDhcpOptions")
    found = {}
    for item in listing.split("<dhcpOptionsId>")[1:]:
        if name := re.search(r"w(\d)-(\d)\.test", item):
            found[item.partition("<")[0]] = f"aws_vpc_dhcp_options.w{name[1]}[{name[2]}]"
    return found


def judge(lab: Lab, score: Score, wreck: Wreck, earlier: set[str], said: str) -> None:
    kept = set(addresses(lab.backend.state()).values())
    score.lost += sum(id not in kept and name not in said for id, name in wreck.objects.items())
    score.duplicates += sum(
        name in wreck.objects.values() for id, name in objects().items() if id not in earlier
    )


def cause(lab: Lab, project: Project, fault: str, chance: random.Random) -> tuple[Wreck, Any]:
    """After a seeded number of Terraform's events, or before the first."""
    project.tf("plan -out=plan")
    client = project.spawn(project.apply_command("-no-color plan"))
    lock = wait_until(lab.backend.holder, 60, "the lock")
    (pid,) = project.engine_pids()
    events = max(0, chance.randrange(-6, 2 * WAVES * (WIDTH + 1) - 3))
    for _ in range(events):
        next(line for line in client.stdout or [] if "Creati" in line)
    time.sleep(chance.uniform(0, 0.01 if events else 0.5))
    if fault == "machine":
        lab.instance(0).power_off()
    else:
        os.kill(pid, signal.SIGSTOP if fault == "stall" else signal.SIGKILL)
    age = time.time() - datetime.fromisoformat(re.sub(r"\.\d+Z", "+00:00", lock["Created"])).timestamp()
    return Wreck(fault, lab.backend.get() or b"", lock, {}, age, time.monotonic()), client


def follow_advice(project: Project, report: Json) -> None:
    """A person who does as `recover` says: looks for each thing listed, and imports what is there."""
    listed = {name for f in report["findings"] for name in [f["address"], *f.get("unstarted", [])]}
    blocks = [
        f'import {{\n  to = {name}\n  id = "{id}"\n}}\n' for id, name in objects().items() if name in listed
    ]
    project.write("found.tf", "".join(blocks))
    runs = [word for run in {finding["run"] for finding in report["findings"]} for word in ("--dismiss", run)]
    if runs:
        project.recover("--yes", *runs, "--reason", "looked for each")


def with_launchpad(
    lab: Lab, project: Project, wreck: Wreck, client: Any, score: Score, freed: list[float]
) -> None:
    if wreck.fault == "process":
        wait_until(lambda: lab.backend.holder() is None, 60, "the lock to be freed")
        freed.append(time.monotonic() - wreck.ended)
        client.wait()
    time.sleep(0.3)  # a request that was on its way may still land
    wreck.objects = objects()
    if wreck.fault == "machine":
        lab.instance(0).power_on()
        await_supervisors(lab)
    report = project.recover("--yes")
    if wreck.fault == "stall":
        time.sleep(max(0, EXPIRY - wreck.lock_age))
        score.wrong_unlocks += lab.backend.holder() != wreck.lock
        os.kill(project.engine_pids()[0], signal.SIGCONT)
        client.communicate()
    elif report["lock"]:
        print(f"a person had to release: {report['lock']['evidence']}", file=sys.stderr)
        report = project.recover("--yes", "--release", report["lock"]["id"] or "anonymous")
    follow_advice(project, report)
    applied = project.apply()
    if applied.returncode != 0:
        raise RuntimeError(f"{report}\n{applied.stdout}{applied.stderr}")
    if wreck.fault != "stall":
        score.seconds.append(time.monotonic() - wreck.ended)
    judge(lab, score, wreck, set(wreck.objects), json.dumps(report["findings"]))


def with_script(lab: Lab, project: Project, wreck: Wreck, forced: Score, timed: Score) -> None:
    """A timer does what the script does, once the lock is EXPIRY old. So one run scores both."""
    if wreck.state:
        lab.backend.put(wreck.state)
    lab.backend.lock(wreck.lock)
    earlier, began = set(objects()), time.monotonic()
    said = project.tf(f"force-unlock -force {wreck.lock['ID']}").stdout
    wrong = wreck.fault == "stall" and lab.backend.holder() is None
    said += project.tf("apply -auto-approve").stderr
    seconds = time.monotonic() - began
    for score, wait in ((forced, 0), (timed, max(0, EXPIRY - wreck.lock_age))):
        score.wrong_unlocks += wrong
        if wreck.fault != "stall":
            score.seconds.append(wait + seconds)
        judge(lab, score, wreck, earlier, said)


def start_afresh(lab: Lab, project: Project, key: str) -> None:
    lab.backend.key = key
    project.write("backend.tf", lab.backend.block())
    project.write("found.tf", "")
    project.tf("init -reconfigure")


def kills() -> Iterator[Result]:
    ours, forced, timed = Score(), Score(), Score()
    freed: list[float] = []
    with Lab(launchpad=True, runners=1, backend="s3") as lab:
        await_supervisors(lab)
        project, outside = Project(lab, MAIN, lab.instance(0)), Project(lab, MAIN)
        for seed in range(SEEDS):
            start_afresh(lab, project, f"{seed}/{KEY}")
            wreck, client = cause(lab, project, FAULTS[seed % len(FAULTS)], random.Random(seed))
            with_launchpad(lab, project, wreck, client, ours, freed)
            start_afresh(lab, outside, f"{seed}/script/{KEY}")
            with_script(lab, outside, wreck, forced, timed)
            for id in objects():
                this_host().moto.query("ec2", "DeleteDhcpOptions", DhcpOptionsId=id)
            print(
                f"seed {seed}: {wreck.fault}, {len(wreck.objects)} objects, {ours.lost} lost", file=sys.stderr
            )
    for name, measure in [
        ("wrong_unlocks", "wrong unlocks"),
        ("lost", "resources lost without a word"),
        ("duplicates", "duplicates created"),
    ]:
        beside = f"force-unlock {getattr(forced, name)}, timer {getattr(timed, name)}"
        yield Result(f"{measure}, {SEEDS} faults", getattr(ours, name), 0, "", beside)
    medians = [statistics.median(score.seconds) for score in (ours, forced, timed)]
    yield Result(
        "to the next clean apply (median)",
        medians[0],
        float("inf"),
        "s",
        "force-unlock {1:.1f} s, timer {2:.1f} s".format(*medians),
    )
    yield Result(
        "a killed process's lock is free (worst)",
        max(freed),
        5,
        "s",
        f"median {statistics.median(freed):.2f} s",
    )
