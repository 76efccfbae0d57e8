"""Engines behind a version manager's proxy, or under another name."""

from harness.backends import OLD_ENGINE
from harness.host import CACHE
from project import ENCRYPTED, LAZY, Project, gated

COPYING_PROXY = """#!/bin/bash
set -o pipefail
%s/bin/%s "$@" | tee -a "$GITHUB_OUTPUT"
"""


def test_what_launchpad_asks_in_private_stays_out_of_the_steps_outputs(make_lab):
    lab = make_lab(instances=0, engine=OLD_ENGINE)
    gate = lab.gate()
    main = """
    variable "key" { sensitive = true }
    resource "random_id" "r" { byte_length = length(var.key) > 0 ? 2 : 3 }
    """
    project = Project(lab, main + gated(gate, "random_id.r"), env={"TF_VAR_key": "hunter2"})
    project.env["GITHUB_OUTPUT"] = f"{project.cwd}/outputs"
    project.install("proxy", COPYING_PROXY % (CACHE, OLD_ENGINE))
    project.crash(gate)
    assert "random_id.r" in project.recover("--yes")["imported"]
    copied = (project.folder / "outputs").read_text()
    assert "Creating..." in copied and "hunter2" not in copied and "format_version" not in copied


def test_opentofu_under_the_name_terraform_gets_the_variables_that_decrypt(make_lab):
    lab = make_lab(instances=0, backend="s3", engine="tofu")
    gate = lab.gate()
    keyed = ENCRYPTED.replace('"a passphrase that is long enough"', "var.passphrase")
    main = 'variable "passphrase" { sensitive = true }\nresource "terraform_data" "r" {}\n'
    files = {"k.tfvars": 'passphrase = "a passphrase that is long enough"\n'}
    project = Project(lab, keyed + main + gated(gate, "terraform_data.r"), None, files, LAZY, init=False)
    project.install("terraform", f'#!/bin/sh\nexec {CACHE}/bin/tofu "$@"\n')
    project.tf("init -var-file=k.tfvars")
    project.tf("plan -var-file=k.tfvars -out=tfplan")
    project.crash(gate, "-var-file=k.tfvars tfplan")
    report = project.recover("--yes", "--", "-var-file=k.tfvars", "tfplan")
    assert report["imported"] == ["terraform_data.r"] and b"encrypted_data" in lab.backend.get(), report
