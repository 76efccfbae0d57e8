"""What the Listener and the Worker share: settings, the diagnostic log, and calls to GitHub."""

from __future__ import annotations

import json
import os
import socket
import sys
import time

TYPE_CHECKING = False  # importing typing would slow every runner's start
if TYPE_CHECKING:
    from typing import Any

ROOT = os.path.dirname(os.path.dirname(sys.executable))
if "--jitconfig" in sys.argv:
    from binascii import a2b_base64

    for _name, _encoded in json.loads(a2b_base64(sys.argv[-1])).items():
        with open(f"{ROOT}/{_name}", "wb") as _new:
            _new.write(a2b_base64(_encoded))
with open(f"{ROOT}/.runner", "rb") as _file:
    SETTINGS = json.loads(_file.read())


def now(less: float = 0) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(time.time() - less))


class Diag:
    """Stays open, and is flushed by line."""

    def __init__(self, prefix: str) -> None:
        os.makedirs(f"{ROOT}/_diag", exist_ok=True)
        name = time.strftime(f"{prefix}_%Y%m%d-%H%M%S-utc.log", time.gmtime())
        self._file = open(f"{ROOT}/_diag/{name}", "ab", buffering=0)

    def info(self, source: str, text: str, age: float = 0) -> None:
        self._file.write(f"[{now(age)} INFO {source}] {text}\n".encode())

    def error(self, source: str, text: str) -> None:
        self._file.write(f"[{now()} ERR  {source}] {text}\n".encode())

    def terminal_error(self, text: str) -> None:
        self.error("Terminal", f"WRITE ERROR: {text}")
        print(text, flush=True)

    def terminal(self, text: str, age: float = 0) -> None:
        self.info("Terminal", f"WRITE LINE: {now()}: {text}", age)
        print(f"{now()}: {text}", flush=True)


def call(verb: str, **fields: Any) -> dict[str, Any]:
    _, _, authority, path = SETTINGS["serverUrl"].split("/", 3)
    host, port = authority.split(":")
    body = json.dumps(fields).encode()
    head = f"POST /{path}{verb} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.socket() as connection:
        connection.connect((host.encode(), int(port)))
        connection.sendall(head.encode() + body)
        reply = connection.makefile("rb").read()
    if not reply.startswith(b"HTTP/1.1 200"):
        raise ConnectionError(f"{verb}: {reply[:200]!r}")
    return dict(json.loads(reply.partition(b"\r\n\r\n")[2]))
