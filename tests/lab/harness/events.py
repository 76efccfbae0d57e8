"""The lab's record of every request and effect, and the verdicts drawn from it."""

import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .waiting import wait_until


@dataclass
class Event:
    """`kind` is "request" or an effect. For a request, `instance` is the caller; else the one affected."""

    kind: str
    instance: str | None = None
    detail: str = ""
    service: str = ""
    method: str = ""
    path: str = ""
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None
    status: int | None = None  # None while in flight, or when dropped without being applied
    time: float = field(default_factory=time.time)

    def __str__(self) -> str:
        clock = time.strftime("%H:%M:%S", time.gmtime(self.time)) + f"{self.time % 1:.3f}"[1:]
        what = self.kind
        if self.kind == "request":
            path = re.sub(r"(?i)^/subscriptions/.*/(virtualMachineScaleSets|locations/\w+)/", "", self.path)
            action = f"{self.query.get('comp', '')} {self.headers.get('x-ms-lease-action', '')}".strip()
            action = self.query.get("Action", action)
            what = f"{self.service} {self.method} {path} {action}".strip() + f" -> {self.status}"
        return f"{clock} [{self.instance or '-'}] {what} {self.detail}".rstrip()


class EventLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: list[Event] = []

    def add(self, kind: str, instance: str | None = None, detail: str = "", **fields: Any) -> Event:
        with self._lock:
            self._events.append(Event(kind, instance, detail, **fields))
            return self._events[-1]

    def find(self, kind: str | None = None, instance: str | None = None, since: float = 0) -> list[Event]:
        with self._lock:
            events = list(self._events)
        return [
            e for e in events if kind in (None, e.kind) and instance in (None, e.instance) and e.time >= since
        ]

    def requests(
        self,
        method: str | None = None,
        path: str = "",
        instance: str | None = None,
        service: str | None = None,
        since: float = 0,
    ) -> list[Event]:
        """`path` is a regular expression, searched for without regard to case."""
        return [
            e
            for e in self.find("request", instance, since)
            if method in (None, e.method) and service in (None, e.service) and re.search(path, e.path, re.I)
        ]

    def actions(self, action: str, instance: str | None = None) -> list[Event]:
        """Requests to AWS."""
        return [e for e in self.requests("POST", instance=instance) if e.query.get("Action") == action]

    def wait(self, kind: str, instance: str | None = None, since: float = 0, timeout: float = 60) -> Event:
        what = f"{kind} on instance {instance}" if instance else kind
        return wait_until(lambda: self.find(kind, instance, since), timeout, what)[0]

    def reimages(self) -> dict[str, int]:
        return dict(Counter(str(e.instance) for e in self.find("reimage_started")))

    def max_down(self) -> int:
        """An instance is down from an upgrade or reimage request until all its runners listen again."""
        down: set[str | None] = set()
        doomed: set[str | None] = set()  # listening means nothing while the machine is yet to be killed
        worst = 0
        for event in self.find():
            if event.kind in ("upgrade_started", "reimage_started"):
                down.add(event.instance)
                doomed.add(event.instance)
            elif event.kind in ("machine_killed", "operation_finished"):
                doomed.discard(event.instance)
            elif event.kind == "deleted":
                down.discard(event.instance)
            elif event.kind == "runners_listening" and event.instance not in doomed:
                down.discard(event.instance)
            worst = max(worst, len(down))
        return worst

    def jobs_killed(self) -> list[Event]:
        """Jobs that were lost, or aborted because their runner was stopped."""
        return self.find("job_killed")

    def text(self, last: int = 300) -> str:
        events = self.find()
        effects = [e for e in events[:-last] if e.kind != "request"]
        return "\n".join(map(str, effects + events[-last:]))
