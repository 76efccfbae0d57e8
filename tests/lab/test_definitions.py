"""The check of the lab's traffic against the published API definitions."""

import json

import pytest

from harness import documents, names
from harness.definitions.tally import Tally
from harness.definitions.validator import Validator
from harness.events import EventLog
from harness.web import Request, Response, json_response
from support import from_outside

VERSION = "api-version=2024-11-01"
SET = f"{names.FLEET_ID}?{VERSION}"
LIST = f"{names.FLEET_ID}/virtualMachines?{VERSION}"
VM = f"{names.FLEET_ID}/virtualMachines/0?{VERSION}"
UPGRADE = f"{names.FLEET_ID}/manualupgrade?{VERSION}"
AUTOSCALE = f"{names.GROUP_ID}/providers/Microsoft.Insights/autoscalesettings?api-version=2022-10-01"
GROUPS = f"/subscriptions/{names.SUBSCRIPTION}/resourcegroups?api-version=2021-04-01"
STATUS = "/repos/a/b/statuses/c"
BLOB = {"x-ms-version": "2023-11-03"}
LEASE = BLOB | {"x-ms-lease-action": "acquire"}


class Traffic:
    def __init__(self):
        self.tally = Tally()
        self.validator = Validator(EventLog(), self.tally)

    def send(self, method, target, body=None, headers=None, reply=None, agent="launchpad/1"):
        """The violations, as one text."""
        service = {"subscriptions": "arm", "repos": "github-api", "metadata": "imds"}
        headers = {"user-agent": agent, "content-type": "application/json", **(headers or {})}
        request = Request(method, "", target, headers, b"" if body is None else json.dumps(body).encode())
        exchange = self.validator.request(service.get(target.split("/")[1], "blob"), request)
        if reply:
            self.validator.reply(exchange, reply)
        return "\n".join(self.tally.take_violations())


@pytest.fixture
def traffic():
    return Traffic()


REQUESTS = [
    ("PATCH", SET, {"sku": {"capacity": "2"}}, {}, "body.sku.capacity must be of type number"),
    ("PATCH", SET, {"sku": {"capacity": True}}, {}, "body.sku.capacity must be of type number"),
    ("PATCH", SET, {"sku": None}, {}, "body.sku must be of type object"),
    ("PATCH", SET, {"properties": {"overProvision": False}}, {}, "body.properties.overProvision is unknown"),
    ("POST", UPGRADE, {}, {}, "body.instanceIds is missing"),
    ("POST", UPGRADE, None, {}, "body is missing"),
    ("POST", UPGRADE, {"instanceIds": [0]}, {}, "body.instanceIds[] must be of type string"),
    ("POST", UPGRADE, {"instanceIds": ["0"]}, {"content-type": "text/plain"}, "content-type must be"),
    ("PUT", VM, {"properties": {"latestModelApplied": True}}, {}, "latestModelApplied is read-only"),
    ("PUT", SET, {}, {}, "body.location is missing"),
    ("GET", VM, {}, {}, "body is not expected"),
    ("PATCH", SET, {"properties": {"upgradePolicy": {"mode": "Never"}}}, {}, "mode must be one of"),
    ("PATCH", SET, {"properties": {"scaleInPolicy": {"rules": ["Any"]}}}, {}, "rules[] must be one of"),
    (
        "PATCH",
        SET,
        {"properties": {"upgradePolicy": {"rollingUpgradePolicy": {"maxBatchInstancePercent": 101}}}},
        {},
        "breaks its maximum of 100",
    ),
    ("POST", f"{names.FLEET_ID}/upgrade?{VERSION}", None, {}, "the route is unknown"),
    ("GET", UPGRADE, None, {}, "the route is unknown"),
    ("GET", f"{names.GROUP_ID}/providers/Microsoft.Other/things/a?{VERSION}", None, {}, "route is unknown"),
    ("GET", names.FLEET_ID, None, {}, "query.api-version is missing"),
    ("GET", f"{names.FLEET_ID}?api-version=2024-07-01", None, {}, "api-version must be one of"),
    ("GET", f"{VM}&$expand=everything", None, {}, "query.$expand must be one of"),
    ("GET", f"{SET}&$expand=instanceView", None, {}, "query.$expand must be one of"),
    ("GET", f"{LIST}&$skiptoken=1", None, {}, "query.$skiptoken is unknown"),
    ("POST", UPGRADE, {"instanceIds": ["0"]}, {"if-match": "*"}, "header.if-match is unknown"),
    ("GET", f"{AUTOSCALE}&$top=1", None, {}, "query.$top is unknown"),
    ("GET", "/c/b", None, {}, "header.x-ms-version is missing"),
    ("PUT", "/c/b", {}, BLOB, "is missing"),
    ("PUT", "/c/b?comp=lease", None, BLOB | {"x-ms-lease-action": "take"}, "is unknown"),
    ("PUT", "/c/b?comp=lease", None, LEASE | {"x-ms-lease-duration": "long"}, "must be of type number"),
    ("PUT", "/c/b?comp=lease", None, LEASE | {"x-ms-lease-time": "1"}, "x-ms-lease-time is unknown"),
    ("GET", "/c?restype=container&comp=list&maxresults=0", None, BLOB, "breaks its minimum of 1"),
    ("POST", STATUS, {"state": "done"}, {}, "body.state must be one of"),
    ("POST", STATUS, {"state": "error", "url": ""}, {}, "body.url is unknown"),
    ("POST", STATUS, {}, {}, "body.state is missing"),
    ("GET", "/repos/a/b/actions/runs?per_page=all", None, {}, "per_page must be of type integer"),
    ("GET", "/repos/a/b/actions/queue", None, {}, "the route is unknown"),
]


