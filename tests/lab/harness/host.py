"""What every lab in this process shares: tools, a scratch folder, certificates and Azurite."""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from . import names
from .azurite import Azurite
from .cgroups import Cgroup
from .moto import Moto
from .tls import Certificates

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[2]
PYTHON = "/usr/bin/python3"
CACHE = Path(os.environ.get("LAUNCHPAD_LAB_CACHE", "/var/cache/launchpad-lab")).resolve()
PROVIDERS = CACHE / "providers"
CLEAN_ROOT = CACHE / "clean-root"


class LabError(RuntimeError):
    pass


def stage() -> Path:
    return Path(os.environ.get("LAUNCHPAD_STAGE", REPOSITORY / "build/stage")).resolve()


def released_stage() -> Path:
    """The last release, staged as this build is."""
    path = os.environ.get("LAUNCHPAD_RELEASED_STAGE", "")
    if not os.path.isdir(path):
        raise LabError("the last release is not built: use `tools/test lab`, or run tools/released")
    return Path(path).resolve()


def released_ctl() -> str:
    """For use outside any instance. It runs none of this build's programs."""
    return str(released_stage() / "usr/local/bin/launchpadctl")


def tool(name: str) -> Path:
    path = CACHE / "bin" / name
    if not path.exists():
        raise LabError(f"{name} is missing from {path.parent}: run tools/setup")
    return path.resolve()


def require_isolation() -> None:
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    # Tunnel modules add these to every namespace; they are down and lead nowhere.
    stubs = "tunl0 sit0 gre0 gretap0 erspan0 ip_vti0 ip6_vti0 ip6tnl0 ip6gre0".split()
    if others := [name for name in others if name not in stubs]:
        raise LabError(
            f"the lab runs only in a network namespace with nothing but loopback, and this one has "
            f"{', '.join(others)}. Use tools/test, or in_lab_network from tools/lib.sh."
        )
    if os.geteuid() != 0:
        raise LabError("the lab needs root to boot its containers")


class Host:
    def __init__(self) -> None:
        require_isolation()
        node, azurite = tool("node"), tool("azurite-blob")
        os.umask(0o022)
        (CACHE / "run").mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=CACHE / "run"))
        self.cgroup = Cgroup(f"launchpad-lab-{self.folder.name}")
        self.machine_prefix = f"lab-{os.urandom(6).hex()}-"
        owned = [self.cgroup.name, str(self.folder), self.machine_prefix]
        self._janitor = subprocess.Popen(
            [sys.executable, "-B", str(HERE / "janitor.py"), *owned],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(self._close)

        # Instances see this folder read-only, at the same path.
        self.shared = self.folder / "shared"
        (self.shared / "empty").mkdir(parents=True)
        self.certificates = Certificates(self.folder, self.shared / "ca.pem")
        self.azurite = Azurite(self.cgroup.child("azurite"), node, azurite, self.certificates, self.folder)
        self.aws_credentials, self.state_password = self.shared / "aws-credentials", self.shared / "password"
        self.aws_credentials.write_text(
            f"[default]\naws_access_key_id = {names.AWS_KEY_ID}\naws_secret_access_key = {names.AWS_SECRET}\n"
        )
        self.state_password.write_text(names.STATE_PASSWORD + "\n")
        self.terraformrc = self.shared / "terraformrc"
        self.terraformrc.write_text(
            f'provider_installation {{\n  filesystem_mirror {{\n    path = "{PROVIDERS}"\n  }}\n}}\n'
        )
        self.interpreter = Path(shutil.copy(PYTHON, self.folder / "python"))
        shutil.copytree(HERE / "runner", self.shared / "runner", ignore=shutil.ignore_patterns("__pycache__"))
        subprocess.run([PYTHON, "-Im", "compileall", "-q", str(self.shared / "runner")], check=True)

    @functools.cached_property
    def moto(self) -> Moto:
        return Moto(self.cgroup.child("moto"), tool("moto_server"), self.folder)

    def _close(self) -> None:
        self._janitor.communicate()


@functools.cache
def this_host() -> Host:
    return Host()
