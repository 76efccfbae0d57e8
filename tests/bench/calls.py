"""The cloud calls of a whole rollout, as the simulation counts them against Azure's documented budgets."""

import json
import os
import subprocess
from typing import Iterator, Sequence

from harness.host import REPOSITORY
from harness.web import Json
from result import Result

SIZES = sorted(map(int, os.environ.get("LAUNCHPAD_BENCH_FLEETS", "10 100 1000").split()))


def simulate(*arguments: object) -> Json:
    """It exits with 1 for a budget that is overspent, which the rows show, or for a broken promise."""
    command = [str(REPOSITORY / "tools/test"), "sim", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=3 * 3600)
    if len(lines := done.stdout.splitlines()) != 1:
        raise RuntimeError(f"the simulation {arguments} failed:\n{done.stdout}")
    return dict(json.loads(lines[0]))


def each_instance_hour(report: Json) -> float:
    total = sum(report["budgets"][name]["calls"] for name in ("all_reads", "all_writes"))
    return float(total / report["instances"] / (report["minutes"] / 60))


def judge(reports: Sequence[Json]) -> Iterator[Result]:
    """Each fleet's rate is held to the smallest fleet's."""
    for report in reports:
        fleet, budgets = f"{report['instances']} instances", report["budgets"]
        fullest = max(budgets, key=lambda name: float(budgets[name]["peak_share"]))
        target = float("inf") if report is reports[0] else each_instance_hour(reports[0])
        beside = f"a rollout of {report['minutes'] / 60:.1f} h"
        yield Result(f"{fleet}, calls throttled", report["throttled"], 0, "", beside, digits=0)
        yield Result(f"{fleet}, fullest budget", budgets[fullest]["peak_share"] * 100, 50, "%", fullest)
        yield Result(f"{fleet}, calls each instance-hour", each_instance_hour(report), target, "", "")


def calls() -> Iterator[Result]:
    return judge([simulate("--calls", size) for size in SIZES])
