"""Waiting for a condition, and gates that make a step or a resource wait for the test."""

import time
from pathlib import Path
from typing import Callable, TypeVar

T = TypeVar("T")


def wait_until(predicate: Callable[[], T | None], timeout: float = 30, what: str = "a condition") -> T:
    """Return the predicate's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        if value := predicate():
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


class Gate:
    """A file with the same path on the host and in every instance. `step` blocks until `open()`."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.step = f"touch {path}.reached; until [ -e {path} ]; do sleep 0.05; done"

    @property
    def reached(self) -> bool:
        return Path(f"{self.path}.reached").exists()

    def wait_reached(self, timeout: float = 60) -> None:
        wait_until(lambda: self.reached, timeout, f"something to reach {self.path}")

    def open(self) -> None:
        Path(self.path).touch()
