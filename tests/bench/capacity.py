"""A generated day of jobs, replayed in the simulation on fixed fleets and on ones that follow the jobs."""

from typing import Iterator

from calls import simulate
from result import Result

LARGEST, SMALLER = 10, 6


def capacity() -> Iterator[Result]:
    """The fleet that follows the jobs must cost less than the one that is always at its maximum."""
    full = float("inf")
    for metric, size in (("fixed", LARGEST), ("fixed", SMALLER), ("jobs", LARGEST), ("busy", LARGEST)):
        day = simulate("--day", metric, size)
        name = (
            f"a day on {size} fixed instances"
            if metric == "fixed"
            else f"a day on 1 to {size}, metric = {metric}"
        )
        beside = (
            f"{day['jobs']} jobs wait {day['mean_wait']} s on average, and 95% at most {day['wait_95']} s"
        )
        yield Result(name, day["instance_hours"], float("inf") if metric == "fixed" else full, "h", beside)
        full = day["instance_hours"] if (metric, size) == ("fixed", LARGEST) else full
