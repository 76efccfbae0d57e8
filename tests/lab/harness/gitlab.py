"""Puts the stand-in for GitLab's runner on a disk, with the unit that `gitlab-runner install` writes."""

import json
import os
from pathlib import Path

from . import disk
from .host import Host

UNIT = "gitlab-runner.service"
_ROOT = "/opt/gitlab-runner"
_UNIT_TEXT = f"""\
[Unit]
Description=GitLab Runner
After=network.target

[Service]
ExecStart={_ROOT}/bin/gitlab-runner "run" "--working-directory" "/home/runner" "--user" "runner"
WorkingDirectory={_ROOT}
Restart=always
RestartSec=120

[Install]
WantedBy=multi-user.target
"""


def write_manager(root: Path, host: Host, image: disk.Image, server: str) -> None:
    home = root / _ROOT[1:]
    settings = {"serverUrl": server, "concurrent": image.runners, "metrics": image.metrics}
    disk.write(
        home / ".runner", json.dumps(settings | {"hooks": image.launchpad and image.hooks, "path": disk.PATH})
    )
    disk.write(
        home / "run",
        f"import sys\nsys.path[0] = {str(host.shared)!r}\nfrom runner.manager import main\nmain()\n",
    )
    (home / "bin").mkdir()
    os.link(host.interpreter, home / "bin/gitlab-runner")
    disk.write(root / disk.UNITS / UNIT, _UNIT_TEXT)
    disk.enable(root, f"/{disk.UNITS}/{UNIT}", "multi-user.target")