@pytest.mark.parametrize("method, target, body, headers, problem", REQUESTS, ids=[r[-1] for r in REQUESTS])
def test_a_wrong_request_is_caught_if_it_is_launchpads(traffic, method, target, body, headers, problem):
    found = traffic.send(method, target, body, headers)
    assert problem in found and f"Launchpad's request {method} {target.partition('?')[0]} " in found
    assert traffic.send(method, target, body, headers, agent="Terraform/1") == ""


@pytest.mark.parametrize(
    "method, target, body, headers",
    [
        ("PATCH", SET, {"sku": {"capacity": 2}, "tags": {"any": "thing"}}, {"if-match": '"1"'}),
        ("PUT", VM, {"properties": {"protectionPolicy": {"protectFromScaleIn": True}}}, {}),
        ("GET", f"{GROUPS}&$expand=createdTime", None, {}),
        ("PUT", "/c/a/b?comp=lease&sv=1&sig=2", None, LEASE | {"x-ms-lease-duration": "-1"}),
        ("POST", STATUS, {"state": "error", "target_url": None}, {}),
    ],
    ids=["resize", "protect", "groups", "lease", "status"],
)
def test_a_right_request_passes(traffic, method, target, body, headers):
    assert traffic.send(method, target, body, headers) == ""


def xml(text):
    return Response(200, text.encode(), {"Content-Type": "application/xml"})


REPLIES = [
    (VM, json_response(200, {"location": "a", "instanceId": 0}), "body.instanceId must be of type string"),
    (VM, json_response(200, {"location": "a", "state": "b"}), "body.state is unknown"),
    (VM, json_response(200, {}), "body.location is missing"),
    (VM, json_response(200, {"location": "a", "properties": {"timeCreated": "today"}}), "breaks its format"),
    (VM, json_response(201, {"location": "a"}), "the status must be one of 200"),
    (VM, Response(200), "body must be JSON"),
    (VM, json_response(404, {"code": "NotFound"}), "body.code is unknown"),
    (f"{names.FLEET_ID}/other", json_response(404, {"error": "no"}), "body.error must be of type object"),
    (VM.replace("2024-11-01", "2024-03-01"), json_response(200, {}), "body.location is missing"),
    (AUTOSCALE, json_response(200, {"value": [{"properties": {}}]}), "properties.profiles is missing"),
    ("/c/b", Response(200, b"", {"x-ms-lease-status": "held"}), "x-ms-lease-status must be one of"),
    ("/c?restype=container&comp=list", xml("<EnumerationResults><A/></EnumerationResults>"), "A is unknown"),
    ("/repos/a/b/actions/runs", json_response(200, {"workflow_runs": [{}]}), "runs[].id is missing"),
    ("/repos/a/b/actions/runs", json_response(503, {"error": "busy"}), "body.error is unknown"),
    ("/repos/a/b/actions/runs", Response(304), "the status must be one of 200"),
    ("/repos/a/b/installation", json_response(200, {"account": {}}), "body.account.id is missing"),
]


@pytest.mark.parametrize("target, reply, problem", REPLIES, ids=[each[-1] for each in REPLIES])
def test_a_wrong_reply_is_caught_whoever_asked(traffic, target, reply, problem):
    found = traffic.send("GET", target, headers=BLOB, reply=reply, agent="Terraform/1")
    assert problem in found and f"The simulator's reply {reply.status} to GET" in found


def test_a_link_that_the_service_gave_may_have_any_query(traffic):
    page = json_response(200, {"value": [], "nextLink": f"{names.ARM_URL}{LIST}&$skiptoken=1"})
    assert traffic.send("GET", LIST, reply=page) == traffic.send("GET", f"{LIST}&$skiptoken=1") == ""
    assert "unknown" in traffic.send("GET", f"{LIST}&$skiptoken=2")


def test_an_operations_result_is_held_against_the_route_that_started_it(traffic):
    poll = f"/subscriptions/{names.SUBSCRIPTION}/providers/Microsoft.Compute/locations/a/operations/b"
    accepted = Response(202, headers={"Azure-AsyncOperation": f"{names.ARM_URL}{poll}?{VERSION}"})
    assert not traffic.send("POST", VM.replace("?", "/runCommand?"), {"commandId": "a"}, reply=accepted)
    done = json_response(200, {"status": "Succeeded", "properties": {"output": {"value": "text"}}})
    assert "result.value must be of type array" in traffic.send("GET", poll, reply=done)


def test_what_has_no_definition_is_counted_apart(traffic):
    traffic.send("GET", "/metadata/instance", reply=Response(200))
    traffic.send("GET", VM, reply=json_response(200, {"location": "a"}))
    traffic.send("GET", VM, reply=json_response(200, {}), agent="Terraform/1")
    lines = [" ".join(line.split()) for line in traffic.tally.summary()]
    assert {"compute 1 2 0 0", "imds 0 0 1 1", "all 1 2 1 1", "violations: 1"} <= set(lines)


def test_the_gateway_checks_both_ways(make_lab, monkeypatch):
    lab, tally = make_lab(instances=0), Tally()
    monkeypatch.setattr(lab.gateway, "_validator", Validator(lab.events, tally))
    monkeypatch.setattr(documents, "provisioning_state", lambda _: 7)
    from_outside(lab, "doctor")
    assert any("provisioningState must be of type string" in each for each in tally.take_violations())
    assert any(row[:2] == ("requests", "compute") for row in tally.rows())
