"""What a new disk asks in order to get its runners: a key vault, GitHub's REST routes and its downloads.

The archives hold stand-ins for the runner's scripts. Their two calls, to register and to listen, are the
lab's own, and GitHub refuses both once a version is too old.
"""

import gzip
import hashlib
import io
import re
import tarfile
from typing import Literal

from . import names
from .identity import Identity
from .web import Json, Refusal, Request, Response, arm_error, json_response

VAULT_URL, VAULT_AUDIENCE = "https://vault.azure.test/", "https://vault.azure.net"
API_URL, SITE_URL = "https://api.github.test", "https://www.github.test"
TOKEN, REGISTRATION_TOKEN = "lab-administration-token", "lab-registration-token"
_PLATFORMS = (("osx", "arm64"), ("osx", "x64"), ("linux", "arm"), ("linux", "x64"), ("linux", "arm64"))
_SCRIPTS = {
    "bin/installdependencies.sh": "true",
    "config.sh": """\
[ ! -e .runner ] || { echo 'Cannot configure the runner because it is already configured.' >&2; exit 1; }
while [ "$1" != --name ]; do shift; done
echo "Authorization: Bearer $ACTIONS_RUNNER_INPUT_TOKEN" | curl -fsS -H @- -d '' "@URL@/register?name=$2"
echo "$2" >.runner""",
    "svc.sh": """\
unit=actions.runner.lab.$(cat .runner).service
[ ! -e "/etc/systemd/system/$unit" ] || { echo "error: exists /etc/systemd/system/$unit" >&2; exit 1; }
printf '%s\\n' '[Service]' "ExecStart=$PWD/runsvc.sh" "User=$2" "WorkingDirectory=$PWD" \\
    EnvironmentFile=/etc/environment >"/etc/systemd/system/$unit"
systemctl daemon-reload
echo "$unit" >.service""",
    "runsvc.sh": """curl -fsS -d '' "@URL@/listen?name=$(cat .runner)"\nexec sleep infinity""",
}


def file_name(system: str, architecture: str, version: str) -> str:
    return f"actions-runner-{system}-{architecture}-{version}.tar.gz"


def archive(version: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, text in _SCRIPTS.items():
            script = f"#!/bin/sh\nset -e\n{text}\n".replace("@URL@", f"{SITE_URL}/runner/{version}").encode()
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(script), 0o755
            tar.addfile(entry, io.BytesIO(script))
    return gzip.compress(packed.getvalue(), mtime=0)


def checksum(version: str) -> str:
    return hashlib.sha256(archive(version)).hexdigest()


class RunnerDownloads:
    def __init__(self, identity: Identity, version: str) -> None:
        self._identity = identity
        self.version = version  # the only one that GitHub accepts
        # GitHub's description makes a download's checksum optional, and lets an asset's digest be null.
        self.downloads: Literal["whole", "no checksum", "empty"] = "whole"
        self.digests = True
        self.corrupt = False
        self.room = 1000  # for further registrations
        self.fetched: list[str] = []
        self.registered: list[str] = []
        self.listening: dict[str, str] = {}  # versions by name

    def serve(self, request: Request) -> Response:
        origin = f"https://{request.host}"
        if f"{origin}/" == VAULT_URL:
            try:
                return self._vault(request)
            except Refusal as refusal:
                return refusal.response
        if origin == API_URL:
            return self._api(request)
        return self._site(request) if origin == SITE_URL else Response(403)

    def _vault(self, request: Request) -> Response:
        if self._identity.problem(request.bearer, {VAULT_AUDIENCE}):
            raise arm_error(401, "Unauthorized", "AKV10000: Request is missing a Bearer or PoP token.")
        if request.path != "/secrets/github-token":
            raise arm_error(404, "SecretNotFound", "The secret was not found in this key vault.")
        return json_response(200, {"value": TOKEN})

    def _api(self, request: Request) -> Response:
        if request.bearer != TOKEN:
            return json_response(401, {"message": "Bad credentials"})
        route = (request.method, request.path.replace(f"/repos/{names.REPOSITORY}/actions/runners", "", 1))
        if route == ("POST", "/registration-token"):
            return json_response(201, {"token": REGISTRATION_TOKEN, "expires_at": "2100-01-01T00:00:00Z"})
        if route == ("GET", "/downloads"):
            listed = () if self.downloads == "empty" else _PLATFORMS
            return json_response(200, [self._application(*platform) for platform in listed])
        if route == ("GET", "/repos/actions/runner/releases/latest"):
            assets = [self._asset(*platform) for platform in _PLATFORMS]
            return json_response(200, {"tag_name": f"v{self.version}", "assets": assets})
        return json_response(404, {"message": "Not Found"})

    def _file(self, system: str, architecture: str) -> tuple[str, str]:
        name = file_name(system, architecture, self.version)
        return name, f"{SITE_URL}/actions/runner/releases/download/v{self.version}/{name}"

    def _application(self, system: str, architecture: str) -> Json:
        name, url = self._file(system, architecture)
        entry = {"os": system, "architecture": architecture, "download_url": url, "filename": name}
        return entry | ({"sha256_checksum": checksum(self.version)} if self.downloads == "whole" else {})

    def _asset(self, system: str, architecture: str) -> Json:
        name, url = self._file(system, architecture)
        digest = f"sha256:{checksum(self.version)}" if self.digests else None
        return {"name": name, "browser_download_url": url, "digest": digest}

    def _site(self, request: Request) -> Response:
        if re.fullmatch(r"/actions/runner/releases/download/v[\d.]+/actions-runner-linux-.*", request.path):
            *_, tag, name = request.path.split("/")
            self.fetched.append(name)
            return Response(302, headers={"Location": f"{SITE_URL}/objects/{tag[1:]}"})
        if found := re.fullmatch(r"/objects/([\d.]+)", request.path):
            return Response(200, archive(found[1]) + b"\0" * self.corrupt)
        if not (found := re.fullmatch(r"/runner/([\d.]+)/(register|listen)", request.path)):
            return Response(404)
        if found[1] != self.version:
            return json_response(403, {"message": f"Runner version v{found[1]} is deprecated."})
        if found[2] == "listen":
            self.listening[request.query["name"]] = found[1]
        elif request.bearer != REGISTRATION_TOKEN or self.room == 0:
            return Response(403)
        else:
            self.room -= 1
            self.registered.append(request.query["name"])
        return Response(200)
