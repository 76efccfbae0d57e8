"""GitHub's runner on a disk: the real one or the stand-in, installed in one of the ways that people do it."""

import base64
import json
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import names
from .host import Host, tool
from .vm import Vm

# The real runner reads its tokens as JWTs, and checks no signature.
TOKEN = ".".join(
    base64.urlsafe_b64encode(part).decode().rstrip("=")
    for part in (b'{"typ":"JWT","alg":"HS256"}', b'{"iss":"lab","exp":4102444800}', b"no signature")
)
_SVC_SETTINGS = "KillMode=process\nKillSignal=SIGTERM\nTimeoutStopSec=5min"
_STAND_IN_RUNSVC = """\
#!/bin/bash
./externals/node20/bin/node ./bin/RunnerService.js &
service=$!
trap 'kill -INT $service' INT TERM
wait $service
trap - INT TERM
wait $service
"""
_STAND_IN_RUN = """\
#!/bin/bash
cd "$(dirname "$0")"
while "$PWD/bin/Runner.Listener" run "$@"; [ $? = 2 ]; do sleep 1; done
"""


def runner_root(number: int) -> str:
    return f"/opt/actions-runner/{number}"


def jit_script(number: int) -> str:
    return f"/etc/ci/start-{number}"


@dataclass(frozen=True)
class Install:
    """By default the stand-in, in the unit that svc.sh writes.

    With "jit", a script of root's asks GitHub for a runner that takes one job, and gives that to run.sh.
    """

    real: bool = False
    start: Literal["runsvc.sh", "run.sh", "jit"] = "runsvc.sh"
    unit: str | None = None  # a name of one's own, with {} for the runner's number
    settings: str = ""  # more lines for [Service]

    def unit_name(self, vm: Vm, number: int) -> str:
        return (self.unit or f"actions.runner.{names.ORGANISATION}.{vm.hostname}-{{}}.service").format(number)

    def unit_text(self, number: int, path: str) -> str:
        root = runner_root(number)
        lines = {
            "runsvc.sh": f"ExecStart={root}/runsvc.sh\nWorkingDirectory={root}\n{_SVC_SETTINGS}",
            "run.sh": f"ExecStart={root}/run.sh\nEnvironment=PATH={path}",
            "jit": f"ExecStart={jit_script(number)}\nEnvironment=PATH={path}",
        }
        return (
            f"[Unit]\nDescription=CI ({number})\nAfter=network-online.target\n\n"
            f"[Service]\nUser=runner\n{lines[self.start]}\n{self.settings}\n\n"
            "[Install]\nWantedBy=multi-user.target\n"
        )


def registration(vm: Vm, number: int, server: str, install: Install, group: str) -> dict[str, str]:
    """The files that config.sh would write, or that a just-in-time configuration holds."""
    url, once = f"{server}/github/{vm.id}/{number}/", install.start == "jit"
    settings: dict[str, object] = {
        "agentId": int(vm.id[-6:], 16) * 100 + number,
        "agentName": uuid.uuid4().hex if once else f"{vm.hostname}-{number}",
        "poolId": 1,
        "poolName": group,
        "serverUrl": url,
        "gitHubUrl": f"{names.GITHUB_URL}/{names.ORGANISATION}",
        "workFolder": "_work",
    }
    settings |= {"ephemeral": True} if once else {}
    settings |= {"serverUrlV2": url, "useV2Flow": True, "disableUpdate": True} if install.real else {}
    credentials = {"scheme": "OAuthAccessToken", "data": {"token": TOKEN}}
    return {".runner": "\ufeff" + json.dumps(settings, indent=2), ".credentials": json.dumps(credentials)}


def jit_config(files: dict[str, str]) -> str:
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in files.items()}
    return base64.b64encode(json.dumps(encoded).encode()).decode()


def jit_script_text(vm: Vm, number: int, server: str) -> str:
    return (
        f"#!/bin/bash\nset -e\ncd {runner_root(number)}\n"
        f"config=$(curl -fsS -d '' {server}/github/{vm.id}/{number}/jitconfig)\n"
        './run.sh --jitconfig "$config"\n'
    )


def _write_program(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def stand_in_programs(root: Path, host: Host) -> dict[str, Path]:
    """Writes the scripts, and returns the files to link.

    Each program is Python under the real one's name, and its first argument names a script.
    That gives it the real comm, exe and command line.
    """
    _write_program(root / "runsvc.sh", _STAND_IN_RUNSVC)
    _write_program(root / "run.sh", _STAND_IN_RUN)
    scripts = {"bin/RunnerService.js": "service", "run": "listener", "bin/spawnclient": "worker"}
    for script, module in scripts.items():
        load = f"import sys\nsys.path[0] = {str(host.shared)!r}\nfrom runner.{module} import main\n"
        _write_program(root / script, load + "main()\n")
    (root / "externals/node20/bin").mkdir(parents=True)
    programs = ("externals/node20/bin/node", "bin/Runner.Listener", "bin/Runner.Worker")
    return dict.fromkeys(programs, host.interpreter)


def real_node() -> Path:
    """Instances must see the folder two levels up."""
    return max(tool("Runner.Listener").parents[1].glob("externals/node*[0-9]/bin/node")).resolve()


def real_programs(root: Path) -> dict[str, Path]:
    """The same for the real runner, which writes into its own folder and so needs one for itself."""
    package = tool("Runner.Listener").parents[1]
    (root / "externals/node20/bin").mkdir(parents=True)
    (root / "externals/node20/bin/node").symlink_to(real_node())
    (root / "bin").mkdir()
    for name in ("run.sh", "run-helper.sh.template", "bin/runsvc.sh"):
        shutil.copy(package / name, root)
    (root / "runsvc.sh").chmod(0o755)
    _write_program(root / "safe_sleep.sh", '#!/bin/sh\nexec sleep "$1"\n')  # the real one spins
    links = {f"bin/{file.name}": file for file in (package / "bin").iterdir() if file.is_file()}
    for name in [name for name in links if name.endswith(".runtimeconfig.json")]:
        config = json.loads(links.pop(name).read_text())
        # An instance has no ICU, and the rest saves processor time.
        config["runtimeOptions"]["configProperties"] |= {
            "System.Globalization.Invariant": True,
            "System.GC.Concurrent": False,
            "System.Runtime.TieredPGO": False,
        }
        (root / name).write_text(json.dumps(config))
    return links
