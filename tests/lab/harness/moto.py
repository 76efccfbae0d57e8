"""The moto process that stands in for AWS. It checks no signature, so that is done here."""

import http.client
import json
import re
import threading
from pathlib import Path
from urllib.parse import urlencode

from . import names, signature
from .cgroups import Cgroup
from .service import Service
from .web import Json, Refusal, Request, Response

_HOP_HEADERS = ("connection", "transfer-encoding", "expect", "content-length", "date", "host", "server")


class Moto:
    def __init__(self, cgroup: Cgroup, program: Path, folder: Path) -> None:
        self._lock = threading.Lock()
        self.secrets = {names.AWS_KEY_ID: names.AWS_SECRET}
        self._service = Service(
            cgroup.wrap([str(program), "-H", "127.0.0.1", "-p", "0"]),
            {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
            folder / "moto.log",
            r"Running on http://127.0.0.1:(\d+)\s",
        )

    def _send(self, request: Request) -> Response:
        """One request at a time, which makes conditional writes as atomic as AWS's."""
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_HEADERS}
        with self._lock:
            connection = http.client.HTTPConnection("127.0.0.1", self._service.port, timeout=120)
            connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            response = Response(reply.status, reply.read())
            connection.close()
        response.headers = {k: v for k, v in reply.getheaders() if k.lower() not in _HOP_HEADERS}
        if request.method == "HEAD":
            response.headers["Content-Length"] = reply.getheader("Content-Length", "0")
        return response

    def check_signature(self, request: Request) -> None:
        signed = signature.claim(request)
        secret = self.secrets.get(signed.key_id) if signed else None
        if request.form.get("Action") != "AssumeRoleWithWebIdentity" and not (
            signed and secret and signature.is_genuine(request, signed, secret)
        ):
            raise Refusal(Response(403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>"))

    def serve(self, request: Request) -> Response:
        self.check_signature(request)
        response = self._send(request)
        if issued := re.search(
            rb"(?s)(?=.*<AccessKeyId>(ASIA\w+)<)(?=.*<SecretAccessKey>([^<]+)<)", response.body[:8192]
        ):
            self.secrets[issued[1].decode()] = issued[2].decode()
        return response

    def call(
        self, service: str, method: str, target: str, body: bytes = b"", headers: Json | None = None
    ) -> Response:
        """A test's own request: unlogged, and untouched by injected faults."""
        scope = f"{names.AWS_KEY_ID}/20260101/us-east-1/{service}/aws4_request"
        identity = {"authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"}
        plain = {"content-type": "application/json"}
        return self._send(Request(method, names.AWS_HOST, target, plain | identity | (headers or {}), body))

    def dynamodb(self, action: str, **fields: object) -> Json:
        headers = {
            "x-amz-target": f"DynamoDB_20120810.{action}",
            "content-type": "application/x-amz-json-1.0",
        }
        return dict(json.loads(self.call("dynamodb", "POST", "/", json.dumps(fields).encode(), headers).body))

    def query(self, service: str, action: str, **fields: str) -> str:
        body = urlencode({"Action": action, "Version": "2016-11-15", **fields}).encode()
        headers = {"content-type": "application/x-www-form-urlencoded"}
        return self.call(service, "POST", "/", body, headers).body.decode()
