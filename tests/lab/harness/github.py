"""GitHub's side of the runner protocol: sessions, ID tokens, and a job queue that GitLab's runner shares."""

import json
import math
import os
import select
import threading
import time
from dataclasses import dataclass, field
from typing import Callable

from . import installs, names
from .broker import Broker
from .events import EventLog
from .identity import Identity
from .instance import Instance
from .job import Job
from .scaleset import ScaleSet
from .web import Json, Request, Response, json_response


@dataclass(eq=False)
class _Session:
    instance: Instance
    runner: int
    identity: object  # a new disk or a new name is a new runner to GitHub
    alive: bool = True
    open_until: float = math.inf  # it outlasts a Listener that did not close it
    polls: int = 0
    busy: bool = False  # by its own account
    polling: bool = False
    draining: bool = False
    job: Job | None = None
    job_deadline: float = 0  # for acquiring it, then for renewing its lease
    last_job: float = 0
    inbox: list[Json] = field(default_factory=list)
    told_to_cancel: Job | None = None


class GitHub:
    def __init__(
        self,
        fleet: ScaleSet,
        identity: Identity,
        events: EventLog,
        job_environment: Callable[[str, str], dict[str, str]],
    ) -> None:
        self.log_acknowledgement = True
        self.requeue_seconds = 2.0  # really 60
        self.lease_seconds = 600.0  # a Listener renews at least every five
        self.stale_session_seconds = 1.0  # really minutes. The stand-in gives up after 2.1 s, not 210.
        self.listening_head_start = 10.0  # how long a new stand-in claims to have listened, to save the wait
        self.outage = False  # the runners' routes answer 503
        self.jit_configs: list[str] = []
        self.conflicts = 0
        self.time_scale = 0.2  # of the runner's waits: cancelling a step, relaunching a Listener
        self.jobs: list[Job] = []
        self._fleet, self._identity, self._events = fleet, identity, events
        self._job_environment = job_environment
        self._sessions: dict[tuple[str, int], _Session] = {}
        self._owners: dict[Job, _Session] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._broker: Broker | None = None
        threading.Thread(target=self._tick, daemon=True).start()

    def submit(self, job: Job) -> Job:
        with self._changed:
            self.jobs.append(job)
            self._schedule()
        return job

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for job in self.jobs:
            job.release()
        if self._broker:
            self._broker.close()

    def id_token(self, request: Request) -> Response:
        job = next((job for job in self.jobs if request.bearer == f"request-{job.id}"), None)
        if job is None or job.instance is None or job.state != "running":
            return json_response(401, {"message": "The job is not in progress."})
        audience = request.query.get("audience", f"{names.GITHUB_URL}/{names.ORGANISATION}")
        grant = self._identity.issue(audience, job.instance.id, self._identity.id_token_lifetime)
        return json_response(200, {"value": grant.token})

    def _tick(self) -> None:
        while not self._closed:
            with self._changed:
                self._schedule()
                if self.outage:
                    self._changed.notify_all()
            time.sleep(0.05)

    def _schedule(self) -> None:
        for job, session in list(self._owners.items()):
            self._supervise(job, session)
        for job in self.jobs:
            if job.state == "queued" and job.cancel_requested:
                self._complete(job, "cancelled")
            elif job.state == "queued":
                self._assign(job)

    def _supervise(self, job: Job, session: _Session) -> None:
        overdue = time.monotonic() > session.job_deadline and not job.held
        if job.state in ("assigned", "acknowledged"):
            if overdue or not session.alive or session.open_until == 0:
                self._events.add("job_requeued", session.instance.id, job.name)
                job.state, job.instance, job.runner, session.job = "queued", None, None, None
                job.requeues += 1
                del self._owners[job]
        elif overdue or not (session.alive or job.worker_pid and not job.worker_exit_time):
            self._complete(job, "lost", killed=True)
        elif job.cancel_requested and job.state == "running" and session.told_to_cancel is not job:
            if session.instance.image.install.real and not session.busy:
                return  # this poll is about to be dropped
            session.told_to_cancel = job
            self._tell(session, {"type": "cancel", "job": job.id})

    def _assign(self, job: Job) -> None:
        idle = [
            session
            for session in self._sessions.values()
            if session.alive and session.polling and not session.inbox and session.job is None
            if not session.draining and not session.busy and not self.outage
            if job.wanted_instance in (None, session.instance.id)
            and job.wanted_runner in (None, session.runner)
        ]
        if idle:
            session = min(idle, key=lambda s: (s.last_job, s.runner, s.instance.id))
            session.job, session.last_job = job, time.monotonic()
            # The real runner is too slow for a shortened wait.
            least = 60 if session.instance.image.install.real else 0
            session.job_deadline = time.monotonic() + max(self.requeue_seconds, least)
            job.state, job.instance, job.runner = "assigned", session.instance, session.runner
            self._owners[job] = session
            self._tell(session, {"type": "job", "job": job.id, "acknowledge": self.log_acknowledgement})

    def _tell(self, session: _Session, message: Json) -> None:
        session.inbox.append(message)
        self._changed.notify_all()

    def _complete(self, job: Job, result: str, killed: bool = False) -> None:
        if job.result:
            return
        instance_id = job.instance.id if job.instance else None
        if killed:
            self._events.add("job_killed", instance_id, job.name)
        self._events.add("job_completed", instance_id, f"{job.name}: {result}")
        job.state, job.result = "completed", result
        if session := self._owners.pop(job, None):
            session.job = None
            session.draining |= session.instance.image.install.start == "jit"

    def _watch(self, instance: Instance, inner_pid: int, on_exit: Callable[[float], None]) -> int | None:
        """Call back when the process exits, even if it stays a zombie. Returns its host pid."""
        pid = instance.host_pid(inner_pid)
        try:
            handle = os.pidfd_open(pid) if pid else None
        except ProcessLookupError:
            handle = None

        def wait() -> None:
            if handle is not None:
                poller = select.poll()
                poller.register(handle, select.POLLIN)
                poller.poll()
                os.close(handle)
            now = time.time()
            with self._changed:
                on_exit(now)
                self._schedule()

        threading.Thread(target=wait, daemon=True).start()
        return pid

    def serve(self, request: Request) -> Response:
        _, _, instance_id, runner, route = request.path.split("/", 4)
        instance = self._fleet.instances.get(instance_id)
        if instance is None or self.outage:
            return Response(503)
        image = instance.image
        if route == "jitconfig":
            server = f"http://{request.headers['host']}"
            files = installs.registration(instance.vm, int(runner), server, image.install, image.runner_group)
            self.jit_configs.append(config := installs.jit_config(files))
            return Response(200, config.encode())
        if image.install.real:
            with self._changed:
                broker = self._broker = self._broker or Broker(self._call)
            response = broker.serve(request, instance, int(runner), route)
        else:
            response = json_response(200, self._call(instance, int(runner), route, json.loads(request.body)))
        return Response(503) if self.outage else response

    def _call(self, instance: Instance, runner: int, verb: str, body: Json) -> Json:
        key = (instance.id, runner)
        with self._changed:
            if verb == "session":
                return self._open_session(instance, runner, body)
            if verb == "drain":
                return {"busy": key in self._sessions and self._drain(self._sessions[key])}
            session = self._sessions[key]
            if verb == "close":
                session.open_until = 0
                self._drain(session)
                return {}
            if verb == "poll" and instance.image.runner_fault == "outdated":
                self._changed.wait_for(lambda: self._closed, 1)  # a slow reply
                return {"refused": "This version of the runner is deprecated and cannot receive messages."}
            if verb == "poll":
                return self._poll(session, body.get("busy", False))
            job = next(job for job in self.jobs if job.id == body["job"])
        if verb in ("acknowledge", "acquire", "renew"):
            return self._intake(verb, session, job)
        with self._changed:
            self._progress(verb, session, job, body)
        return {}

    def _open_session(self, instance: Instance, runner: int, body: Json) -> Json:
        if instance.image.runner_fault == "silent":
            return {"error": "The runner is not authorized."}
        key, identity = (instance.id, runner), (len(instance.earlier_journals), body.get("name"))
        old = self._sessions.get(key)
        if old and "name" in body and old.identity == identity and time.monotonic() < old.open_until:
            self.conflicts += 1
            return {"error": "A session for this runner already exists.", "conflict": True}
        session = self._sessions[key] = _Session(instance, runner, identity)

        def on_exit(_: float) -> None:
            session.alive = False
            session.open_until = min(session.open_until, time.monotonic() + self.stale_session_seconds)
            if self._sessions[key] is session:
                session.instance.listening.discard(session.runner)
            self._changed.notify_all()

        self._watch(instance, body["pid"], on_exit)
        return {"head_start": 0 if instance.image.runner_fault else self.listening_head_start}

    def expire_sessions(self) -> None:
        """Those that a dead Listener left open."""
        with self._changed:
            for session in self._sessions.values():
                session.open_until = session.open_until if session.alive else 0

    def _drain(self, session: _Session) -> bool:
        session.draining = True
        session.instance.listening.discard(session.runner)
        return session.job is not None

    def _poll(self, session: _Session, busy: bool) -> Json:
        instance = session.instance
        if session.alive and not session.draining and session.runner not in instance.listening:
            instance.listening.add(session.runner)
            if len(instance.listening) == instance.image.runners:
                self._events.add("runners_listening", instance.id)
        if session.job and session.job.state in ("acquired", "running"):
            session.job_deadline = time.monotonic() + self.lease_seconds
        session.polling, session.busy = True, busy
        session.polls = poll = session.polls + 1
        self._changed.notify_all()
        self._schedule()
        # A frozen Listener's poll stays open, and is given a job, as long as a real one's would.
        wait = 5 if session.job else 50
        self._changed.wait_for(
            lambda: session.inbox or not session.alive or self._closed or self.outage or session.polls > poll,
            wait,
        )
        if session.polls > poll:  # the real Listener drops its poll whenever it turns busy or idle
            return {}
        session.polling = False
        return session.inbox.pop(0) if session.inbox and not self.outage else {}

    def _hold(self, job: Job, session: _Session, stage: str) -> None:
        if job.hold == stage and session.job is job and not job.released.is_set():
            job.held = True
            job.released.wait()
            with self._changed:
                session.job_deadline = max(session.job_deadline, time.monotonic() + self.requeue_seconds)
                job.held = False

    def _intake(self, verb: str, session: _Session, job: Job) -> Json:
        if verb == "renew":
            self._hold(job, session, "acquired")
            return {}
        if verb == "acquire":
            self._hold(job, session, "acknowledged")
        with self._changed:
            if session.job is not job or job.state not in ("assigned", "acknowledged"):
                return {"error": "The job has already been acquired or requeued."}
            if verb == "acknowledge":
                job.state = "acknowledged"
                return {}
            job.state, session.job_deadline = "acquired", time.monotonic() + self.lease_seconds
            self._events.add("job_acquired", session.instance.id, job.name)
        self._hold(job, session, "acquiring")
        return self._job_message(job, session.instance)

    def _job_message(self, job: Job, instance: Instance) -> Json:
        context = {
            "GITHUB_SERVER_URL": names.GITHUB_URL,
            "GITHUB_API_URL": f"{names.GITHUB_URL}/api/v3",
            "GITHUB_REPOSITORY": names.REPOSITORY,
            "GITHUB_REPOSITORY_OWNER": names.ORGANISATION,
            "GITHUB_RUN_ID": job.run_id,
            "GITHUB_RUN_NUMBER": str(job.number),
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_JOB": job.name,
            "GITHUB_WORKFLOW": "Deploy",
            "GITHUB_EVENT_NAME": "push",
            "GITHUB_ACTOR": "octocat",
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_SHA": (job.id.replace("-", "") * 2)[:40],
            "GITHUB_WORKSPACE": job.workspace,
        }
        if job.on_gitlab:
            context = {
                "GITLAB_CI": "true",
                "CI_JOB_URL": job.url,
                "CI_JOB_TOKEN": f"glcbt-{job.id}",
                "CI_JOB_STARTED_AT": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                "CI_COMMIT_SHA": context["GITHUB_SHA"],
                "CI_PROJECT_DIR": job.workspace,
            }
        id_token = {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"https://{names.ID_TOKEN_HOST}/idtoken?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": f"request-{job.id}",
        }
        env = self._job_environment(job.auth, instance.id) | (id_token if job.auth == "oidc" else {})
        message = {"job": job.id, "name": job.name, "steps": job.steps, "files": job.files}
        return message | {"context": context, "env": env | job.env, "time_scale": self.time_scale}

    def _progress(self, verb: str, session: _Session, job: Job, body: Json) -> None:
        if verb == "started":
            if "pid" in body:
                job.worker_pid = self._watch(
                    session.instance, body["pid"], lambda now: setattr(job, "worker_exit_time", now)
                )
            if not job.result:
                job.state = "running"
            self._events.add("job_started", session.instance.id, job.name)
        elif verb == "output":
            job.output += body["text"]
        elif verb == "step":
            job.step_codes.append(body["code"])
        elif verb == "hook":
            job.hook_codes[body["name"]] = body["code"]
        elif verb == "complete":
            self._complete(job, body["result"], body["aborted"])
            self._schedule()
