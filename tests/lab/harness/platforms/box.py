"""A container with no systemd and no root: its own processes, host name and /run, and Launchpad installed."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Mapping

from ..cgroups import Cgroup
from ..host import CACHE, stage
from ..waiting import wait_until

USER = 65534
PATH = f"/usr/local/bin:{CACHE}/bin:/usr/bin:/bin"
_DROP = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
_ENTER = """set -e
hostname "$1"; mount --bind "$2" /run; mount --bind "$3" /usr/local; mount -t tmpfs none /var/lib; cd "$4"
shift 4; exec "$@"
"""


def own(folder: Path) -> None:
    for path in (folder, *folder.rglob("*")):
        if path.is_symlink() or path.is_dir() or path.stat().st_nlink == 1:
            os.lchown(path, USER, USER)


class Box:
    """`folder` holds its `home`, at the same path inside, and what it sees as /run."""

    def __init__(self, folder: Path, cgroup: Cgroup, host_name: str, env: Mapping[str, str]) -> None:
        self.folder, self.home, self.host_name, self._cgroup = folder, folder / "home", host_name, cgroup
        self.env = {"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8", **env}
        for path in (self.home, folder / "run"):
            path.mkdir(parents=True)
        self.pid = 0

    def start(self, script: str) -> None:
        own(self.home)
        places = [self.host_name, str(self.folder / "run"), str(stage() / "usr/local"), str(self.home)]
        command = [
            "unshare",
            "--pid",
            "--uts",
            "--fork",
            "--mount-proc",
            "/bin/sh",
            "-c",
            _ENTER,
            "sh",
            *places,
        ]
        with (self.folder / "log").open("w") as log:
            self._outer = subprocess.Popen(
                self._cgroup.wrap([*command, *_DROP, "bash", "-c", script]),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: not self.alive or self._find_first(), 30, "the container to start")

    def _find_first(self) -> bool:
        with suppress(OSError, ValueError):
            self.pid = int(Path(f"/proc/{self._outer.pid}/task/{self._outer.pid}/children").read_text())
            return f"Uid:\t{USER}" in Path(f"/proc/{self.pid}/status").read_text()
        return False

    @property
    def alive(self) -> bool:
        return self._outer.poll() is None

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def spawn(self, script: str, env: Mapping[str, str] | None = None) -> "subprocess.Popen[str]":
        enter = ["nsenter", f"--target={self.pid}", "--pid", "--mount", "--uts", "--wd"]
        return subprocess.Popen(
            self._cgroup.wrap([*enter, *_DROP, "bash", "-ec", script]),
            env=self.env | dict(env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            stderr=subprocess.STDOUT,
        )

    def run(self, script: str, env: Mapping[str, str] | None = None, code: int | None = 0) -> str:
        process = self.spawn(script, env)
        said = process.communicate(timeout=180)[0]
        assert code in (None, process.returncode), f"{script} ended with {process.returncode}:\n{said}"
        return said

    def pids(self, word: str) -> list[int]:
        """Its processes that have this among their first two words."""
        found = []
        for pid in self._cgroup.pids():
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:2]
                if word in [os.path.basename(each) for each in words]:
                    found.append(pid)
        return found

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._outer.wait()
