"""What both platforms' labs have: a folder, gates, a state server and S3, behind one proxy."""

import os
import shutil
import traceback
from typing import Callable, Mapping

from .. import names
from ..host import this_host
from ..state_server import EMPTY_STATE, StateServer
from ..waiting import Gate, wait_until
from ..web import Refusal, Request, Response, Server, json_response
from .box import Box


class PlatformLab:
    def __init__(self) -> None:
        self.host, self.name = this_host(), os.urandom(4).hex()
        self.host.folder.chmod(0o711)
        self.folder = self.host.folder / self.name
        self.gates = self.folder / "gates"
        self.gates.mkdir(parents=True)
        self.gates.chmod(0o777)
        self.cgroup = self.host.cgroup.child(self.name)
        self.states, self.boxes = StateServer(), list[Box]()
        self.errors: list[str] = []
        self.down: set[str] = set()
        self.egress: Mapping[str, object] | None = None
        self.hosts: dict[str, Callable[[Request], Response | None]] = {
            names.STATE_HOST: self._state,
            names.AWS_HOST: lambda request: self.host.moto.serve(request),
        }
        self._server = Server(self.host.certificates.server, self._serve)
        self.url = self._server.url
        self.env = {
            "https_proxy": self.url,
            "SSL_CERT_FILE": str(self.host.certificates.ca),
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_CONFIG_FILE": str(self.host.terraformrc),
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "0",
            "TF_HTTP_USERNAME": names.STATE_USER,
            "TF_HTTP_PASSWORD": names.STATE_PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
        }

    def _serve(self, request: Request) -> Response | None:
        try:
            if request.host in self.down:
                return Response(503)
            return self.hosts[request.host](request) if request.host in self.hosts else Response(403)
        except Refusal as refusal:
            return refusal.response
        except Exception:
            self.errors.append(traceback.format_exc())
            return Response(500)

    def gate(self) -> Gate:
        return Gate(self.gates / os.urandom(4).hex())

    def _state(self, request: Request) -> Response:
        if not request.path.startswith("/wait/"):
            return self.states.serve(request)
        gate = self.gates / request.path.removeprefix("/wait/")
        gate.with_suffix(".reached").touch()
        wait_until(lambda: gate.exists() or not self.gates.exists(), 600, "the gate to open")
        return json_response(200, EMPTY_STATE)

    def interlude(self, gate: Gate, after: str) -> str:
        """Holds an apply at the gate with nothing half created, and has one more resource to come."""
        address = f"https://{names.STATE_HOST}/wait/{os.path.basename(gate.path)}"
        return (
            f'data "terraform_remote_state" "gate" {{\nbackend = "http"\n'
            f'config = {{ address = "{address}" }}\n'
            f"depends_on = [{after}]\n}}\n"
            'resource "terraform_data" "c" {\ndepends_on = [data.terraform_remote_state.gate]\n}\n'
        )

    def box(self, name: str, env: Mapping[str, str]) -> Box:
        unique = f"{name}-{len(self.boxes)}"
        self.boxes.append(Box(self.folder / unique, self.cgroup.child(unique), name, self.env | dict(env)))
        return self.boxes[-1]

    def http_backend(self, folder: str = "/plain") -> str:
        url = f"https://{names.STATE_HOST}{folder}/app"
        gitlab = folder != "/plain"
        lock = f'lock_address = "{url}{"/lock" * gitlab}"\nunlock_address = "{url}{"/lock" * gitlab}"'
        methods = 'lock_method = "POST"\nunlock_method = "DELETE"' * gitlab
        return f'terraform {{\nbackend "http" {{\naddress = "{url}"\n{lock}\n{methods}\n}}\n}}\n'

    def close(self) -> None:
        self.states.gate.set()
        self.cgroup.destroy()
        self._server.close()
        for box in self.boxes:
            print(f"--- {box.host_name}\n{box.log}")
        shutil.rmtree(self.folder)
        assert not self.errors, "the simulator itself failed:\n" + "\n".join(self.errors)


def has_creates(journal: str) -> bool:
    """Whether it shows all three of the tests' resources as finished."""
    return all(f'"done","action":"create","address":"random_id.r[{index}]"' in journal for index in range(3))
