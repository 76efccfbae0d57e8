"""The WebSocket to which GitHub's real Worker sends a job's output as it comes."""

import base64
import hashlib
import json
import socketserver
import threading
from contextlib import suppress
from typing import Callable

_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
_CLOSE, _PING = 8, 9


class _Handler(socketserver.StreamRequestHandler):
    server: "LiveLog"

    def handle(self) -> None:
        with suppress(OSError, EOFError):  # Workers are killed here
            job, message = self._greet(), b""
            self.server.on_open(job)
            while True:
                final, kind, data = self._frame()
                if kind == _CLOSE:
                    self.wfile.write(bytes([0x80 | _CLOSE, 0]))
                    return
                message += data if kind < _PING else b""
                if final and kind < _PING:
                    lines = {key.lower(): value for key, value in json.loads(message).items()}["value"]
                    self.server.on_lines(job, lines)
                    message = b""

    def _greet(self) -> str:
        job, key = self.rfile.readline().split()[1][1:].decode(), b""
        while line := self.rfile.readline().strip():
            name, _, value = line.partition(b":")
            key = value.strip() if name.lower() == b"sec-websocket-key" else key
        accept = base64.b64encode(hashlib.sha1(key + _ACCEPT_SUFFIX).digest())
        head = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        self.wfile.write(head + b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        return job

    def _read(self, count: int) -> bytes:
        if len(data := self.rfile.read(count)) < count:
            raise EOFError
        return data

    def _frame(self) -> tuple[bool, int, bytes]:
        first, second = self._read(2)
        if (length := second & 0x7F) >= 126:
            length = int.from_bytes(self._read(2 if length == 126 else 8), "big")
        mask = self._read(4)
        data = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self._read(length)))
        return bool(first & 0x80), first & 0x0F, data


class LiveLog(socketserver.ThreadingTCPServer):
    """The path of a connection is its job's id."""

    daemon_threads = True

    def __init__(self, on_open: Callable[[str], None], on_lines: Callable[[str, list[str]], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.on_open, self.on_lines = on_open, on_lines
        self.url = f"ws://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
