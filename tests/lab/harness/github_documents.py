"""The JSON in which GitHub's REST API describes things, with every field that it always sends."""

import time

from . import names
from .job import Job
from .web import Json, Response, json_response

INSTALLATION = 77
_API = f"https://{names.GITHUB_API_HOST}"
_REPOSITORY = f"{_API}/repos/{names.REPOSITORY}"
_COMMIT = "0" * 40
_CREATED = "2026-01-01T00:00:00Z"


def _links(base: str, words: str) -> Json:
    return {f"{word}_url": f"{base}/{word}" for word in words.split()}


def _stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


_OWNER = {
    "id": 1,
    "node_id": "O_1",
    "login": names.ORGANISATION,
    "type": "Organization",
    "site_admin": False,
    "gravatar_id": "",
    "url": f"{_API}/users/{names.ORGANISATION}",
    "html_url": f"{names.GITHUB_URL}/{names.ORGANISATION}",
    **_links(
        f"{_API}/users/{names.ORGANISATION}",
        "avatar events followers following gists organizations received_events repos starred subscriptions",
    ),
}
_BRIEF_REPOSITORY = {
    "id": 2,
    "node_id": "R_2",
    "name": names.REPOSITORY.partition("/")[2],
    "full_name": names.REPOSITORY,
    "owner": _OWNER,
    "description": None,
    "private": True,
    "fork": False,
    "url": _REPOSITORY,
    "html_url": f"{names.GITHUB_URL}/{names.REPOSITORY}",
    **_links(
        _REPOSITORY,
        "archive assignees blobs branches collaborators comments commits compare contents contributors "
        "deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events "
        "issues keys labels languages merges milestones notifications pulls releases stargazers statuses "
        "subscribers subscription tags teams trees",
    ),
}


def error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    document = {"message": message, "documentation_url": "https://docs.github.test/rest"}
    return json_response(status, document, headers)


def _of_run(job: Job, status: str) -> Json:
    """What a run and its jobs share."""
    ended = {"succeeded": "success", "cancelled": "cancelled"}.get(job.result or "", "failure")
    return {
        "name": job.name,
        "status": status,
        "conclusion": ended if status == "completed" else None,
        "head_branch": "main",
        "head_sha": _COMMIT,
        "html_url": job.url,
        "created_at": _CREATED,
    }


def workflow_run(job: Job, status: str) -> Json:
    url = f"{_REPOSITORY}/actions/runs/{job.run_id}"
    return _of_run(job, status) | {
        "id": int(job.run_id),
        "node_id": f"WFR_{job.run_id}",
        "run_number": job.number,
        "display_title": job.name,
        "event": "push",
        "path": ".github/workflows/apply.yml",
        "workflow_id": 3,
        "updated_at": _CREATED,
        "head_commit": None,
        "pull_requests": [],
        "repository": _BRIEF_REPOSITORY,
        "head_repository": _BRIEF_REPOSITORY,
        "url": url,
        **_links(url, "jobs logs check_suite cancel rerun artifacts workflow"),
    }


def workflow_job(job: Job, position: int, status: str, labels: list[str]) -> Json:
    number = int(job.run_id) * 10 + position
    return _of_run(job, status) | {
        "id": number,
        "node_id": f"CR_{number}",
        "run_id": int(job.run_id),
        "workflow_name": "apply",
        "labels": labels,
        "started_at": _CREATED,
        "completed_at": _CREATED if status == "completed" else None,
        "url": f"{_REPOSITORY}/actions/jobs/{number}",
        "run_url": f"{_REPOSITORY}/actions/runs/{job.run_id}",
        "check_run_url": f"{_REPOSITORY}/check-runs/{number}",
        **dict.fromkeys(("runner_id", "runner_name", "runner_group_id", "runner_group_name")),
    }


def commit_status(number: int, commit: str, request: Json) -> Json:
    now = _stamp(time.time())
    return {
        "id": number,
        "node_id": f"SC_{number}",
        "state": request["state"],
        "context": request.get("context", "default"),
        "description": request.get("description"),
        "target_url": request.get("target_url"),
        "url": f"{_REPOSITORY}/statuses/{commit}",
        "avatar_url": None,
        "creator": _OWNER,
        "created_at": now,
        "updated_at": now,
    }


def installation(permissions: dict[str, str]) -> Json:
    return {
        "id": INSTALLATION,
        "app_id": int(names.APP_ID),
        "app_slug": "launchpad",
        "account": _OWNER,
        "target_id": _OWNER["id"],
        "target_type": "Organization",
        "permissions": permissions,
        "events": [],
        "repository_selection": "selected",
        "access_tokens_url": f"{_API}/app/installations/{INSTALLATION}/access_tokens",
        "repositories_url": f"{_API}/installation/repositories",
        "html_url": f"{names.GITHUB_URL}/settings/installations/{INSTALLATION}",
        "created_at": _CREATED,
        "updated_at": _CREATED,
        **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
    }


def installation_token(token: str) -> Json:
    return {"token": token, "expires_at": _stamp(time.time() + 3600)}
