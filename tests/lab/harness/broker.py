"""The routes that GitHub's real runner calls. Each becomes a call to the queue that the stand-in uses too."""

import base64
import json
import os
import re
import shlex
import time
import uuid
from contextlib import suppress
from typing import Callable

from .installs import TOKEN, runner_root
from .instance import Instance
from .live_log import LiveLog
from .web import Json, Request, Response, json_response

Call = Callable[[Instance, int, str, Json], Json]
_HOOKS = {"Set up runner": "started", "Complete runner": "completed"}
_RESULTS = {"succeeded": "succeeded", "canceled": "cancelled"}


def _inner_pid(instance: Instance, runner: int, name: str) -> int:
    for pid in instance.pids(name):
        with suppress(OSError, KeyError):
            if os.readlink(f"/proc/{pid}/exe") == f"{runner_root(runner)}/bin/{name}":
                return instance.inner_pid(pid)
    return 0


def _mapping(values: dict[str, str]) -> Json:
    return {"type": 2, "map": [{"Key": key, "Value": value} for key, value in values.items()]}


def _step(name: str, script: str, env: dict[str, str]) -> Json:
    return {
        "type": "action",
        "id": str(uuid.uuid4()),
        "name": name,
        "displayName": name,
        "contextName": name,
        "condition": "success()",
        "reference": {"type": "script"},
        "inputs": _mapping({"script": script}),
        "environment": _mapping(env),
    }


def _checkout(files: dict[str, str]) -> str:
    """Like `git clean -ffdx`, this keeps the folder and nothing in it."""
    lines = ["find . -mindepth 1 -delete"]
    for name, text in files.items():
        encoded = base64.b64encode(text.encode()).decode()
        lines.append(f"base64 -d <<<'{encoded}' | install -D -m 644 /dev/stdin {shlex.quote(name)}")
    return "\n".join(lines)


def _exit_code(step: Json) -> int:
    found = re.search(r"exit code (\d+)", json.dumps(step.get("annotations", [])))
    return int(found[1]) if found else int(step["conclusion"] != "succeeded")


class Broker:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._owners: dict[str, tuple[Instance, int]] = {}  # by job
        self._log = LiveLog(self._started, self._output)
        self._in_heading: set[str] = set()

    def close(self) -> None:
        self._log.close()

    def _report(self, job: str, verb: str, **fields: object) -> Json:
        return self._call(*self._owners[job], verb, {"job": job, **fields})

    def _started(self, job: str) -> None:
        self._report(job, "started", pid=_inner_pid(*self._owners[job], "Runner.Worker"))

    def _output(self, job: str, lines: list[str]) -> None:
        """Less each step's heading, which repeats its script."""
        for line in lines:
            if line.startswith("##[group]Run "):
                self._in_heading.add(job)
            elif job not in self._in_heading:
                self._report(job, "output", text=f"{line}\n")
            elif line == "##[endgroup]":
                self._in_heading.remove(job)

    def serve(self, request: Request, instance: Instance, runner: int, route: str) -> Response:
        body = json.loads(request.body or "{}") if not route.startswith("twirp/") else {}
        url = f"http://{request.headers['host']}{request.path.removesuffix(route)}"
        if (request.method, route) == ("POST", "session"):
            pid = _inner_pid(instance, runner, "Runner.Listener")
            reply = self._call(instance, runner, "session", {"pid": pid, "name": body["agent"]["name"]})
            if "error" in reply:
                return json_response(409 if reply.get("conflict") else 500, {"message": reply["error"]})
            return json_response(200, {"sessionId": str(uuid.uuid4())})
        if (request.method, route) == ("DELETE", "session"):
            return json_response(200, self._call(instance, runner, "close", {}))
        if route == "message":
            busy = request.query["status"] == "Busy"
            return self._message(self._call(instance, runner, "poll", {"busy": busy}), url)
        if route == "acquirejob":
            self._owners[body["jobMessageId"]] = (instance, runner)
            message = self._report(body["jobMessageId"], "acquire")
            if "error" in message:
                refusal = {"source": "actions-run-service", "statusCode": 409}
                return json_response(409, refusal | {"errorMessage": message["error"]})
            return json_response(200, self._job(message, url))
        if route == "renewjob":
            self._report(body["jobId"], "renew")
            until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 600))
            return json_response(200, {"lockedUntil": until})
        if route == "completejob":
            self._complete(body)
            return json_response(200, {})
        # The store of finished logs. With no address to upload to, the Worker gives that up.
        return json_response(200, {"ok": True}) if route.startswith("twirp/") else Response(404)

    def _message(self, message: Json, url: str) -> Response:
        if "refused" in message:
            refusal = {"source": "actions-broker-listener", "errorKind": "RunnerVersionTooOld"}
            return json_response(403, refusal | {"errorMessage": message["refused"]})
        if "type" not in message:
            return Response(202)
        kind, body = "JobCancellation", {"jobId": message["job"], "timeout": "00:05:00"}
        if message["type"] == "job":
            kind, body = "RunnerJobRequest", {"runner_request_id": message["job"], "run_service_url": url}
        return json_response(200, {"messageId": 1, "messageType": kind, "body": json.dumps(body)})

    def _job(self, message: Json, url: str) -> Json:
        context = {
            name.removeprefix("GITHUB_").lower(): value
            for name, value in message["context"].items()
            if name != "GITHUB_WORKSPACE"
        }
        steps = [_step(f"step_{n}", script, message["env"]) for n, script in enumerate(message["steps"])]
        if message["files"] is not None:
            steps.insert(0, _step("checkout", _checkout(message["files"]), {}))
        connection = {
            "name": "SystemVssConnection",
            "url": url,
            "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": TOKEN}},
            "data": {"FeedStreamUrl": f"{self._log.url}/{message['job']}"},
        }
        return {
            "messageType": "RunnerJobRequest",
            "plan": {"planId": str(uuid.uuid4())},
            "timeline": {"id": str(uuid.uuid4())},
            "jobId": message["job"],
            "jobName": message["name"],
            "jobDisplayName": message["name"],
            "requestId": 0,
            "variables": {"system.github.results_endpoint": {"value": url}},
            "resources": {"endpoints": [connection]},
            "contextData": {"github": {"t": 2, "d": [{"k": k, "v": v} for k, v in context.items()]}},
            "steps": steps,
        }

    def _complete(self, body: Json) -> None:
        job = body["jobId"]
        for step in body.get("stepResults", []):
            if step["name"] in _HOOKS:
                self._report(job, "hook", name=_HOOKS[step["name"]], code=_exit_code(step))
            elif step["name"].startswith("step_") and step["conclusion"] != "skipped":
                self._report(job, "step", code=_exit_code(step))
        aborted = "received a shutdown signal" in json.dumps(body)
        self._report(job, "complete", result=_RESULTS.get(body["conclusion"], "failed"), aborted=aborted)
