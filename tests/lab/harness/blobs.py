"""A test's direct access to one blob container: unlogged, and untouched by injected faults."""

import base64
import json
import uuid
from datetime import datetime, timezone
from urllib.parse import quote
from xml.etree import ElementTree

from . import names
from .azurite import Azurite
from .web import Json, Refusal, Request, Response

_LOCK_HEADER = "x-ms-meta-terraformlockid"


class Blobs:
    def __init__(self, azurite: Azurite, container: str) -> None:
        self._azurite, self.container = azurite, container
        self.url = f"https://{names.BLOB_HOST}/{container}"

    def _send(
        self, method: str, name: str, query: str = "", headers: Json | None = None, body: bytes = b""
    ) -> Response:
        target = f"/{self.container}/{quote(name)}".rstrip("/") + (f"?{query}" if query else "")
        headers = {"x-ms-version": "2023-11-03"} | (headers or {})
        response = self._azurite.send(Request(method, names.BLOB_HOST, target, headers, body))
        if response.status >= 400 and (response.status != 404 or method == "PUT"):
            raise Refusal(response)
        return response

    def create_container(self) -> None:
        self._send("PUT", "", "restype=container")

    def delete_container(self) -> None:
        self._send("DELETE", "", "restype=container")

    def get(self, name: str) -> bytes | None:
        response = self._send("GET", name)
        return response.body if response.status == 200 else None

    def get_json(self, name: str) -> Json | None:
        body = self.get(name)
        return json.loads(body) if body else None

    def put(self, name: str, body: bytes | str, headers: Json | None = None) -> None:
        data = body.encode() if isinstance(body, str) else body
        self._send("PUT", name, "", {"x-ms-blob-type": "BlockBlob"} | (headers or {}), data)

    def delete(self, name: str) -> None:
        self._send("DELETE", name)

    def head(self, name: str) -> dict[str, str] | None:
        """The blob's headers, with names in lower case."""
        response = self._send("HEAD", name)
        return {k.lower(): v for k, v in response.headers.items()} if response.status == 200 else None

    def list(self, prefix: str = "") -> list[str]:
        listing = self._send("GET", "", f"restype=container&comp=list&prefix={quote(prefix)}").body
        return [name.text or "" for name in ElementTree.fromstring(listing).iterfind("Blobs/Blob/Name")]

    def locked(self, name: str) -> bool:
        return (self.head(name) or {}).get("x-ms-lease-status") == "locked"

    def lock_info(self, name: str) -> Json | None:
        encoded = (self.head(name) or {}).get(_LOCK_HEADER)
        return json.loads(base64.b64decode(encoded)) if encoded else None

    def lock(self, name: str, who: str | None, operation: str = "OperationTypeApply") -> str:
        """Lock as Terraform does, and return the lock's id. With no `who`, the lease has no metadata."""
        created = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        info = {"ID": str(uuid.uuid4()), "Operation": operation, "Who": who, "Created": created}
        return self.lock_as(name, info if who else {})

    def lock_as(self, name: str, info: Json) -> str:
        lock_id = str(info.get("ID", uuid.uuid4()))
        if self.head(name) is None:
            self.put(name, b"")
        lease = {"x-ms-lease-action": "acquire", "x-ms-lease-duration": "-1"}
        self._send("PUT", name, "comp=lease", lease | {"x-ms-proposed-lease-id": lock_id})
        metadata = {_LOCK_HEADER: base64.b64encode(json.dumps(info).encode()).decode()} if info else {}
        self._send("PUT", name, "comp=metadata", {"x-ms-lease-id": lock_id} | metadata)
        return lock_id

    def break_lease(self, name: str) -> None:
        if self.locked(name):
            self._send(
                "PUT", name, "comp=lease", {"x-ms-lease-action": "break", "x-ms-lease-break-period": "0"}
            )
            self._send("PUT", name, "comp=metadata")

    def unlock(self, name: str, lock_id: str) -> None:
        self._send("PUT", name, "comp=metadata", {"x-ms-lease-id": lock_id})
        self._send("PUT", name, "comp=lease", {"x-ms-lease-id": lock_id, "x-ms-lease-action": "release"})
