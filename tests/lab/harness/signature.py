"""Checks a request's Signature Version 4 against the one that botocore gives it."""

import hashlib
import re
from typing import NamedTuple

from botocore import auth, awsrequest, credentials  # type: ignore[import]

from .web import Request

_FORM = r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/([^/]+)/([^/]+)/aws4_request"
_FORM += r", ?SignedHeaders=([^,]+), ?Signature=(\w+)"


class Signed(NamedTuple):
    key_id: str
    region: str
    service: str
    headers: str
    signature: str


def claim(request: Request) -> Signed | None:
    found = re.fullmatch(_FORM, request.headers.get("authorization", ""))
    return Signed(*found.groups()) if found else None


def is_genuine(request: Request, signed: Signed, secret: str) -> bool:
    names = signed.headers.split(";")
    payload = request.headers.get("x-amz-content-sha256", "")
    if re.fullmatch("[0-9a-f]{64}", payload) and payload != hashlib.sha256(request.body).hexdigest():
        return False
    if any(name not in names for name in request.headers if name == "host" or name.startswith("x-amz-")):
        return False
    headers = {name: request.headers.get(name, "") for name in names}
    copy = awsrequest.AWSRequest(
        request.method, f"https://{headers['host']}{request.target}", headers, request.body
    )
    copy.context["timestamp"] = request.headers["x-amz-date"]
    kind = auth.S3SigV4Auth if signed.service == "s3" else auth.SigV4Auth
    signer = kind(credentials.Credentials(signed.key_id, secret), signed.service, signed.region)
    return bool(
        signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
        == signed.signature
    )
