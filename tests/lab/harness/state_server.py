"""A server for Terraform's http backend, in three manners.

/plain/NAME checks the lock's id on unlocking and writing. /lax/NAME checks neither, as the protocol allows.
/api/v4/projects/1/terraform/state/NAME follows GitLab. /gate/NAME answers once `gate` is set.
"""

import base64
import hashlib
import json
import threading
from datetime import datetime, timezone

from . import names
from .web import Json, Request, Response, json_response

GITLAB = "/api/v4/projects/1/terraform/state"
EMPTY_STATE = {"version": 4, "serial": 1, "lineage": "gate", "outputs": {}, "resources": []}
_FIELDS = ("ID", "Operation", "Info", "Who", "Version", "Created", "Path")
_LOGIN = "Basic " + base64.b64encode(f"{names.STATE_USER}:{names.STATE_PASSWORD}".encode()).decode()


class StateServer:
    def __init__(self) -> None:
        self.states: dict[str, bytes] = {}
        self.locks: dict[str, Json] = {}
        self.gate = threading.Event()
        self._mutex = threading.Lock()

    def serve(self, request: Request) -> Response:
        if request.path.startswith("/gate/"):
            self.gate.wait(120)
            return json_response(200, EMPTY_STATE)
        if request.headers.get("authorization") != _LOGIN:
            return Response(401)
        checksum = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.headers.get("content-md5", checksum) != checksum:
            return Response(400)
        gitlab = request.path.startswith(GITLAB)
        name, action = request.path, request.method
        if gitlab and name.endswith("/lock"):
            name, action = name.removesuffix("/lock"), {"POST": "LOCK", "DELETE": "UNLOCK"}.get(action, "")
        elif gitlab and action in ("LOCK", "UNLOCK"):
            return Response(405)
        with self._mutex:
            return self._act(request, name, action, gitlab)

    def _act(self, request: Request, name: str, action: str, gitlab: bool) -> Response:
        held = self.locks.get(name)
        checks = not name.startswith("/lax/")
        if action == "GET":
            return (
                Response(200, self.states[name]) if name in self.states else Response(204 if gitlab else 404)
            )
        if action == "POST":
            if held is not None and checks and request.query.get("ID") != held.get("ID"):
                return Response(409)
            self.states[name] = request.body
            return Response(200)
        asked = json.loads(request.body or "{}")
        if action == "UNLOCK":
            if held is not None and checks and asked.get("ID") not in (None, held.get("ID")):
                return json_response(409, held)
            self.locks.pop(name, None)
            return Response(200)
        if action != "LOCK" or (gitlab and set(_FIELDS) - set(asked)):
            return Response(400)
        if held is not None:
            return json_response(409, asked | held) if gitlab else json_response(423, held)
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        self.locks[name] = {"ID": asked["ID"], "Who": names.STATE_USER, "Created": now} if gitlab else asked
        return Response(200)
