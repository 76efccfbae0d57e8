"""The check that the source folders depend one way."""

import subprocess

import pytest
from harness.host import REPOSITORY

FOLDERS = "base providers terraform recovery run rollout supervisor cli".split()


@pytest.mark.parametrize(
    "included, code", [("terraform/plan.h", 0), ("run/folder.h", 1), ("base/../cli/cli.h", 1)]
)
def test_a_folder_includes_only_those_below_it(tmp_path, included, code):
    for folder in FOLDERS:
        (tmp_path / folder).mkdir()
    (tmp_path / "recovery/a.c").write_text(f'#include "{included}"\n')
    checked = subprocess.run([REPOSITORY / "tools/layers", tmp_path], capture_output=True, text=True)
    assert checked.returncode == code and ("recovery/a.c:1" in checked.stdout) == bool(code)
