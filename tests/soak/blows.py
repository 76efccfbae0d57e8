"""Seeded kills and power cuts. They spare one instance's supervisor, so that its growth can be measured."""

import os
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from harness import Instance, Lab
from support import COORDINATOR, SUPERVISOR

PROCESSES = {
    "supervisor": SUPERVISOR,
    "coordinator": COORDINATOR,
    "terraform": "terraform",
    "run process": "launchpad-run",
}
KINDS = [*PROCESSES, "power"]
WEIGHTS = [2, 4, 2, 2, 1]
GAP = (2.0, 12.0)
PATIENCE = 10


@dataclass
class Blow:
    kind: str
    instance: Instance
    time: float
    folder: str  # where the process worked, which tells whose it was


class Blows:
    def __init__(self, lab: Lab, seed: str, observer: Instance) -> None:
        self.dealt: list[Blow] = []
        self._lab, self._chance, self._observer = lab, random.Random(seed), observer
        # A stream of its own: how often it is drawn from depends on timing.
        self._retries = random.Random(f"{seed} retries")
        self._draw()

    def _draw(self) -> None:
        self._misses = 0
        self._kind = self._chance.choices(KINDS, WEIGHTS)[0]
        self._due, self._pick = time.time() + self._chance.uniform(*GAP), self._chance.random()

    def _targets(self) -> list[tuple[Instance, int]]:
        spared = self._observer if self._kind in ("supervisor", "power") else None
        instances = [each for each in self._lab.instances if each.running and each is not spared]
        if self._kind == "power":
            return [(each, 0) for each in instances]
        return [(each, pid) for each in instances for pid in each.pids(PROCESSES[self._kind])]

    def tick(self) -> None:
        """With no such process, it looks again after a random while, so as not to hit only starts."""
        if time.time() < self._due:
            return
        if not (targets := self._targets()):
            self._due = time.time() + self._retries.uniform(0, 3)
            self._misses += 1
            if self._misses == PATIENCE:
                self._draw()
            return
        instance, pid = targets[int(self._pick * len(targets))]
        folder = ""
        with suppress(OSError):
            folder = os.readlink(f"/proc/{pid}/cwd")
        self.dealt.append(Blow(self._kind, instance, time.time(), folder))
        self._lab.events.add("blow", instance.id, self._kind)
        if self._kind == "power":
            instance.reboot()
        else:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._draw()
