"""Engines behind a version manager's proxy, or under another name."""

from harness.backends import OLD_ENGINE
from harness.host import CACHE
from project import Project, gated

COPYING_PROXY = """#!/bin/bash
set -o pipefail
%s/bin/%s "$@" | tee -a "$GITHUB_OUTPUT"
"""


def install(project, name, script):
    project.write(f"bin/{name}", script)
    (project.folder / "bin" / name).chmod(0o755)
    project.engine = f"{project.cwd}/bin/{name}"


def test_what_launchpad_asks_in_private_stays_out_of_the_steps_outputs(make_lab):
    lab = make_lab(instances=0, engine=OLD_ENGINE)
    gate = lab.gate()
    main = """
    variable "key" { sensitive = true }
    resource "terraform_data" "a" { triggers_replace = null }
    resource "random_id" "r" { byte_length = length(var.key) > 0 ? 2 : 3 }
    """
    project = Project(lab, main + gated(gate, "random_id.r"), env={"TF_VAR_key": "hunter2"})
    project.env["GITHUB_OUTPUT"] = f"{project.cwd}/outputs"
    install(project, "proxy", COPYING_PROXY % (CACHE, OLD_ENGINE))
    client = project.spawn(project.apply_command())
    gate.wait_reached()
    project.engine, proxy = OLD_ENGINE, project.engine
    project.kill_engine()
    client.communicate(timeout=60)
    project.engine = proxy
    assert "random_id.r" in project.recover("--yes")["imported"]
    copied = (project.folder / "outputs").read_text()
    assert "Creating..." in copied and "hunter2" not in copied and "format_version" not in copied
