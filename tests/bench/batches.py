"""Rollouts in batches and with a surge, in the simulation."""

import os
from typing import Iterator

from calls import simulate
from result import Result

SIZES = sorted(map(int, os.environ.get("LAUNCHPAD_BENCH_FLEETS", "100 1000").split()))
DAY_SIZE = 6


def job_sets(size: int) -> int:
    """One long job decides a rollout's length, so runs vary widely. A large fleet is slow to simulate."""
    return 100 if size <= 100 else 20


def speed(size: int) -> Iterator[Result]:
    runs = [simulate("--speed", jobs, size) for jobs in range(1, job_sets(size) + 1)]
    ours, rolling, least, kills = (
        sum(run[key] for run in runs) / len(runs)
        for key in ("seconds", "rolling_seconds", "least_seconds", "rolling_kills")
    )
    ratios = sorted(run["seconds"] / run["least_seconds"] for run in runs)
    beside = (
        f"a rolling upgrade takes {rolling / 60:.1f} min and kills {kills:.0f} jobs. Waiting for those takes "
        f"{least / 60:.1f} min. Single runs took {ratios[0]:.2f} to {ratios[-1]:.2f} times that"
    )
    yield Result(
        f"{size} instances in batches", ours / 60, max(1.5 * rolling, 1.1 * least) / 60, "min", beside
    )
    others = [simulate(cloud, 1, size) for cloud in ("--uneven", "--quick")]
    throttled = sum(run["throttled"] for run in runs + others)
    yield Result(
        f"{size} instances, calls throttled",
        throttled,
        0,
        "",
        "with uneven and quick operations too",
        digits=0,
    )


def batches() -> Iterator[Result]:
    for size in SIZES:
        yield from speed(size)
    quiet, plain, surge = (simulate("--day", kind, DAY_SIZE) for kind in ("fixed", "rollout", "surge"))
    beside = (
        f"{plain['all_waits'] / 60:.0f} min with a rollout and no surge. "
        f"The spares cost {surge['instance_hours'] - quiet['instance_hours']:.1f} h"
    )
    yield Result(
        "a day's waits with a surge", surge["all_waits"] / 60, quiet["all_waits"] / 60, "min", beside
    )
