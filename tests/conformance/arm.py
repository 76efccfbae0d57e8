"""Signing in to Resource Manager, sending requests and following their operations."""

import http.client
import json
import os
import signal
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message
from typing import Any, Callable, TypeVar
from urllib.parse import urlencode

Json = dict[str, Any]
T = TypeVar("T")
MINUTE = 60
TRIES = 6
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Trouble(Exception):
    """Something went wrong that says nothing about an assumption."""


class TimedOut(Trouble):
    pass


class Refused(Trouble):
    """Azure said no: at once, or with status 0 at the end of an operation."""

    def __init__(self, status: int, error: Json) -> None:
        self.status, self.code = status, str(error.get("code", ""))
        words = " ".join(str(error.get("message", "")).split())
        super().__init__(f"{status or 'the operation ended with'} {self.code}: {words[:400]}")

    @property
    def about_the_request(self) -> bool:
        """As opposed to the caller's rights, another request or a fault of Azure's."""
        passing = any(word in self.code for word in ("Conflict", "Preempted", "Internal", "Allocation"))
        return self.status in (0, 400, 409) and not passing


@dataclass
class Reply:
    status: int
    headers: Message
    body: Any


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """The token would go along."""


def _exchange(method: str, url: str, headers: dict[str, str], data: bytes | None = None) -> Reply:
    request = urllib.request.Request(url, data, headers, method=method)
    try:
        try:
            response = urllib.request.build_opener(_NoRedirects).open(request, timeout=2 * MINUTE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Trouble(f"no answer from {request.host}: {error}") from None
    try:
        return Reply(response.status, response.headers, json.loads(text))
    except ValueError:
        return Reply(response.status, response.headers, {})


def _retry_after(reply: Reply) -> int:
    seconds = reply.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdigit() else 0


class Arm:
    def __init__(self, subscription: str, interval: float) -> None:
        self.subscription, self.interval = subscription, interval
        self._url, self._login = "https://management.azure.com", "https://login.microsoftonline.com"
        self._token, self._renew_at = "", 0.0
        if host := os.environ.get("ARM_METADATA_HOST") or os.environ.get("ARM_METADATA_HOSTNAME"):
            cloud = _exchange("GET", f"https://{host}/metadata/endpoints?api-version=2022-09-01", {}).body
            if "resourceManager" not in cloud:
                raise Trouble(f"{host} does not describe an Azure cloud. Check ARM_METADATA_HOST")
            self._url = cloud["resourceManager"].rstrip("/")
            self._login = cloud["authentication"]["loginEndpoint"].rstrip("/")

    def _sign_in(self) -> str:
        scope = f"{self._url}/.default"
        if secret := os.environ.get("ARM_CLIENT_SECRET"):
            client = {"client_id": os.environ.get("ARM_CLIENT_ID", ""), "client_secret": secret}
            form = urlencode(client | {"grant_type": "client_credentials", "scope": scope})
            url = f"{self._login}/{os.environ.get('ARM_TENANT_ID', '')}/oauth2/v2.0/token"
            answer = _exchange("POST", url, {}, form.encode()).body
            if "access_token" not in answer:
                raise Trouble(f"cannot sign in: {answer.get('error_description')}. Check the ARM_ variables")
            return str(answer["access_token"])
        command = ["az", "account", "get-access-token", "--output=json", f"--scope={scope}"]
        try:
            # In a session of its own, so that a second Ctrl-C does not end it during the removal.
            done = subprocess.run(
                [*command, f"--subscription={self.subscription}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=2 * MINUTE,
                start_new_session=True,
            )
            return str(json.loads(done.stdout)["accessToken"])
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            absent = isinstance(error, FileNotFoundError)
            raise Trouble(
                f"{'az is not installed' if absent else 'az gave no token for that subscription'}. "
                "Sign in with 'az login', or set ARM_CLIENT_ID, ARM_TENANT_ID and ARM_CLIENT_SECRET"
            ) from None

    def _send_once(self, method: str, url: str, body: Json | None) -> Reply:
        if not url.startswith((f"{self._url}/", f"{self._url}:443/")):
            raise Trouble(f"Azure links to another host, which gets no token: {url[:100]}")
        if time.time() > self._renew_at:  # no token is handed out with under five minutes left
            self._token, self._renew_at = self._sign_in(), time.time() + 4 * MINUTE
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        # An interrupt waits for a creation's reply. Otherwise the removal could look before the thing exists.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS if method == "PUT" else ())
        try:
            return _exchange(method, url, headers, None if body is None else json.dumps(body).encode())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def send(self, method: str, target: str, body: Json | None = None) -> Reply:
        """A POST that may have been taken is never repeated."""
        url = self._url + target if target.startswith("/") else target
        attempt = 0
        while True:
            attempt += 1
            try:
                reply = self._send_once(method, url, body)
            except Trouble:
                if method == "POST" or attempt == TRIES or not self._token:
                    raise
                time.sleep(self.interval)
                continue
            if reply.status < 300:
                return reply
            if attempt == TRIES or not (reply.status == 429 or (reply.status >= 500 and method != "POST")):
                raise Refused(reply.status, reply.body.get("error") or {})
            time.sleep(max(_retry_after(reply), self.interval))

    def get(self, target: str) -> Any:
        return self.send("GET", target).body

    def find(self, target: str) -> Json | None:
        try:
            return dict(self.get(target))
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def pages(self, target: str) -> list[list[Json]]:
        pages = []
        while target:
            page = self.get(target)
            pages.append(page["value"])
            target = page.get("nextLink")
        return pages

    def items(self, target: str) -> list[Json]:
        return [item for page in self.pages(target) for item in page]

    def wait(self, probe: Callable[[], T | None], minutes: float, what: str) -> T:
        deadline = time.monotonic() + minutes * MINUTE
        while not (value := probe()):
            if time.monotonic() > deadline:
                raise TimedOut(f"waited {minutes:g} minutes for {what}")
            time.sleep(self.interval)
        return value

    def finish(self, accepted: Reply, watch: Callable[[], object] = lambda: None) -> Json:
        """The operation's last document. `watch` is called while it runs."""
        status_url = accepted.headers.get("Azure-AsyncOperation")
        url = status_url or (accepted.headers.get("Location") if accepted.status == 202 else None)

        def ended() -> Reply | None:
            watch()
            reply = self.send("GET", str(url))
            final = reply.body.get("status") in ("Succeeded", "Failed", "Canceled")
            if final if status_url else reply.status != 202:
                return reply
            time.sleep(max(_retry_after(reply) - self.interval, 0))
            return None

        document = (self.wait(ended, 45, "an operation of Azure's") if url else accepted).body
        if status_url and document["status"] != "Succeeded":
            raise Refused(0, document.get("error") or {"code": document["status"]})
        return dict(document)

    def do(self, method: str, target: str, body: Json | None = None) -> Json:
        return self.finish(self.send(method, target, body))
