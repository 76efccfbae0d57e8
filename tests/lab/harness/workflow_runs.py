"""GitHub's lists of workflow runs and their jobs, with pages of two, ETags and the rate limits."""

import hashlib
import json
import math
import re
import time
from typing import Callable
from urllib.parse import urlencode

from . import github_documents, names
from .job import Job
from .web import Json, Request, Response, json_response

_PAGE = 2


def _status(job: Job) -> str:
    return {"running": "in_progress", "completed": "completed"}.get(job.state, "queued")


class WorkflowRuns:
    """Each of the lab's jobs is a run, with two more jobs that are for other runners."""

    def __init__(self, jobs: Callable[[], list[Job]]) -> None:
        self._jobs = jobs
        self.remaining, self.reset_at, self.retry_at = (
            5000,
            0.0,
            0.0,
        )  # the primary limit, and a secondary one
        self.too_soon = 0  # requests that came before the time that a refusal had named
        self._told_until = 0.0

    def serve(self, request: Request, path: str) -> Response:
        now = time.time()
        self.too_soon += now < self._told_until
        if not self.remaining and now >= self.reset_at:
            self.remaining = 5000
        if now < self.retry_at:
            self._told_until, wait = self.retry_at, {"Retry-After": str(math.ceil(self.retry_at - now))}
            return github_documents.error(403, "You have exceeded a secondary rate limit.", wait)
        if self.remaining:
            response = self._list(request, path)
            self.remaining -= response.status != 304
        else:
            self._told_until, response = self.reset_at, github_documents.error(403, "API rate limit exceeded")
        response.headers |= {
            "x-ratelimit-remaining": str(self.remaining),
            "x-ratelimit-reset": str(math.ceil(self.reset_at)),
        }
        return response

    def _list(self, request: Request, path: str) -> Response:
        found = re.fullmatch(rf"/repos/{names.REPOSITORY}/actions/runs(?:/(\d+)/jobs)?", path)
        jobs = [job for job in reversed(self._jobs()) if found and found[1] in (None, job.run_id)]
        if not found or (found[1] and not jobs):
            return github_documents.error(404, "Not Found")
        items: list[Json] = [
            github_documents.workflow_run(job, _status(job))
            for job in jobs
            if request.query.get("status") in (None, _status(job))
        ]
        if found[1]:
            others = [("queued", ["ubuntu-latest"]), ("queued", ["self-hosted", "gpu"])]
            own = (_status(jobs[0]), ["self-hosted", "linux", "launchpad"])
            items = [
                github_documents.workflow_job(jobs[0], n, *each) for n, each in enumerate([*others, own])
            ]
        size, number = min(int(request.query.get("per_page", 30)), _PAGE), int(request.query.get("page", 1))
        page = {
            "total_count": len(items),
            "jobs" if found[1] else "workflow_runs": items[slice((number - 1) * size, number * size)],
        }
        headers = {"ETag": f'W/"{hashlib.sha256((request.bearer + json.dumps(page)).encode()).hexdigest()}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(304, headers=headers)
        if number * size < len(items):
            query = urlencode(request.query | {"page": number + 1})
            headers["Link"] = f'<https://{request.host}{request.path}?{query}>; rel="next"'
        return json_response(200, page, headers)
