"""A real server that the lab starts, and that picks its own loopback port."""

import functools
import re
import subprocess
from pathlib import Path

from .waiting import wait_until


class Service:
    """`announcement` finds the port in its output, which goes to `log`."""

    def __init__(self, command: list[str], env: dict[str, str], log: Path, announcement: str) -> None:
        self._log, self._announcement = log, announcement
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @functools.cached_property
    def port(self) -> int:
        def announced() -> re.Match[str] | None:
            if self._process.poll() is not None:
                raise RuntimeError(f"{self._log.stem} exited:\n{self._log.read_text()}")
            return re.search(self._announcement, self._log.read_text())

        return int(wait_until(announced, 120, f"{self._log.stem} to listen")[1])
