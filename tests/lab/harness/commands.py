"""Running a command to its end, with its output in any failure."""

import subprocess
from typing import Any, Sequence

Command = str | Sequence[str]

SPAWN_DEFAULTS: dict[str, Any] = {
    "stdin": subprocess.DEVNULL,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "start_new_session": True,
}


class CommandFailed(AssertionError):
    pass


def argv(command: Command) -> list[str]:
    """A string is a bash script."""
    return ["/bin/bash", "--norc", "-c", command] if isinstance(command, str) else list(command)


def finish(
    process: subprocess.Popen[str], command: Command, check: bool, timeout: float, input: str | None
) -> subprocess.CompletedProcess[str]:
    try:
        stdout, stderr = process.communicate(input, timeout)
    except subprocess.TimeoutExpired as expired:
        process.kill()
        output = b"".join(part or b"" for part in (expired.stdout, expired.stderr)).decode(errors="replace")
        raise TimeoutError(f"{command!r} still ran after {timeout:g} s:\n{output}") from None
    if check and process.returncode != 0:
        raise CommandFailed(f"{command!r} exited {process.returncode}:\n{stdout}{stderr}")
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
