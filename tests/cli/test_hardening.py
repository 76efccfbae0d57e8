"""The built programs and the units, as they are installed."""

import platform
import re
import subprocess

import pytest

from harness.host import REPOSITORY, stage

PROGRAMS = ["bin/launchpadctl"] + [
    f"libexec/launchpad/launchpad{name}" for name in ("ctl", "d", "-run", "-rollout")
]
SCORES = re.findall(
    r"(?m)^\| `(launchpad\S*\.service)` \| (\d\.\d) \|", (REPOSITORY / "docs/security.md").read_text()
)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_hardened(name):
    path = stage() / "usr/local" / name
    elf = output("readelf", "--wide", "--program-headers", "--dynamic", "--dyn-syms", path)
    if "__asan_init" in elf:
        pytest.skip("the sanitizers take the place of these checks")
    assert "GNU_RELRO" in elf and re.search(r"Flags: NOW PIE", elf)
    assert re.search(r"GNU_STACK .* RW ", elf) and " RWE " not in elf
    assert not re.search("TEXTREL|RPATH|RUNPATH", elf)
    assert "__stack_chk_fail" in elf and "__vsnprintf_chk" in elf
    # These leave no mark on the whole file, so ask what each source was compiled with.
    compilers = re.findall(r"GNU C11 .*", output("readelf", "--string-dump=.debug_str", path))
    branches = {"x86_64": "-fcf-protection=full", "aarch64": "-mbranch-protection=standard"}[
        platform.machine()
    ]
    assert compilers and all("-fstack-clash-protection" in each and branches in each for each in compilers)


@pytest.mark.parametrize("name", ["bin/launchpadctl", "libexec/launchpad/launchpad-run"])
def test_the_programs_that_start_a_run_load_no_slow_library(name):
    needed = output("readelf", "--dynamic", stage() / "usr/local" / name)
    assert "libc.so" in needed and not re.search("libcurl|libgit2|libcrypto|libsystemd", needed)


def test_each_unit_has_a_stated_score():
    units = (stage() / "usr/local/lib/systemd/system").glob("*.service")
    assert sorted(unit.name for unit in units) == sorted(name for name, _ in SCORES)


@pytest.mark.parametrize("unit, stated", SCORES)
def test_a_unit_is_no_more_exposed_than_stated(unit, stated):
    if not output("systemd-analyze", "--version").startswith("systemd 252 "):
        pytest.skip("each version of systemd has its own weights")
    path = stage() / "usr/local/lib/systemd/system" / unit
    report = output("systemd-analyze", "security", "--offline=true", path)
    assert float(re.search(r"Overall exposure level for \S+ (\d+\.\d)", report)[1]) <= float(stated)
