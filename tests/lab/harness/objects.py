"""Managed identities and their federated credentials, and ARM's list of the resource group.

The azurerm provider handles both types with no fixed wait, so they serve as a user's own resources.
"""

import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal
from urllib.parse import urlencode

from . import names
from .web import Json, Request, Response, arm_error, json_response

IDENTITY = "Microsoft.ManagedIdentity/userAssignedIdentities"
CREDENTIAL = "federatedIdentityCredentials"
_PATH = rf"(?i){names.GROUP_ID}/providers/{IDENTITY}/([^/]+)(?:/{CREDENTIAL}/([^/]+))?"
_CLAUSE = r"(?i)\s*(name|resourceType|location) (eq|ne) '((?:[^']|'')*)'\s*"


def object_id(name: str) -> str:
    """As the provider spells it. A credential's name is "IDENTITY/CREDENTIAL"."""
    return f"{names.GROUP_ID}/providers/{IDENTITY}/" + name.replace("/", f"/{CREDENTIAL}/")


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%f0Z")


def _passes(entry: Json, condition: str) -> bool:
    clauses = [re.fullmatch(_CLAUSE, clause) for clause in re.split(r"(?i)(?<=') and ", condition)]
    verdicts = []
    for clause in clauses if condition else []:
        if not clause:
            raise arm_error(400, "InvalidFilterInQueryString", f"Invalid $filter '{condition}'.")
        value = entry[clause[1].lower().removeprefix("resource")]
        verdicts.append(
            (value.lower() == clause[3].replace("''", "'").lower()) == (clause[2].lower() == "eq")
        )
    return all(verdicts)


@dataclass
class Object:
    name: str
    created: float
    changed: float
    tags: dict[str, str] = field(default_factory=dict)
    properties: Json = field(default_factory=dict)
    location: str = names.LOCATION
    # Tells it from another of the same name. An identity shows it as its principal's id.
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    def document(self) -> Json:
        # This service answers with "resourcegroups" in lower case.
        own = {"id": object_id(self.name).replace("resourceGroups", "resourcegroups")}
        parent, _, child = self.name.partition("/")
        if child:
            return own | {"name": child, "type": f"{IDENTITY}/{CREDENTIAL}", "properties": self.properties}
        client = str(uuid.uuid5(uuid.UUID(self.uid), "client"))
        ids = {"tenantId": names.TENANT, "principalId": self.uid, "clientId": client}
        place = {"name": parent, "type": IDENTITY, "location": self.location, "tags": self.tags}
        return own | place | {"properties": {"isolationScope": "None"} | self.properties | ids}


@dataclass
class Change:
    action: Literal["create", "update", "delete"]
    name: str
    uid: str
    tags: dict[str, str]
    time: float = field(default_factory=time.time)


class Objects:
    def __init__(self) -> None:
        self.log: list[Change] = []
        self.reply_delay = 0.0  # between a change and its reply
        self.list_delay = 0.0  # ARM's list is a cache, which shows a new object late
        self.page_size = 1000
        self.empty_first_page = False
        self._stored: dict[str, Object] = {}
        self._lock = threading.Lock()

    def all(self) -> dict[str, Object]:
        with self._lock:
            return {each.name: each for each in self._stored.values()}

    def changed(self, action: str) -> list[str]:
        """The names in the log with that action, in order."""
        return [change.name for change in self.log if change.action == action]

    def plant(
        self,
        name: str,
        created: float | None = None,
        tags: dict[str, str] | None = None,
        properties: Json | None = None,
    ) -> Object:
        """An object that someone else made, at that Unix time. It is not logged."""
        when = time.time() if created is None else created
        return self.restore(Object(name, when, when, tags or {}, properties or {}))

    def restore(self, each: Object) -> Object:
        with self._lock:
            self._stored[each.name.lower()] = each
        return each

    def clear(self) -> None:
        with self._lock:
            self._stored.clear()
            self.log.clear()

    def serve(self, request: Request, body: Json) -> Response | None:
        path = "/" + request.path.strip("/")
        if (request.method, path.lower()) == ("GET", f"{names.GROUP_ID}/resources".lower()):
            return self._list(request)
        if not (found := re.fullmatch(_PATH, path)):
            return None
        with self._lock:
            response = self._act(request.method, found[1], found[2], body)
        if request.method != "GET":
            time.sleep(self.reply_delay)
        return response

    def _act(self, method: str, parent: str, child: str | None, body: Json) -> Response:
        name = f"{parent}/{child}" if child else parent
        if child and parent.lower() not in self._stored:
            raise arm_error(404, "ParentResourceNotFound", f"The parent resource '{parent}' was not found.")
        each = self._stored.get(name.lower())
        if method == "DELETE":
            for key in [key for key in self._stored if f"{key}/".startswith(f"{name.lower()}/")]:
                self._record("delete", self._stored.pop(key))
            return Response(200 if each else 204)
        if method == "PUT":
            return self._put(name, each, body)
        if each is None:
            code = "NotFound" if child else "ResourceNotFound"
            raise arm_error(404, code, f"The Resource '{IDENTITY}/{name}' was not found.")
        if method == "PATCH" and not child:
            each.tags, each.changed = body.get("tags", each.tags) or {}, time.time()
            self._record("update", each)
        elif method != "GET":
            raise arm_error(405, "MethodNotAllowed", f"{method} is not supported.")
        return json_response(200, each.document())

    def _put(self, name: str, old: Object | None, body: Json) -> Response:
        properties = body.get("properties") or {}
        if "/" in name and not all(properties.get(key) for key in ("issuer", "subject", "audiences")):
            raise arm_error(400, "BadRequest", "A credential needs an issuer, a subject and an audience.")
        if "/" not in name and not body.get("location"):
            raise arm_error(400, "LocationRequired", "The location property is required for this definition.")
        location = body.get("location", names.LOCATION)
        if old and old.location != location:
            raise arm_error(409, "InvalidResourceLocation", f"'{name}' already exists in '{old.location}'.")
        now = time.time()
        each = self._stored[name.lower()] = old or Object(name, now, now, location=location)
        each.tags, each.properties, each.changed = body.get("tags") or {}, properties, now
        self._record("update" if old else "create", each)
        return json_response(200 if old else 201, each.document())

    def _record(self, action: Literal["create", "update", "delete"], each: Object) -> None:
        self.log.append(Change(action, each.name, each.uid, dict(each.tags)))

    def _list(self, request: Request) -> Response:
        """Only tracked resources are listed, and a credential is not one."""
        query, entries = request.query, []
        expand = [word.strip().lower() for word in query.get("$expand", "").split(",")]
        for each in self.all().values():
            if "/" in each.name or (self.list_delay and each.created > time.time() - self.list_delay):
                continue
            more = {"createdTime": _stamp(each.created), "changedTime": _stamp(each.changed)}
            more["provisioningState"] = "Succeeded"
            entry = {key: value for key, value in each.document().items() if key != "properties"}
            entry |= {"id": object_id(each.name)} | {k: v for k, v in more.items() if k.lower() in expand}
            if _passes(entry, query.get("$filter", "")):
                entries.append(entry)
        first, size = int(query.get("$skiptoken", 0)), int(query.get("$top", self.page_size))
        last = first if self.empty_first_page and "$skiptoken" not in query else first + size
        page: Json = {"value": entries[first:last]}
        if last < len(entries):
            following = urlencode(query | {"$skiptoken": last}, safe="$")
            page["nextLink"] = f"{names.ARM_URL}{request.path}?{following}"
        return json_response(200, page)
