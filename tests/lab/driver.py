"""Talks to the programs in tests/driver."""

import json
import subprocess
from typing import Any

from harness.host import stage

DRIVERS = stage().parent / "tests/driver"


class Driver:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def send(self, op: str, **fields: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps({"op": op, **fields}) + "\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line.startswith("{"), line
        return json.loads(line)

    def __call__(self, op: str, error: str | None = None, **fields: object) -> Any:
        reply = self.send(op, **fields)
        assert reply["error"] == error, reply
        return reply
