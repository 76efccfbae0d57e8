"""ARM's asynchronous operations: they run on, whatever becomes of the caller."""

import threading
import traceback
import uuid
from typing import Callable

from .events import EventLog
from .vm import timestamp
from .web import Json


class OperationFailed(Exception):
    def __init__(self, code: str, message: str = "The operation failed.") -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


class Operation:
    def __init__(self, events: EventLog, work: Callable[[], Json | None]) -> None:
        self.id = str(uuid.uuid4())
        self.document: Json = {"startTime": timestamp(), "status": "InProgress", "name": self.id}
        self.done, self.worked = threading.Event(), threading.Event()  # as reported, and in truth
        threading.Thread(target=self._run, args=(events, work), daemon=True).start()

    def _run(self, events: EventLog, work: Callable[[], Json | None]) -> None:
        outcome: Json = {"status": "Succeeded"}
        try:
            if output := work():
                outcome["properties"] = {"output": output}
        except OperationFailed as failure:
            status = "Canceled" if failure.code == "OperationPreempted" else "Failed"
            outcome = {"status": status, "error": {"code": failure.code, "message": failure.message}}
        except Exception as error:
            events.add("harness_error", detail=traceback.format_exc())
            outcome = {"status": "Failed", "error": {"code": "LabError", "message": str(error)}}
        self._end(outcome)
        self.worked.set()

    def _end(self, outcome: Json) -> None:
        if not self.done.is_set():
            self.document = self.document | outcome | {"endTime": timestamp()}
        self.done.set()

    def preempt(self) -> None:
        message = "Operation execution has been preempted by a more recent operation."
        self._end({"status": "Canceled", "error": {"code": "OperationPreempted", "message": message}})

    def wait(self, timeout: float = 120) -> None:
        if not self.done.wait(timeout):
            raise TimeoutError(f"operation {self.id} still runs after {timeout:g} s")
        if "error" in self.document:
            raise OperationFailed(**self.document["error"])
