"""A pytest plugin: a sanitizer's report fails the test, even from a program that was simply started again.

Tests that run at the same time share the folder, so a report can be a neighbour's.
"""

from pathlib import Path

import pytest

from harness import Instance

FOLDER = Path("/dev/shm/launchpad-reports")


def take_reports():
    texts = []
    for path in FOLDER.iterdir():
        try:
            texts.append(path.read_text(errors="replace"))
            path.unlink()
        except FileNotFoundError:
            pass
    return "\n".join(texts)


@pytest.fixture(autouse=True)
def no_sanitizer_report(monkeypatch):
    FOLDER.mkdir(exist_ok=True)
    FOLDER.chmod(0o777)
    mounts = Instance._mounts
    monkeypatch.setattr(Instance, "_mounts", lambda instance: [*mounts(instance), f"--bind={FOLDER}"])
    yield
    if reports := take_reports():
        pytest.fail(reports, pytrace=False)
