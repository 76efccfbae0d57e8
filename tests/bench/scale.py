"""What `recover` costs with a large state and a long journal, beside a quarter of each."""

import json
import time
from typing import Iterator

from harness import Lab
from harness.backends import lock_info
from harness.host import PYTHON, stage
from project import QUICK, Project
from result import Result

LEDGER_STORE = "app.tfstate.launchpad"
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def plant(lab: Lab, resources: int) -> None:
    """A dead run that created them all, and a state of 10 kB each that lacks every tenth."""
    attributes = {f"attribute_{n}": "x" * 80 for n in range(110)}
    instances = [
        {"index_key": n, "attributes": attributes | {"id": f"id-{n}"}} for n in range(resources) if n % 10
    ]
    resource = {"mode": "managed", "type": "thing", "name": "many", "instances": instances}
    lab.backend.put(json.dumps({"version": 4, "serial": 1, "lineage": "a", "resources": [resource]}).encode())
    lab.backend.lock(held := lock_info("runner@gone"))
    claim = {"at": held["Created"], "ended_at": held["Created"], "lock_id": held["ID"], "journal": True}
    lab.states.put(f"{LEDGER_STORE}/ledger.json", json.dumps({"format": 1, "claims": {"run": claim}}))
    for segment, first in enumerate(range(0, resources, 200)):
        lines: list[dict[str, object]] = [{"format": 1, "run": "run"}]
        for n in range(first, min(first + 200, resources)):
            event = {"action": "create", "address": f"thing.many[{n}]"}
            lines += [{"event": "started", **event}, {"event": "done", "id": f"id-{n}", **event}]
        lab.states.put(
            f"{LEDGER_STORE}/journals/run/{segment}.jsonl", "".join(json.dumps(line) + "\n" for line in lines)
        )


def cost(resources: int) -> tuple[float, float, float]:
    """Seconds, peak MiB and the state's MB. No engine is on PATH, so its own time is left out."""
    with Lab(instances=0) as lab:
        project = Project(lab, QUICK)
        plant(lab, resources)
        recover = [f"{stage()}/usr/local/bin/launchpadctl", "recover", "--yes", "--json"]
        began = time.monotonic()
        done = project.run(["env", "PATH=/nonexistent", PYTHON, "-c", PEAK, *recover])
        seconds = time.monotonic() - began
        report = json.loads(done.stdout)
        if not report["lock"]["kept"] or len(report["findings"]) != resources // 10:
            raise RuntimeError(done.stderr)
        return seconds, int(done.stderr.split()[-1]) / 1024, len(lab.backend.get() or b"") / 1e6


def scale() -> Iterator[Result]:
    small, large = cost(2500), cost(10_000)
    for index, (what, unit) in enumerate([("time", "s"), ("memory", "MiB")]):
        beside = f"{large[index]:.1f} {unit} for {large[2]:.0f} MB and 10,000 resources"
        beside += f"; {small[index]:.1f} {unit} for a quarter"
        yield Result(
            f"recover's {what}, at four times the size", large[index] / small[index], 5, "times", beside
        )
