"""Where notifications go: webhooks as Slack and Teams document them, and GitHub's commit statuses."""

import base64
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from . import github_documents, names
from .web import Json, Request, Response, json_response
from .workflow_runs import WorkflowRuns

_GRANTED = {("statuses", "write"), ("actions", "read")}


def _unpadded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def _is_slack(body: Json) -> bool:
    sections = [block.get("text", {}) for block in body.get("blocks", []) if block.get("type") == "section"]
    fit = all(
        s.get("type") in ("plain_text", "mrkdwn") and 0 < len(s.get("text", "")) <= 3000 for s in sections
    )
    return fit and bool(body.get("text") or sections)


def _is_teams(body: Json) -> bool:
    return body.get("type") == "message" and all(
        each.get("contentType") == "application/vnd.microsoft.card.adaptive"
        and each.get("content", {}).get("type") == "AdaptiveCard"
        and "version" in each["content"]
        for each in body.get("attachments") or [{}]
    )


class Receivers:
    def __init__(self, runs: WorkflowRuns) -> None:
        self.runs = runs
        self.messages: list[Json] = []
        self.statuses: list[Json] = []  # each with its "commit"
        self.app_key: Path | None = None
        self._tokens = {names.STATUS_TOKEN}

    def webhook(self, request: Request) -> Response:
        kind, _, secret = request.path[1:].partition("/")
        if request.method != "POST" or secret != names.WEBHOOK_SECRET:
            return Response(404, f"no_service {request.path}".encode())
        body = json.loads(request.body)
        fits = {"slack": _is_slack, "teams": _is_teams}.get(kind, bool)(body)
        if not fits or not request.headers.get("content-type", "").startswith("application/json"):
            return Response(400, b"invalid_payload")
        self.messages.append(body)
        return Response(202) if kind == "teams" else Response(200, b"ok")

    def _is_app(self, jwt: str) -> bool:
        if not self.app_key or not re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]+", jwt):
            return False
        signed, _, signature = jwt.rpartition(".")
        header, claims = (json.loads(_unpadded(part)) for part in signed.split("."))
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(_unpadded(signature))
            verify = ["openssl", "dgst", "-sha256", "-prverify", str(self.app_key), "-signature", file.name]
            genuine = subprocess.run(verify, input=signed.encode(), capture_output=True).returncode == 0
        timely = claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600
        return genuine and timely and header["alg"] == "RS256" and str(claims["iss"]) == names.APP_ID

    def github(self, request: Request) -> Response:
        refuse = github_documents.error
        body: Any = json.loads(request.body or "{}")
        path = request.path.removeprefix("/api/v3")  # as on Enterprise Server
        route = f"{request.method} {path}"
        if "user-agent" not in request.headers:
            return refuse(403, "Request forbidden by administrative rules.")
        if request.method == "GET" and "/actions/runs" in path:
            return (
                self.runs.serve(request, path)
                if request.bearer in self._tokens
                else refuse(401, "Bad credentials")
            )
        if found := re.fullmatch(rf"POST /repos/{names.REPOSITORY}/statuses/([0-9a-f]+)", route):
            words = body.get("description", "")
            if request.bearer not in self._tokens:
                return refuse(401, "Bad credentials")
            if body.get("state") not in ("error", "failure", "pending", "success"):
                return refuse(422, "Validation Failed")
            if len(words) > 140 or max(words, default="") > "\uffff":
                return refuse(422, "Validation Failed")
            self.statuses.append(body | {"commit": found[1]})
            return json_response(201, github_documents.commit_status(len(self.statuses), found[1], body))
        if not self._is_app(request.bearer):
            return refuse(401, "A JSON web token could not be decoded")
        if route == f"GET /repos/{names.REPOSITORY}/installation":
            return json_response(200, github_documents.installation(dict(_GRANTED)))
        if route != f"POST /app/installations/{github_documents.INSTALLATION}/access_tokens":
            return refuse(404, "Not Found")
        name = names.REPOSITORY.partition("/")[2]
        if body.get("repositories", [name]) != [name] or body.get("permissions", {}).items() - _GRANTED:
            return refuse(422, "The permissions requested are not granted to this installation.")
        self._tokens.add("ghs_installation")
        return json_response(201, github_documents.installation_token("ghs_installation"))
