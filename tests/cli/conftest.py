"""launchpadctl on its own, as on a laptop: no supervisor, and no configuration."""

import subprocess

import pytest

from harness.host import CACHE, require_isolation, stage


@pytest.fixture
def environment(tmp_path):
    require_isolation()
    return {
        "PATH": f"{stage()}/usr/local/bin:{CACHE}/bin:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "CHECKPOINT_DISABLE": "1",
    }


@pytest.fixture
def ctl(tmp_path, environment):
    def run(*arguments, env=None, input=None):
        return subprocess.run(
            ["launchpadctl", *map(str, arguments)],
            cwd=tmp_path,
            env=environment | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
