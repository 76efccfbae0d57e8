"""One API's routes, and what is wrong with a request or a reply by them."""

import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import unquote
from xml.etree import ElementTree

from ..host import LabError
from ..web import Json, Request, Response
from .schemas import Checker, from_xml

_VERSIONS = ("api-version", "x-ms-version")
_SIGNATURE = set("sig sv ss srt sr sp st se spr sip si skoid sktid skt ske sks skv".split())
# Beside the headers that HTTP itself has, and those that sign a request.
_OWN_HEADER = re.compile(r"x-ms-(?!date$)|if-")


class Route:
    def __init__(self, definition: Json) -> None:
        self.method, self.path = definition["method"], definition["path"]
        self.body: Json | None = definition.get("body")
        self.replies: Json = definition["replies"]
        self.words = {word for word in self.path.lower().split("/") if word and "{" not in word}
        self._parameters: list[Json] = definition["parameters"]

    def __str__(self) -> str:
        constants = [
            f"{name}={each['schema']['enum'][0]}" for _, name, each in self.constants if "x-ms-bl" not in name
        ]
        return " ".join([self.method, self.path, *constants])

    @functools.cached_property
    def parameters(self) -> dict[str, Json]:
        """By place, then by name."""
        places: dict[str, Json] = {"path": {}, "query": {}, "header": {}}
        for each in self._parameters:
            name = each["name"].lower() if each["in"] == "header" else each["name"]
            # The mappers also hold what the client itself likes to accept and to send.
            if each["in"] != "header" or _OWN_HEADER.match(name):
                places[each["in"]][name] = each
        return places

    @functools.cached_property
    def constants(self) -> list[tuple[str, str, Json]]:
        """They tell apart the Blob service's operations on one path."""
        return [
            (place, name, each)
            for place, named in self.parameters.items()
            for name, each in named.items()
            if each.get("constant") and name not in _VERSIONS
        ]

    @functools.cached_property
    def version(self) -> str | None:
        named = self.parameters["query"] | self.parameters["header"]
        return next((named[name]["schema"]["enum"][0] for name in _VERSIONS if name in named), None)

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        def part(found: re.Match[str]) -> str:
            if not found[1]:
                return re.escape(found[0])
            if found[1] == "blob" or self.parameters["path"].get(found[1], {}).get("slashes"):
                return "(?:/(.+))?" if found[1] == "parentResourcePath" else "/(.+)"
            return "/([^/]+)"

        return re.compile(re.sub(r"/\{([^}]+)\}|.", part, self.path.rstrip("/")), re.I)

    def arguments(self, path: str) -> dict[str, str] | None:
        if not (found := self._pattern.fullmatch(path)):
            return None
        names = re.findall(r"/\{([^}]+)\}", self.path)
        return {name: unquote(value or "") for name, value in zip(names, found.groups())}


@dataclass
class Call:
    """A request, read as a call of one route."""

    api: "Api"
    route: Route
    request: Request
    given: dict[str, dict[str, str]]  # by place, then by name

    @property
    def same_version(self) -> bool:
        given = self.given["query"] | self.given["header"]
        return self.route.version in (None, *map(given.get, _VERSIONS))

    def missing(self) -> list[str]:
        return [
            f"{place}.{name} is missing"
            for place in ("query", "header")
            for name, each in self.route.parameters[place].items()
            if each.get("required") and name not in self.given[place]
        ]

    def request_problems(self) -> Iterator[str]:
        yield from self.missing()
        checker = Checker(self.api.schemas, request=True, text=True)
        for place, given in self.given.items():
            known = self.route.parameters[place]
            for name, value in given.items():
                if each := known.get(re.sub(r"^(x-ms-meta-).*", r"\1*", name)):
                    yield from checker.problems(value, each["schema"], f"{place}.{name}")
                elif place != "path":
                    yield f"{place}.{name} is unknown"
        wanted, body = self.route.body, self.request.body
        if wanted and wanted["schema"].get("format") == "binary":
            return
        if not body:
            yield from ["body is missing"] if wanted and wanted.get("required") else []
        elif not wanted:
            yield "body is not expected"
        else:
            kind = self.request.headers.get("content-type", "")
            yield from self.api.body_problems(body, kind, wanted["schema"], request=True)

    def reply_problems(self, response: Response) -> Iterator[str]:
        status, replies = response.status, self.route.replies
        if status == 304 and {"if-none-match", "if-modified-since"} & self.request.headers.keys():
            return
        reply: Json = replies.get(str(status), replies.get("default", {}))
        if status >= 400 and "body" not in reply:  # most routes list only some of their errors
            yield from self.api.error_problems(self.request, response)
            return
        if status < 400 and str(status) not in replies:
            yield f"the status must be one of {', '.join(replies)}"
            return
        headers = {name.lower(): value for name, value in response.headers.items()}
        checker = Checker(self.api.schemas, text=True)
        for each in reply.get("headers", []):
            if (name := each["name"].lower()) in headers:
                yield from checker.problems(headers[name], each["schema"], f"header.{name}")
        schema = reply.get("body")
        if self.request.method == "HEAD" or (schema and schema.get("format") == "binary"):
            return
        # A client's mappers give each status of a long operation the body of its result.
        if schema and (response.body or status not in (202, 204)):
            yield from self.api.body_problems(response.body, headers.get("content-type", ""), schema)
        elif response.body:
            yield "body is not expected"


