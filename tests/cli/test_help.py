"""What a person is told before anything is asked of a cloud: completion, the manual, and bad usage."""

import re
import subprocess

import pytest

from harness import names
from harness.host import REPOSITORY, stage

FLEET = ["--fleet", names.FLEET_ID]
STORE = ["--store", "https://a.example/c"]


@pytest.mark.parametrize(
    "line, offered",
    [
        ("re", "resume reserve recover"),
        ("doctor --f", "--fleet --fix"),
        ("apply --allow u", "upgrade-mode"),
        ("guard ", ""),
        ("apply -- -", ""),
    ],
)
def test_bash_completion(environment, line, offered):
    script = f"""source {stage()}/usr/local/share/bash-completion/completions/launchpadctl
        COMP_WORDS=(launchpadctl "$@") COMP_CWORD=$#; _launchpadctl launchpadctl; echo "${{COMPREPLY[@]}}" """
    done = subprocess.run(
        ["bash", "-c", script, "-", *line.split(" ")], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == offered.split()


def test_the_manual_names_every_command_option_and_key(ctl, tmp_path):
    manual = (stage() / "usr/local/share/man/man1/launchpadctl.1").read_text().replace("\\-", "-")
    manual = re.sub(r"\\f.", "", manual)
    for command in ctl("--complete").stdout.split():
        assert re.search(rf"\b{command}\b", manual)
        assert [option for option in ctl("--complete", command).stdout.split() if option not in manual] == []
    (tmp_path / "a.conf").write_text("[fleet]\nstore = https://a.example/c\n")
    page = (REPOSITORY / "docs/configuration.md").read_text()
    assert [
        key
        for key in re.findall(r"(?m)^(?:# )?(\w+) ", ctl("config", "a.conf").stdout)
        if f"`{key}`" not in page
    ] == []


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["adopt", *STORE], "--fleet RESOURCE-ID"),
        (["adopt", *FLEET, *STORE], "--from URL"),
        (["adopt", *FLEET, *STORE, "--from", "http://a.example"], "https URL"),
        (
            ["adopt", *FLEET, "--store", "https://a.example", "--from", "https://a.example"],
            "names no container",
        ),
        (
            ["adopt", *FLEET, *STORE, "--from", "https://a.example", "--checksums", "/dev/null"],
            "lists no launchpad_",
        ),
        (["status", "--fleet", "launchpad"], "is not the id of a scale set"),
        (["status", *FLEET], "cannot run az"),
        (["status", *FLEET, "--watch"], "launchpadctl verify"),
        (["rollout", *FLEET, "--wait"], "launchpadctl verify"),
        (["doctor"], "--fleet RESOURCE-ID"),
        (["verify"], "--fleet RESOURCE-ID"),
    ],
)
def test_bad_usage_names_the_next_step(ctl, arguments, message):
    refused = ctl(
        *arguments, env={"PATH": f"{stage()}/usr/local/bin", "ARM_MSI_ENDPOINT": "http://127.0.0.1:1"}
    )
    assert refused.returncode == 64 and message in refused.stderr
