"""Fault injection for the simulated services: "arm", "blob", "imds", "login", "aws" and "state"."""

import re
import threading
from dataclasses import dataclass, field
from typing import Callable, Literal

from . import github_documents
from .aws.wire import aws_error
from .events import Event
from .waiting import wait_until
from .web import Refusal, Request, Response, arm_error, blob_error, oauth_error

Action = Literal["reject", "drop", "drop_reply", "delay", "hold", "hold_reply", "fail_operation"]


@dataclass
class Fault:
    action: Action
    method: str | None
    path: str
    count: int | None
    skip: int
    instance: str | None
    service: str | None
    status: int
    code: str
    seconds: float
    retry_after: int | None
    when: Callable[[Request], bool] | None
    hits: int = 0
    released: threading.Event = field(default_factory=threading.Event)

    def release(self) -> None:
        """Let held requests go on, and match no more."""
        self.released.set()

    def wait_hit(self, timeout: float = 60, hits: int = 1) -> None:
        wait_until(lambda: self.hits >= hits, timeout, f"a request like {self.method} {self.path}")

    def __enter__(self) -> "Fault":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def matches(self, request: Request, event: Event) -> bool:
        return (
            not self.released.is_set()
            and (self.count is None or self.hits < self.count)
            and self.method in (None, request.method)
            and self.instance in (None, event.instance)
            and self.service in (None, event.service)
            and (self.when is None or self.when(request))
            and any(re.search(self.path, text, re.I) for text in (request.path, request.target))
        )

    def rejection(self, service: str) -> Response:
        error = {"arm": "InternalServerError", "blob": "ServerBusy"}.get(service, "temporarily_unavailable")
        makers: dict[str, Callable[[int, str, str], Refusal]] = {"arm": arm_error, "blob": blob_error}
        makers["aws"] = lambda status, code, message: aws_error(code, message, status)
        makers["github-api"] = lambda status, _, message: Refusal(github_documents.error(status, message))
        make = makers.get(service, oauth_error)
        response = make(self.status, self.code or error, "Injected by the lab.").response
        if self.retry_after is not None:
            response.headers["Retry-After"] = str(self.retry_after)
        return response


class Faults:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._faults: list[Fault] = []

    def add(
        self,
        action: Action,
        method: str | None = None,
        path: str = "",
        *,
        count: int | None = 1,
        skip: int = 0,
        instance: str | None = None,
        service: str | None = None,
        status: int = 503,
        code: str = "",
        seconds: float = 1,
        retry_after: int | None = None,
        when: Callable[[Request], bool] | None = None,
    ) -> Fault:
        """Hit `count` requests (None: all) after letting `skip` pass. `path` is a regular expression."""
        fault = Fault(
            action, method, path, count, skip, instance, service, status, code, seconds, retry_after, when
        )
        with self._lock:
            self._faults.append(fault)
        return fault

    def outage(self, service: str, action: Action = "reject", instance: str | None = None) -> Fault:
        return self.add(action, count=None, service=service, instance=instance)

    def clear(self) -> None:
        with self._lock:
            for fault in self._faults:
                fault.release()
            self._faults.clear()

    def _take(self, request: Request, event: Event) -> Fault | None:
        with self._lock:
            for fault in self._faults:
                if not fault.matches(request, event):
                    continue
                if fault.skip == 0:
                    fault.hits += 1
                    return fault
                fault.skip -= 1
        return None

    def apply(self, request: Request, event: Event, serve: Callable[[], Response]) -> Response | None:
        fault = self._take(request, event)
        if fault is None:
            return serve()
        event.detail = f"(fault: {fault.action})"
        if fault.action == "drop":
            return None
        if fault.action == "reject":
            event.status = fault.status
            return fault.rejection(event.service)
        if fault.action in ("delay", "hold"):
            fault.released.wait(fault.seconds if fault.action == "delay" else None)
        if fault.action == "fail_operation":
            request.fail_operation = fault.code or "InternalExecutionError"
        response = serve()
        if fault.action == "hold_reply":
            fault.released.wait()
        return None if fault.action == "drop_reply" else response
