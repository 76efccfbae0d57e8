"""Steps that use this repository's Action, and GitHub's reading of what they print and write."""

import functools
import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Mapping

import yaml  # type: ignore[import]

from .host import REPOSITORY, this_host


@functools.cache
def _checkout() -> Path:
    folder = this_host().shared / "action"
    (folder / "deploy").mkdir(parents=True)
    for name in ("action.yml", "meson.build", "deploy/action.sh"):
        shutil.copy(REPOSITORY / name, folder / name)
    return folder


def uses(inputs: Mapping[str, object]) -> str:
    """A step's script."""
    texts = {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in inputs.items()
    }
    program = this_host().shared / "runner/uses.py"
    return "exec " + shlex.join(["/usr/bin/python3", "-I", str(program), str(_checkout()), json.dumps(texts)])


def commands(log: str) -> list[tuple[str, str]]:
    """The workflow commands that the runner would obey, each with its message."""
    obeyed, token = [], None
    for line in re.split(r"\r\n|\r|\n", log):
        found = re.match(r"\s*::([^ :]+)[^:]*::(.*)", line) or re.search(r"##\[([^ \]]+)[^\]]*\](.*)", line)
        if found and token:
            token = None if found[1] == token else token
        elif found and found[1] == "stop-commands":
            token = found[2]
        elif found:
            obeyed.append((found[1], found[2].replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")))
    assert token is None, "commands were never resumed"
    return obeyed


def outputs(text: str) -> dict[str, str]:
    """What GITHUB_OUTPUT's text sets, which must be just what action.yml declares."""
    found, lines = {}, iter(text.splitlines())
    for line in lines:
        name, delimiter = line.split("<<")
        found[name] = "\n".join(iter(lines.__next__, delimiter))
    assert set(found) == set(yaml.safe_load((REPOSITORY / "action.yml").read_text())["outputs"])
    return found
