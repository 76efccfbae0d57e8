"""The Azurite process that holds every lab's blobs."""

import http.client
import threading
import time
from pathlib import Path

from . import names
from .cgroups import Cgroup
from .identity import jwt
from .service import Service
from .tls import Certificates
from .web import Request, Response

_HOP_HEADERS = ("connection", "keep-alive", "transfer-encoding", "expect", "content-length", "date")
_OPTIONS = (
    "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --silent --disableTelemetry "
    "--skipApiVersionCheck --oauth basic"
)
# After a stall, Node closes an idle connection before it sees the request that waits there, and a write must
# never be sent twice. Azurite 3.35 ignores its own --blobKeepAliveTimeout.
_KEEP_CONNECTIONS = """\
const https = require("https"), create = https.createServer;
https.createServer = (...options) =>
    Object.defineProperty(create(...options), "keepAliveTimeout", {get: () => 0, set() {}});
"""


class Azurite:
    def __init__(self, cgroup: Cgroup, node: Path, script: Path, tls: Certificates, folder: Path) -> None:
        self._tls = tls
        self._token = jwt(names.STORAGE_AUDIENCE, time.time() + 7 * 86400)
        self._lock = threading.Lock()
        self._connection: http.client.HTTPSConnection | None = None
        preload = folder / "keep-connections.js"
        preload.write_text(_KEEP_CONNECTIONS)
        command = [
            node,
            "-r",
            preload,
            script,
            *_OPTIONS.split(),
            "--cert",
            tls.certificate,
            "--key",
            tls.key,
        ]
        self._service = Service(
            cgroup.wrap([str(word) for word in command]),
            {"AZURITE_ACCOUNTS": f"{names.ACCOUNT}:{names.ACCOUNT_KEY}"},
            folder / "azurite.log",
            r"listens on https://127.0.0.1:(\d+)\s",
        )

    def send(self, request: Request, own_signature: bool = False) -> Response:
        """One request at a time, which makes conditional writes as atomic as Azure's."""
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_HEADERS}
        headers["host"] = names.BLOB_HOST
        if not own_signature:
            headers["authorization"] = f"Bearer {self._token}"
        with self._lock:
            connection, self._connection = self._connection, None
            connection = connection or http.client.HTTPSConnection(
                "127.0.0.1", self._service.port, context=self._tls.client, timeout=60
            )
            connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            response = Response(reply.status, reply.read())
            self._connection = connection
        response.headers = {k: v for k, v in reply.getheaders() if k.lower() not in _HOP_HEADERS}
        if request.method == "HEAD":
            response.headers["Content-Length"] = reply.getheader("Content-Length", "0")
        return response
