"""One boot of a systemd-nspawn container, and processes inside it."""

import os
import re
import signal
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from . import cgroups
from .host import LabError, this_host

_NSPAWN = (
    "systemd-nspawn --quiet --boot --register=no --keep-unit --console=passive --notify-ready=yes "
    "--resolv-conf=off --timezone=off --link-journal=no --settings=no "
    "--system-call-filter=pidfd_getfd"  # a real machine has it, and nspawn by default does not
)
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def process_status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status; empty once the process is gone."""
    try:
        return dict(re.findall(r"(?m)^(\w+):\s*(.*)$", Path(f"/proc/{pid}/status").read_text()))
    except OSError:
        return {}


class Container:
    def __init__(self, disk: Path, hostname: str, cgroup: cgroups.Cgroup, mounts: list[str]) -> None:
        self.cgroup, self.leader = cgroup, 0
        self._log = disk.with_suffix(".log")
        machine = this_host().machine_prefix + uuid.uuid4().hex[:8]
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(f"\0{machine}")
        environment = {
            "PATH": SYSTEM_PATH,
            "NOTIFY_SOCKET": f"@{machine}",
            "SYSTEMD_NSPAWN_LOCK": "0",
            "SYSTEMD_NSPAWN_TMPFS_TMP": "0",  # /tmp is on the disk, as on an Azure image
            "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": str(int(cgroups.has_v2())),
        }
        command = [*_NSPAWN.split(), f"--directory={disk}", f"--machine={machine}", f"--hostname={hostname}"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                cgroup.wrap([*command, *mounts, "systemd.firstboot=off"]),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._await_message(b"X_NSPAWN_LEADER_PID=", 60)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def _await_message(self, wanted: bytes, seconds: int) -> None:
        self._notify.settimeout(0.1)
        for _ in range(seconds * 10):
            with suppress(TimeoutError):
                message = self._notify.recv(4096)
                if found := re.search(rb"X_NSPAWN_LEADER_PID=(\d+)", message):
                    self.leader = int(found[1])
                if wanted in message:
                    return
            if not self.running:
                break
        if not self.leader:
            raise LabError(f"the container did not boot:\n{self._log.read_text()}")

    def wait_booted(self) -> None:
        """A unit that hangs is the test's to notice: Azure would call the machine provisioned."""
        with self._notify:
            self._await_message(b"READY=1", 30)

    def kill(self) -> None:
        # Killing only its init lets nspawn remove what it keeps under /run.
        if self.running and self.leader:
            with suppress(ProcessLookupError):
                os.kill(self.leader, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        self.cgroup.destroy()
        self._process.wait()

    def enter(self, command: list[str]) -> list[str]:
        nsenter = f"/usr/bin/nsenter --target {self.leader} --mount --uts --ipc --pid --cgroup --root --wd"
        return self.cgroup.child("payload/lab-shell").wrap([*nsenter.split(), *command])


class InnerProcess(subprocess.Popen[str]):
    """nsenter forks, so `pid` is not the command's. Signals go to the command itself."""

    def command_pid(self) -> int | None:
        """As the host numbers it."""
        while self.poll() is None:
            for name in filter(str.isdigit, os.listdir("/proc")):
                status = process_status(int(name))
                if status.get("PPid") == str(self.pid) and len(status["NSpid"].split()) > 1:
                    return int(name)
        return None

    def send_signal(self, sig: int) -> None:
        if pid := self.command_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, sig)
        if sig in (signal.SIGCONT, signal.SIGKILL):  # nsenter stops whenever its child does
            super().send_signal(signal.SIGCONT)