class Api:
    def __init__(self, name: str, definition: Json) -> None:
        self.name, self.schemas = name, definition["schemas"]
        self._routes = [Route(each) for each in definition["routes"]]
        self._at = functools.lru_cache(4096)(self._routes_at)

    def _routes_at(self, method: str, path: str) -> list[tuple[Route, dict[str, str]]]:
        words = set(path.lower().split("/"))
        near = (route for route in self._routes if route.method == method and route.words <= words)
        return [(route, found) for route in near if (found := route.arguments(path)) is not None]

    def find(self, request: Request) -> Call | None:
        path, query = "/" + request.path.strip("/"), request.query
        headers = {name: value for name, value in request.headers.items() if _OWN_HEADER.match(name)}
        if self.name == "github":
            path = path.removeprefix("/api/v3")  # as on Enterprise Server
            headers.pop("if-none-match", None)  # every route takes it
        if self.name == "blob" and "sig" in query:
            query = {name: value for name, value in query.items() if name not in _SIGNATURE}
        given = {"query": query, "header": headers}
        calls = [
            Call(self, route, request, given | {"path": arguments})
            for route, arguments in self._at(request.method, path)
            if all(given[place].get(name) in each["schema"]["enum"] for place, name, each in route.constants)
        ]
        calls.sort(key=lambda call: (-len(call.route.words), -len(call.route.constants), len(call.missing())))
        return calls[0] if calls else None

    def body_problems(self, body: bytes, kind: str, schema: Json, request: bool = False) -> Iterator[str]:
        form = "xml" if self.name == "blob" else "json"
        try:
            value: Any = from_xml(ElementTree.fromstring(body)) if form == "xml" else json.loads(body)
        except (ValueError, ElementTree.ParseError):
            yield f"body must be {form.upper()}, but is {body!r:.80}"
            return
        if not kind.startswith(f"application/{form}"):
            yield f"header.content-type must be application/{form}, but is {kind!r}"
        yield from Checker(self.schemas, request, text=form == "xml").problems(value, schema, "body")

    def error_problems(self, request: Request, response: Response) -> Iterator[str]:
        """By the form that all of the service's errors share."""
        own = {"github": "basic-error", "blob": "StorageError", "compute": "CloudError"}
        api = self if self.name in own else load("resources")
        kind = next((value for name, value in response.headers.items() if name.lower() == "content-type"), "")
        if request.method != "HEAD":
            yield from api.body_problems(response.body, kind, {"$ref": own.get(self.name, "CloudError")})


def folder() -> Path:
    path = os.environ.get("LAUNCHPAD_DEFINITIONS", "")
    if not os.path.isdir(path):
        raise LabError("the API definitions are not installed: use tools/test, or run tools/definitions")
    return Path(path)


@functools.cache
def load(name: str) -> Api:
    return Api(name, json.loads((folder() / f"{name}.json").read_bytes()))
