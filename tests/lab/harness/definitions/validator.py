"""Checks one lab's traffic: Launchpad's requests, and the simulator's replies to anyone."""

import json
import re
import traceback
from dataclasses import dataclass
from typing import Iterable, Iterator
from urllib.parse import urlsplit

from ..events import EventLog
from ..web import Request, Response
from .api import Api, Call, folder, load
from .departures import excuse
from .schemas import Checker
from .tally import TALLY, Tally

_NAMESPACES = {
    "microsoft.compute": "compute",
    "microsoft.authorization": "authorization",
    "microsoft.insights": "monitor",
    "microsoft.storage": "storage",
    "microsoft.managedidentity": "identity",
}
_OPERATION = re.compile(r"/subscriptions/[^/]+/providers/microsoft\.compute/locations/[^/]+/operations/[^/]+")


def _api_name(service: str, path: str) -> tuple[str, bool]:
    """And whether that API has a definition."""
    if service != "arm":
        return service.removesuffix("-api"), service in ("blob", "github-api")
    if path == "/metadata/endpoints":
        return "cloud endpoints", False
    if _OPERATION.fullmatch(path):
        return "compute operations", False
    namespace = path.rpartition("/providers/")[2].partition("/")[0]
    return _NAMESPACES.get(namespace, "resources"), True


@dataclass
class Exchange:
    request: Request
    name: str
    ours: bool
    api: Api | None = None
    call: Call | None = None


class Validator:
    def __init__(self, events: EventLog, tally: Tally = TALLY) -> None:
        folder()
        self._events, self._tally = events, tally
        self._links: set[str] = set()  # to further pages. Their queries are the service's own affair.
        self._operations: dict[str, Call] = {}  # what started each, by the path to poll

    def request(self, service: str, request: Request) -> Exchange:
        name, defined = _api_name(service, "/" + request.path.lower().strip("/"))
        exchange = Exchange(request, name, request.headers.get("user-agent", "").startswith("launchpad/"))
        if defined:
            exchange.api = load(name)
            exchange.call = exchange.api.find(request)
        if exchange.ours:
            self._tally.count("requests" if defined else "requests without", name)
        if exchange.ours and defined:
            self._report(exchange, "request", "Launchpad's request", self._request_problems(exchange))
        return exchange

    def _request_problems(self, exchange: Exchange) -> Iterator[str]:
        if not exchange.call:
            yield "the route is unknown"
            return
        self._tally.count("route", str(exchange.call.route))
        linked = exchange.request.target in self._links
        for problem in exchange.call.request_problems():
            if not (linked and re.fullmatch(r"query\..* is unknown", problem)):
                yield problem

    def reply(self, exchange: Exchange, response: Response) -> None:
        problems = self._reply_problems(exchange, response)
        self._tally.count("replies without" if problems is None else "replies", exchange.name)
        self._report(exchange, "reply", f"The simulator's reply {response.status} to", problems or ())
        if exchange.call and exchange.name not in ("blob", "github"):
            if link := re.search(rb'"nextLink": "https://[^/]+([^"]+)"', response.body):
                self._links.add(link[1].decode())
            if url := response.headers.get("Azure-AsyncOperation"):
                self._operations[urlsplit(url).path] = exchange.call

    def _reply_problems(self, exchange: Exchange, response: Response) -> Iterator[str] | None:
        """None if nothing defines the reply."""
        request, call = exchange.request, exchange.call
        if response.status == 411:  # the web server in front of the API sends it
            return None
        # Terraform asks for older versions too, but the simulator has one form of each reply.
        if call and (call.same_version or exchange.name == "compute"):
            return call.reply_problems(response)
        polled = exchange.name == "compute operations"
        if response.status >= 400 and (api := load("compute") if polled else exchange.api):
            return api.error_problems(request, response)
        if polled and (origin := self._operations.get(request.path)) and response.body:
            return self._outcome_problems(origin, request, response)
        return None

    def _outcome_problems(self, origin: Call, request: Request, response: Response) -> Iterator[str] | None:
        """An operation's status has no definition, but its error and its result have."""
        checker, document = Checker(origin.api.schemas), json.loads(response.body)
        if "error" in document:
            return checker.problems(document["error"], {"$ref": "ApiError"}, "body.error")
        result = document if "monitor" in request.query else document.get("properties", {}).get("output")
        schema = origin.route.replies.get("200", {}).get("body")
        return checker.problems(result, schema, "result") if result and schema else None

    def _report(self, exchange: Exchange, side: str, what: str, problems: Iterable[str]) -> None:
        try:
            found = list(dict.fromkeys(problems))
        except Exception:
            found = [f"it could not be checked: {traceback.format_exc()}"]
        route = str(exchange.call.route) if found and exchange.call else ""
        excuses = {problem: excuse(route, f"{side}: {problem}") for problem in found}
        for name in set(filter(None, excuses.values())):
            self._tally.count("departure", name)
        if left := "".join(f"\n    {problem}" for problem in found if not excuses[problem]):
            request = exchange.request
            text = f"{what} {request.method} {request.path} breaks the definition of {exchange.name}:{left}"
            self._tally.violation(text)
            self._events.add("violation", detail=text)
