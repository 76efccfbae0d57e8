"""Stands in for Runner.Listener: takes one job at a time and starts a Worker for it."""

from __future__ import annotations

import json
import os
import signal
import threading
import time

from .common import ROOT, Diag, call, now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A Worker exits with 100 plus its result.
_RESULTS = {100: "Succeeded", 102: "Failed", 103: "Canceled"}


class Dispatch(threading.Thread):
    def __init__(self, diag: Diag, message: dict[str, Any], previous: Dispatch | None) -> None:
        super().__init__(daemon=True)
        self.job, self.worker = message["job"], 0
        self._diag, self._message, self._previous = diag, message, previous
        self._reader, self._writer = os.pipe()

    def tell(self, line: str) -> None:
        if self.worker and self.is_alive():
            os.write(self._writer, f"{line}\n".encode())

    def run(self) -> None:
        if self._previous:
            self._previous.join()
            self._previous = None
        name = self._message["name"]
        self._diag.terminal(f"Running job: {name}")
        self._diag.info("JobDispatcher", f"Start renew job request 0 for job {self.job}.")
        call("renew", job=self.job)
        code = self._run_worker()
        self._diag.info("JobDispatcher", f"Worker finished for job {self.job}. Code: {code}")
        result = _RESULTS.get(code, "Failed")
        self._diag.info("JobDispatcher", f"finish job request for job {self.job} with result: {result}")
        self._diag.terminal(f"Job {name} completed with result: {result}")
        if code not in _RESULTS:
            call("complete", job=self.job, result="failed", aborted=True)
        os.close(self._reader)
        os.close(self._writer)

    def _run_worker(self) -> int:
        import subprocess

        command = [f"{ROOT}/bin/Runner.Worker", "spawnclient", str(self._reader), str(self._writer)]
        worker = subprocess.Popen(command, cwd=f"{ROOT}/bin", pass_fds=[self._reader])
        # Python runs handlers in the main thread, and would not wake it for a signal taken here.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        os.write(self._writer, json.dumps(self._message).encode() + b"\n")
        self.worker = worker.pid
        return worker.wait()


class Listener:
    def __init__(self) -> None:
        self._diag = Diag("Runner")
        self._dispatches: list[Dispatch] = []

    def listen(self) -> None:
        self._diag.info("Listener", "Version: 2.336.0")
        while "error" in (session := call("session", pid=os.getpid())):
            print(
                f"{now()}: Runner connect error: {session['error']} Retrying until reconnected.", flush=True
            )
            time.sleep(5)
        self._diag.terminal("Listening for Jobs")
        while True:
            try:
                self._handle(call("poll"))
            except ConnectionError:
                time.sleep(1)

    def _handle(self, message: dict[str, Any]) -> None:
        self._dispatches = [dispatch for dispatch in self._dispatches if dispatch.is_alive()]
        if message.get("type") == "job":
            self._take(message["job"], message["acknowledge"])
        elif message.get("type") == "cancel":
            for dispatch in self._dispatches:
                if dispatch.job == message["job"]:
                    dispatch.tell("cancel")

    def _take(self, job: str, acknowledge: bool) -> None:
        # The runner request's id is not the job's.
        request, plan = f"{job[:-4]}aaaa", f"{job[:-4]}bbbb"
        if acknowledge:
            self._diag.info("BrokerMessageListener", f"Acknowledging runner request '{request}'.")
            call("acknowledge", job=job)
        message = call("acquire", job=job)
        if "error" in message:
            self._diag.info("Runner", f"Skipping message Job. {message['error']}")
            return
        self._diag.info("JobDispatcher", f"Job request 0 for plan {plan} job {job} received.")
        dispatch = Dispatch(self._diag, message, self._dispatches[-1] if self._dispatches else None)
        self._dispatches.append(dispatch)
        dispatch.start()

    def shut_down(self) -> None:
        """There is no drain: a running job is aborted, and one without a Worker yet is lost."""
        print("Exiting...", flush=True)
        for dispatch in self._dispatches:
            if dispatch.worker:
                dispatch.tell("shutdown")
                dispatch.join()


def main() -> None:
    def stop(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    with open(f"{ROOT}/.env") as lines:
        os.environ.update(line.rstrip("\n").partition("=")[::2] for line in lines if "=" in line)
    listener = Listener()
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        listener.listen()
    except KeyboardInterrupt:
        listener.shut_down()
