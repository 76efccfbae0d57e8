"""Azure's notices of maintenance. Every instance of the set sees every event."""

import threading
import time
import uuid
from dataclasses import dataclass, field
from email.utils import formatdate

from .events import EventLog
from .instance import Instance
from .web import Json, oauth_error


@dataclass
class Notice:
    kind: str
    instances: list[Instance]
    due: float
    id: str = field(default_factory=lambda: str(uuid.uuid4()).upper())
    decided: threading.Event = field(default_factory=threading.Event)
    started: bool = False


class ScheduledEvents:
    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._notices: list[Notice] = []
        self._incarnation = 0
        self.approval_starts = True  # or the event still waits for other tenants

    def announce(self, kind: str, instances: list[Instance], seconds: float) -> Notice:
        """It happens after that time, or as soon as any instance approves it.

        One that restarts the machine stays listed afterwards, as Azure's does for about ten minutes.
        """
        notice = Notice(kind, instances, int(time.time() + seconds))
        self._notices = [*self._notices, notice]
        self._incarnation += 1
        threading.Thread(target=self._carry_out, args=(notice,), daemon=True).start()
        return notice

    def cancel(self, notice: Notice) -> None:
        self._notices = [other for other in self._notices if other is not notice]
        self._incarnation += 1
        notice.decided.set()

    def close(self) -> None:
        for notice in self._notices:
            self.cancel(notice)

    def _carry_out(self, notice: Notice) -> None:
        notice.decided.wait(notice.due - time.time())
        if notice not in self._notices:
            return
        notice.started = True
        self._incarnation += 1
        for instance in [] if notice.kind == "Freeze" else notice.instances:
            self._events.add("evicted", instance.id, notice.kind)
            instance.power_off()
        if notice.kind not in ("Reboot", "Redeploy"):
            return self.cancel(notice)
        for instance in notice.instances:
            if notice.kind == "Redeploy" and instance.vm.model.ephemeral:
                instance.wipe()
            else:
                instance.power_on()

    def document(self) -> Json:
        events = [
            {
                "EventId": notice.id,
                "EventType": notice.kind,
                "ResourceType": "VirtualMachine",
                "Resources": [instance.vm.name for instance in notice.instances],
                "EventStatus": "Started" if notice.started else "Scheduled",
                "NotBefore": "" if notice.started else formatdate(notice.due, usegmt=True),
                "Description": "",
                "EventSource": "Platform",
                "DurationInSeconds": -1,
            }
            for notice in self._notices
        ]
        return {"DocumentIncarnation": self._incarnation, "Events": events}

    def approve(self, body: Json, caller: str) -> None:
        known = {notice.id: notice for notice in self._notices}
        wanted = [each.get("EventId") for each in body.get("StartRequests") or [{}]]
        if not all(each in known for each in wanted):
            raise oauth_error(400, "invalid_request", "The request names no scheduled event.")
        for each in wanted:
            self._events.add("approved", caller, known[each].kind)
            if self.approval_starts:
                known[each].decided.set()
