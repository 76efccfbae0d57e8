"""What a process uses, as the kernel counts it. Process ids are the host's."""

import os
from pathlib import Path

from .container import process_status


def memory_kib(pid: int, field: str = "VmRSS") -> int:
    return int(process_status(pid)[field].split()[0])


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid: int) -> float:
    """Of its threads, to the nanosecond: clock ticks are too coarse for an idle process."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
