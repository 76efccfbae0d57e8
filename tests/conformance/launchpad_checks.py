"""Launchpad under the module's roles: an apply, a kill, a rollout and a bad model."""

import base64
import itertools
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .arm import Json, Refused, TimedOut, Trouble
from .fleet import FAILING_SCRIPT, FORCE, Fleet, script, script_extension
from .group import REPOSITORY
from .report import ROLES, STAGES, Report

HERE = Path(__file__).parent
LINKED = "LinkedAuthorizationFailed"
_APPLY = "launchpadctl apply --require-supervisor {} -- -auto-approve"
# Run Command returns only the end of a long answer.
_FINDINGS = """launchpadctl doctor --json | python3 -c '
import json, sys
found = json.load(sys.stdin)["findings"]
needed = ("cloud", "permission", "store", "state-access", "supervisor", "runners")
wrong = [each for each in found if each["check"] in needed and each["level"] != "ok"]
print(json.dumps([[each["check"], each["text"][:400]] for each in wrong[:6]]))'
"""
_STATUS = """launchpadctl status --json | python3 -c '
import json, sys
status = json.load(sys.stdin)
print(json.dumps({key: status[key] for key in ("state", "summary", "spare")}))'
"""
_DISMISS = """launchpadctl recover --yes --json | python3 -c '
import json, sys
for finding in json.load(sys.stdin).get("findings") or []:
    print(finding["address"])' | while read -r address; do
    launchpadctl recover --yes --dismiss "$address" --reason 'it made nothing' </dev/null >&2 || true
done
"""


@dataclass
class Release:
    url: str
    version: str
    checksum: str  # of the amd64 package


