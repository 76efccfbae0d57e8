"""Runs inside a job, and prints its timings in milliseconds as one line of JSON."""

import json
import subprocess
import sys
import time


def timed(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return (time.perf_counter() - began) * 1000


def plan(variable: str) -> None:
    timed("terraform", "plan", "-out=plan", f"-var={variable}={time.time_ns()}")


def paired(variable: str, rounds: int) -> dict[str, list[float]]:
    """Each round applies the same kind of saved plan both ways, taking turns to go first."""
    times: dict[str, list[float]] = {"ours": [], "bare": [], "show": []}
    commands = {
        "ours": ["launchpadctl", "apply", "--require-supervisor", "--"],
        "bare": ["terraform", "apply"],
    }
    for number in range(rounds):
        for name in sorted(commands, reverse=number % 2 == 0):
            plan(variable)
            if name == "bare":
                times["show"].append(timed("terraform", "show", "-json", "plan"))
            times[name].append(timed(*commands[name], "plan"))
    return times


if __name__ == "__main__":
    print(json.dumps(paired(sys.argv[1], int(sys.argv[2]))))
