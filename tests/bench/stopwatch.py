"""Runs inside a job, and prints its timings in milliseconds as one line of JSON."""

import json
import subprocess
import sys
import time
from pathlib import Path

# The wrapper's own start-up counts against Launchpad.
TIMED_ENGINE = '#!/bin/bash\na=$EPOCHREALTIME; terraform "$@" || exit; echo "$a $EPOCHREALTIME" >>spent\n'


def timed(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return (time.perf_counter() - began) * 1000


def plan(variable: str) -> None:
    timed("terraform", "plan", "-out=plan", f"-var={variable}={time.time_ns()}")


def paired(rounds: int = 40) -> dict[str, list[float]]:
    """Each round applies the same kind of saved plan both ways, taking turns to go first."""
    times: dict[str, list[float]] = {"ours": [], "bare": [], "show": []}
    commands = {
        "ours": ["launchpadctl", "apply", "--require-supervisor", "--"],
        "bare": ["terraform", "apply"],
    }
    for number in range(rounds):
        for name in sorted(commands, reverse=number % 2 == 0):
            plan("revision")
            if name == "bare":
                times["show"].append(timed("terraform", "show", "-json", "plan"))
            times[name].append(timed(*commands[name], "plan"))
    return times


def inside(rounds: int = 9) -> dict[str, list[float]]:
    """With azurerm, two runs differ by more than the target. So subtract the engine's time in each."""
    Path("engine").write_text(TIMED_ENGINE)
    Path("engine").chmod(0o755)
    times: dict[str, list[float]] = {"added": [], "engine": []}
    for _ in range(rounds):
        plan("custom_data")
        Path("spent").write_text("")
        total = timed("launchpadctl", "apply", "--require-supervisor", "--engine=./engine", "--", "plan")
        spans = [line.split() for line in Path("spent").read_text().splitlines()]
        times["engine"].append(sum(float(end) - float(start) for start, end in spans) * 1000)
        times["added"].append(total - times["engine"][-1])
    return times


if __name__ == "__main__":
    print(json.dumps(paired() if sys.argv[1] == "paired" else inside()))
