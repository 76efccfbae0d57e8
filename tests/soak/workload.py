"""The soak's jobs, in lanes that each run one at a time, as a workflow's concurrency group does."""

import itertools
import random
import time
from dataclasses import dataclass
from pathlib import Path

from harness import STATE_KEY, Job, Lab
from support import APPLY

RECOVER = {"recover.py": (Path(__file__).parent / "recover.py").read_text()}
SLOW = """
variable "seconds" { default = 0 }
resource "terraform_data" "slow" {
  triggers_replace = var.revision
  depends_on       = [terraform_data.first]
  provisioner "local-exec" { command = "sleep ${var.seconds}" }
}
"""


@dataclass
class Entry:
    job: Job
    key: str | None
    submitted: float
    ended: float = float("inf")
    locked_before: bool = False


class Lane:
    """Jobs that touch no state."""

    key: str | None = None
    rest = (0.5, 4.0)

    def __init__(self, lab: Lab, seed: str) -> None:
        self.lab, self.chance = lab, random.Random(seed)
        self.entries: list[Entry] = []
        self._due = 0.0

    @property
    def busy(self) -> bool:
        return bool(self.entries) and not self.entries[-1].job.result

    @property
    def failed(self) -> bool:
        return bool(self.entries) and self.entries[-1].job.result not in (None, "succeeded")

    def submit(self) -> Job:
        nap = f"sleep {self.chance.uniform(0, 5):.1f}"
        step = self.chance.choice([nap, f"launchpadctl run -- {nap}", f"launchpadctl status && {nap}"])
        return self.lab.submit([step], checkout=False)

    def start(self) -> None:
        locked, now = bool(self.key and self.lab.locked(self.key)), time.time()
        self.entries.append(Entry(self.submit(), self.key, now, locked_before=locked))

    def tick(self, more: bool) -> None:
        if self.busy:
            return
        if self.entries and self.entries[-1].ended > time.time():
            self.entries[-1].ended = time.time()
            self._due = time.time() + self.chance.uniform(*self.rest)
        if more and time.time() >= self._due:
            self.start()


class ApplyLane(Lane):
    """Applies to a state of its own."""

    rest = (3.0, 12.0)

    def __init__(self, lab: Lab, seed: str, key: str) -> None:
        super().__init__(lab, seed)
        self.key, self.wanted = key, ""
        self._revisions = (f"r{number}" for number in itertools.count(1))

    def steps(self) -> list[str]:
        self.wanted = next(self._revisions)
        return ["terraform init >/dev/null", *["/usr/bin/python3 recover.py"] * self.failed, APPLY]

    def submit(self) -> Job:
        steps = self.steps()
        values = {"revision": self.wanted, "seconds": round(self.chance.uniform(0, 4), 1)}
        return self.lab.submit(
            steps, config="plain", key=self.key, vars=values, files=RECOVER | {"slow.tf": SLOW}
        )

    def stored(self) -> str:
        return str(self.lab.resources(str(self.key))["terraform_data.gated"]["input"]["value"])


class FleetLane(ApplyLane):
    """Applies that change the fleet's own model, and so start rollouts."""

    rest = (15.0, 45.0)

    def __init__(self, lab: Lab, seed: str) -> None:
        super().__init__(lab, seed, STATE_KEY)

    def submit(self) -> Job:
        steps = self.steps()
        values = {"custom_data": self.wanted, "after_seconds": round(self.chance.uniform(0, 3), 1)}
        return self.lab.submit(steps, vars=values, files=RECOVER)

    def stored(self) -> str:
        return str(self.lab.resources()["terraform_data.after"]["input"]["value"])