def _assignments(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


class LaunchpadChecks:
    def __init__(self, fleet: Fleet, report: Report, release: Release) -> None:
        self.fleet, self.arm, self.report, self.saw = fleet, fleet.arm, report, report.saw
        self.release = release
        self.instance = self.install = self.checkout = ""
        self.spare_seen = False

    def run(self) -> None:
        trying = self.report.trying
        with trying("A fleet with Launchpad", *ROLES, *STAGES):
            self.create()
            with trying("An apply and a kill", "apply", "kill"):
                if self.apply():
                    self.kill()
            with trying("A rollout and a bad model", "rollout", "bad_model", *ROLES):
                if self.rollout():
                    self.bad_model()

    def create(self) -> None:
        group, access = self.fleet.group, self.fleet.group.create_access()
        blobs = access.blob_endpoint.rstrip("/")
        config = (
            f"[fleet]\nstore = {blobs}/{group.store}\nspare = true\nauto = false\nrunners = 1\n"
            f"[state main]\nurl = {blobs}/{group.states}\n[azure]\nclient_id = {access.client_id}\n"
        )
        install = _assignments(
            url=self.release.url,
            version=self.release.version,
            config_base64=base64.b64encode(config.encode()).decode(),
            sha256_amd64=self.release.checksum,
            sha256_arm64="",
        )
        install += (REPOSITORY / "deploy/install/install.sh").read_text()
        self.install = f"sh -c {shlex.quote(install)} </dev/null\n" + (HERE / "placeholder.sh").read_text()
        self.checkout = _assignments(
            account=urlsplit(blobs).netloc.partition(".")[0],
            container=group.states,
            client_id=access.client_id,
            tenant_id=access.tenant_id,
            subscription_id=self.arm.subscription,
        )
        self.checkout += (HERE / "checkout.sh").read_text()
        self.instance = self.fleet.create([script_extension(script("first", self.install))], identity=True)
        group.grant_roles(access)
        self.await_access()

    def await_access(self) -> None:
        """A new role can take ten minutes to work."""
        findings: list[list[str]] = []

        def is_listing(text: str) -> bool:
            return "cannot list the identity's permissions" in text and "AuthorizationFailed" in text

        def ready() -> bool:
            findings[:] = json.loads(self.fleet.run(self.instance, _FINDINGS))
            return all(is_listing(text) for _, text in findings)

        try:
            self.arm.wait(ready, 20, "doctor to find the roles working")
        except TimedOut as late:
            raise Trouble(f"{late}: {findings}") from None
        self.saw(
            "listing_needs_permission", bool(findings), findings[0][1] if findings else "doctor listed them"
        )

    def _in_checkout(self, number: int, text: str) -> tuple[int, str, str]:
        return self.fleet.attempt(self.instance, f"{self.checkout}\nexport TF_VAR_round={number}\n{text}")

    def _start_apply(self, name: str, number: int) -> str | None:
        """Returns the id of the resource that it has made, once the next one is under way."""
        self.fleet.run(self.instance, self.checkout)
        code, output, errors = self._in_checkout(
            number,
            f"{_APPLY.format('--detach')} >run\n"
            f"timeout 300 sh -c 'until [ -s reached-{number} ]; do sleep 1; done' ||\n"
            '    { timeout 5 launchpadctl attach "$(cat run)" >&2; exit 1; }\n'
            f"cat reached-{number}",
        )
        if code != 0:
            self.saw(name, False, f"the apply did not get under way: {errors}")
        return output.strip() if code == 0 else None

    def apply(self) -> bool:
        if not self._start_apply("apply", 1):
            return False
        try:
            protected = self.arm.wait(lambda: self.fleet.is_protected(self.instance), 5, "protection")
        except TimedOut:
            protected = False
        code, _, errors = self._in_checkout(1, 'touch open-1\nlaunchpadctl attach "$(cat run)" >&2')
        ending = f"the apply exited with {code}" + (f": {errors}" if code else "")
        self.saw("apply", protected and code == 0, f"protectFromScaleIn was {protected}, and {ending}")
        return code == 0

    def kill(self) -> None:
        if not (made := self._start_apply("kill", 2)):
            return
        before = self.fleet.look(self.instance)
        self.arm.wait(self._start_reimage, 10, "Azure to take the reimage")
        if self.fleet.look(self.instance).disk == before.disk:
            raise Trouble("the reimage kept the disk")
        self.fleet.run(self.instance, self.checkout)
        outcome = [""]

        def applied() -> str | None:
            again = f"touch open-2\n{_DISMISS}{_APPLY.format('')} >&2\ncat reached-2"
            code, output, outcome[0] = self._in_checkout(2, again)
            return output.strip() if code == 0 else None

        try:
            kept = self.arm.wait(applied, 20, "an apply to succeed") == made
            self.saw("kill", kept, f"the next apply succeeded, and {'kept' if kept else 'lost'} the resource")
        except TimedOut as late:
            self.saw("kill", False, f"{late}: {outcome[0]}")

    def _start_reimage(self) -> bool:
        try:
            accepted = self.fleet.start_reimage(self.instance, FORCE)
        except Refused as refusal:
            if refusal.status == 409:  # Launchpad is just protecting the instance
                return False
            raise
        try:
            self.arm.finish(accepted)
        except Refused as refusal:
            if refusal.code != "OperationPreempted":
                raise
        return True

    def _roll(self, option: str = "") -> Json:
        """Launchpad's status once it has come to rest."""
        status: Json = {}
        looks = itertools.count(1)

        def at_rest() -> bool:
            # Run Command gets in the way of Launchpad's own requests, so it is rare while there is a spare.
            if len(self.fleet.instances()) > 1:
                self.spare_seen = True
                if next(looks) % 30:
                    return False
            if self.fleet.properties(self.instance)["provisioningState"] == "Updating":
                return False
            try:
                status.update(json.loads(self.fleet.run(self.instance, _STATUS)))
            except Trouble as trouble:  # it may be in its reimage
                status.update(state="unknown", summary=str(trouble))
            phase = (status.get("spare") or {}).get("phase")
            return (status["state"], phase) in (("idle", None), ("halted", None), ("halted", "serving"))

        self.fleet.run(self.instance, f"launchpadctl rollout {option}")
        try:
            self.arm.wait(at_rest, 60, "the rollout to end")
        except TimedOut as late:
            return {"state": "unfinished", "summary": f"{late}: {status.get('summary')}"}
        return status

    def rollout(self) -> bool:
        """Whether a bad model can be tried next."""
        before = self.fleet.look(self.instance)
        self.fleet.set_script(script("second", self.install))
        status = self._roll()
        if denied := LINKED in status["summary"]:
            self.saw("resize_needs_linked_permission", True, status["summary"])
            self.saw("bad_model", None, "the module's roles cannot add a spare")
            status = self._roll("--no-spare")
        elif self.spare_seen:
            self.saw("resize_needs_linked_permission", False, "the instance added a spare")
        after, size = self.fleet.look(self.instance), self.fleet.model()["sku"]["capacity"]
        rolled = after.disk != before.disk and after.scripts == ["second"]
        done = status["state"] == "idle" and rolled and size == 1
        seen = f"the disk has run {after.scripts}, the size is {size}, and the status is {status['state']}"
        self.saw("rollout", done, f"{seen}: {status['summary']}")
        return done and not denied

    def bad_model(self) -> None:
        before = self.fleet.look(self.instance)
        self.fleet.set_script(FAILING_SCRIPT)
        status = self._roll()
        untouched = self.fleet.instances() == [self.instance] and self.fleet.look(self.instance) == before
        halted = status["state"] == "halted" and "spare" in status["summary"]
        seen = (
            f"the instance is {'as it was' if untouched else 'changed'}, and the status is {status['state']}"
        )
        self.saw("bad_model", halted and untouched, f"{seen}: {' '.join(status['summary'].split())}")
