"""Stands in for RunnerService.js: keeps a Listener alive, and stops it on a signal."""

import os
import signal
import time

_RELAUNCH_SECONDS = 1  # really 5
_KILL_SECONDS = 30


def main() -> None:
    listener, stopping = 0, False

    def stop(number: int, _: object) -> None:
        nonlocal stopping
        stopping = True
        if not listener:
            raise SystemExit(0)
        print("Shutting down runner listener", flush=True)
        os.kill(listener, signal.SIGKILL if number == signal.SIGALRM else signal.SIGINT)
        signal.alarm(_KILL_SECONDS)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, stop)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # bash ignores it in background commands
    with open(".path") as path:
        os.environ["PATH"] = path.read().strip()
    program = os.path.abspath("bin/Runner.Listener")
    retries = 0
    while not stopping:
        listener = os.posix_spawn(program, [program, "run", "--startuptype", "service"], os.environ)
        print(f"Started listener process, pid: {listener}", flush=True)
        code = os.waitstatus_to_exitcode(os.waitpid(listener, 0)[1])
        listener = 0
        print(f"Runner listener exited with error code {code if code >= 0 else 'null'}", flush=True)
        retries = retries + 1 if code == 2 else 0
        if stopping or code in (0, 1, 5) or retries == 10:
            return
        time.sleep(_RELAUNCH_SECONDS)
