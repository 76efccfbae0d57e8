"""Stands in for `gitlab-runner run` with the shell executor. Each slot is a session with the queue."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .common import SETTINGS, call

_HOOKS = "/etc/launchpad/hooks"
_STAGE = "state=running stage=step_script executor_stage=run duration=1s"
_SLOTS = range(1, SETTINGS["concurrent"] + 1)
builds: dict[str, "Build"] = {}
statuses: Counter[int] = Counter()


class Build(threading.Thread):
    def __init__(self, slot: int, message: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self.variables = message["context"] | message["env"]
        self.order = ""  # "cancelled" or "failed"
        self._slot, self._message = slot, message
        self._stage: subprocess.Popen[str] | None = None

    def _report(self, verb: str, **fields: Any) -> None:
        call(f"{self._slot}/{verb}", job=self._message["job"], **fields)

    def stop(self, order: str) -> None:
        self.order = order
        with suppress(ProcessLookupError):
            if self._stage:
                os.killpg(self._stage.pid, signal.SIGTERM)

    def _run_stage(self, *lines: str) -> int:
        """A new shell, which reads its variables and its script from standard input."""
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]
        script = "\n".join([*exports, 'mkdir -p "$CI_PROJECT_DIR"; cd "$CI_PROJECT_DIR"', *lines])
        # Without --user, a job has the manager's own user and variables.
        login = {"PATH": SETTINGS["path"], "HOME": "/home/runner", "LANG": "C.UTF-8"}
        user: dict[str, Any] = {"env": login, "user": "runner", "group": "runner", "extra_groups": []}
        stage = self._stage = subprocess.Popen(
            ["/usr/bin/bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            text=True,
            errors="replace",
            **(user if "--user" in sys.argv else {}),
        )
        assert stage.stdin and stage.stdout
        with stage.stdin:
            stage.stdin.write(f"set -eo pipefail\n: | eval {shlex.quote(script)}\n")
        for line in stage.stdout:
            self._report("output", text=line)
        return stage.wait()

    def _run_here(self) -> bool:
        """The hooks are called as the example pipeline calls them."""
        lines = [f"{_HOOKS}/job-started.sh"] if SETTINGS["hooks"] else []
        if (files := self._message["files"]) is not None:
            lines += ["find . -mindepth 1 -delete"]
            lines += [f"printf %s {shlex.quote(text)} >{shlex.quote(name)}" for name, text in files.items()]
        passed = (
            self._run_stage(*lines) == 0 and not self.order and self._run_stage(*self._message["steps"]) == 0
        )
        if SETTINGS["hooks"] and self.order != "failed":
            self._run_stage(f"{_HOOKS}/job-completed.sh")
        return passed

    def run(self) -> None:
        self._report("started")
        # As with the Docker executor or an autoscaler: no process of the job is on this machine.
        elsewhere = self.variables.get("LAB_ELSEWHERE_UNTIL")
        while elsewhere and not os.path.exists(elsewhere) and not self.order:
            time.sleep(0.05)
        passed = elsewhere or self._run_here()
        self._report(
            "complete",
            result=self.order or ("succeeded" if passed else "failed"),
            aborted=self.order == "failed",
        )
        del builds[self._message["job"]]


class Metrics(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = "gitlab_runner_api_request_statuses_total"
        labels = 'endpoint="request_job",method="post",runner="lab"'
        pages = {
            "/metrics": [
                f"# TYPE {name} counter",
                *(f'{name}{{{labels},status="{code}"}} {n}' for code, n in statuses.items()),
            ],
            "/debug/jobs/list": [
                f"url={build.variables['CI_JOB_URL']} {_STAGE}" for build in list(builds.values())
            ],
        }
        self.send_response(200 if self.path in pages else 404)
        if self.path == "/debug/jobs/list":
            self.send_header("X-List-Version", "2")
        self.end_headers()
        self.wfile.write("".join(f"{line}\n" for line in pages.get(self.path, [])).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _serve_slot(slot: int) -> None:
    while "error" in call(f"{slot}/session", pid=os.getpid()):
        statuses[403] += 1
        time.sleep(1)
    statuses[204] += 1
    while True:
        with suppress(ConnectionError):
            message = call(f"{slot}/poll")
            if message.get("type") == "cancel" and (build := builds.get(message["job"])):
                build.stop("cancelled")
            elif message.get("type") == "job" and "error" not in (
                job := call(f"{slot}/acquire", job=message["job"])
            ):
                statuses[201] += 1
                builds[job["job"]] = Build(slot, job)
                builds[job["job"]].start()


def main() -> None:
    """SIGQUIT drains, for good. SIGTERM and SIGINT abort the jobs, also during a drain."""
    received: list[int] = []
    for number in (signal.SIGQUIT, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: received.append(number))
    if SETTINGS["metrics"]:
        threading.Thread(
            target=ThreadingHTTPServer(("127.0.0.1", 0), Metrics).serve_forever, daemon=True
        ).start()
    for slot in _SLOTS:
        threading.Thread(target=_serve_slot, args=(slot,), daemon=True).start()
    while not received or any([call(f"{slot}/drain")["busy"] for slot in _SLOTS]) or builds:
        if set(received) - {signal.SIGQUIT}:
            for build in list(builds.values()):
                build.stop("failed")
        time.sleep(0.05)
