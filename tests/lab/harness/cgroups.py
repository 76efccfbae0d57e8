"""Control groups that keep instances apart, and let the lab end exactly what it started."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_TOP = Path("/sys/fs/cgroup")


def _hierarchies() -> list[Path]:
    """Where systemd tracks processes: the one v2 tree, or up to two on a hybrid host."""
    if (_TOP / "cgroup.controllers").exists():
        return [_TOP]
    return [path for path in (_TOP / "unified", _TOP / "systemd") if (path / "cgroup.procs").exists()]


def has_v2() -> bool:
    return any((path / "cgroup.controllers").exists() for path in _hierarchies())


class Cgroup:
    def __init__(self, name: str) -> None:
        self.name = name
        self._folders = [top / name for top in _hierarchies()]

    def child(self, name: str) -> "Cgroup":
        return Cgroup(f"{self.name}/{name}")

    def wrap(self, command: list[str]) -> list[str]:
        """The command, changed so that it joins this group before it runs."""
        joins = "".join(f"echo $$ >{folder}/cgroup.procs && " for folder in self._folders)
        for folder in self._folders:
            folder.mkdir(parents=True, exist_ok=True)
        return ["/bin/sh", "-c", joins + 'exec "$@"', "sh", *command]

    def pids(self) -> set[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self._folders[0]):
            with suppress(OSError):
                found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
        return found - {0}

    def destroy(self) -> None:
        deadline = time.monotonic() + 20
        while any(top.exists() for top in self._folders):
            if time.monotonic() > deadline:
                raise TimeoutError(f"cgroup {self.name} will not empty")
            for pid in self.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for top in self._folders:
                for folder, _, _ in os.walk(top, topdown=False):
                    with suppress(OSError):
                        os.rmdir(folder)
            time.sleep(0.005)
