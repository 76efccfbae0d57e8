"""One loopback port per lab: plain HTTP, and a CONNECT proxy that ends TLS for the simulated hosts."""

import json
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from typing import Any, Callable
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]


@dataclass
class Request:
    method: str
    host: str  # empty for plain HTTP sent straight to the port
    target: str
    headers: dict[str, str]  # names in lower case
    body: bytes = b""
    fail_operation: str | None = None  # an error code, set by fault injection

    @property
    def path(self) -> str:
        return urlsplit("//host" + self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace")))

    @property
    def bearer(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else ""


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    """Raised to answer at once with an error."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"{response.status} {response.body.decode()}")
        self.response = response


def json_response(status: int, document: Any, headers: dict[str, str] | None = None) -> Response:
    content_type = {"Content-Type": "application/json; charset=utf-8"}
    return Response(status, json.dumps(document).encode(), content_type | (headers or {}))


def arm_error(status: int, code: str, message: str, **extra: str) -> Refusal:
    return Refusal(json_response(status, {"error": {"code": code, "message": message, **extra}}))


def blob_error(status: int, code: str, message: str) -> Refusal:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    headers = {"Content-Type": "application/xml", "x-ms-error-code": code}
    return Refusal(Response(status, f'<?xml version="1.0" encoding="utf-8"?>{error}'.encode(), headers))


def oauth_error(status: int, code: str, message: str) -> Refusal:
    return Refusal(json_response(status, {"error": code, "error_description": message}))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"
    tunnel = ""

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def setup(self) -> None:
        super().setup()
        self.server.handlers.add(self)

    def finish(self) -> None:
        self.server.handlers.discard(self)
        super().finish()
        self.connection.close()

    def do_CONNECT(self) -> None:
        host, _, port = self.path.rpartition(":")
        if port != "443" or not host.endswith((".azure.test", ".github.test", ".lab.test")):
            self.server.application(Request("CONNECT", self.path, "/", {}))  # so that it is logged
            return self._send(Response(403))
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.tunnel, self.close_connection = host, False

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            length = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(length)) < length:
                raise ConnectionError("the client left in the middle of its request")
            return body
        body = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self) -> None:
        host, target = self.tunnel, self.path
        headers = {name.lower(): value for name, value in self.headers.items()}
        if target.startswith("http://"):
            target = "/" + target.removeprefix("http://").partition("/")[2]
            headers["x-forwarded-for"] = "127.0.0.1"
        response = self.server.application(Request(self.command, host, target, headers, self._read_body()))
        if response is None:
            self.close_connection = True
        else:
            self._send(response)

    def _send(self, response: Response) -> None:
        headers = {"Date": formatdate(usegmt=True), "Content-Length": str(len(response.body))}
        headers |= response.headers
        lines = [f"HTTP/1.1 {response.status} {self.responses.get(response.status, ('Error',))[0]}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        body = b"" if self.command == "HEAD" else response.body
        self.wfile.write("\r\n".join([*lines, "", ""]).encode("latin-1") + body)

    do_GET = do_HEAD = do_PUT = do_PATCH = do_POST = do_DELETE = do_LOCK = do_UNLOCK = _serve


class Server(socketserver.ThreadingTCPServer):
    """The application returns None to close the connection without a reply."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, tls: ssl.SSLContext, application: Callable[[Request], Response | None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.application = tls, application
        self.handlers: set[_Handler] = set()
        self.port: int = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # clients are killed here all the time
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self.drop_connections()

    def drop_connections(self, host: str | None = None) -> None:
        for handler in [each for each in list(self.handlers) if host in (None, each.tunnel)]:
            with suppress(OSError):
                socket.socket.shutdown(handler.connection, socket.SHUT_RDWR)
