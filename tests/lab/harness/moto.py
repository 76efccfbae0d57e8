"""The moto process that stands in for AWS. It checks no signature, so that is done here."""

import hashlib
import hmac
import http.client
import json
import re
import threading
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from . import names
from .cgroups import Cgroup
from .service import Service
from .web import Json, Request, Response

_HOP_HEADERS = ("connection", "transfer-encoding", "expect", "content-length", "date", "host", "server")
_AUTHORIZATION = r"AWS4-HMAC-SHA256 Credential=(\w+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)"


def _signature(request: Request, scope: str, signed: str, secret: str) -> str:
    pairs = parse_qsl(request.target.partition("?")[2], keep_blank_values=True)
    query = "&".join(sorted(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs))
    headers = "".join(
        f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in signed.split(";")
    )
    payload = request.headers.get("x-amz-content-sha256", hashlib.sha256(request.body).hexdigest())
    if re.fullmatch("[0-9a-f]{64}", payload):
        payload = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join([request.method, quote(unquote(request.path)), query, headers, signed, payload])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


class Moto:
    def __init__(self, cgroup: Cgroup, program: Path, folder: Path) -> None:
        self._lock = threading.Lock()
        self._secrets = {names.AWS_KEY_ID: names.AWS_SECRET}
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

    def serve(self, request: Request) -> Response:
        signed = re.fullmatch(_AUTHORIZATION, request.headers.get("authorization", ""))
        secret = self._secrets.get(signed[1]) if signed else None
        if request.form.get("Action") != "AssumeRoleWithWebIdentity" and not (
            signed and secret and _signature(request, signed[2], signed[3], secret) == signed[4]
        ):
            return Response(403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>")
        response = self._send(request)
        if issued := re.search(
            rb"(?s)(?=.*<AccessKeyId>(ASIA\w+)<)(?=.*<SecretAccessKey>([^<]+)<)", response.body[:8192]
        ):
            self._secrets[issued[1].decode()] = issued[2].decode()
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
