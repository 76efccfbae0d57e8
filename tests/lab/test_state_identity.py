"""A record belongs to the state that was applied, whatever the directory is set up for."""

import pytest

from project import ENCRYPTED, Project, addresses, created, gated, kinds

RANDOM = 'resource "random_id" "r" { byte_length = 4 }\n'


def select(project, name):
    project.tf(f"init -reconfigure -backend-config=key={name}.tfstate")
    project.lab.backend.key = f"{name}.tfstate"


@pytest.mark.parametrize("engine", ["terraform", "terraform-1.5", "tofu"])
def test_a_saved_plan_of_another_key(make_lab, engine):
    lab = make_lab(instances=0, engine=engine)
    gate = lab.gate()
    project = Project(lab, RANDOM + gated(gate, "random_id.r"), init=False)
    for name in ("prod", "dev"):
        select(project, name)
        project.tf(f"plan -out={name}.plan")
    made = created(project.crash(gate, "prod.plan"))
    report = project.recover("--yes")
    assert (report["code"], report["findings"]) == (0, []) and not addresses(lab.backend.state())
    assert not lab.backend.shelf()
    select(project, "prod")
    assert kinds(project.recover("--yes")) == {"terraform_data.c": "in-flight"}
    assert addresses(lab.backend.state()) == made


def test_an_encrypted_plan_of_another_key_leaves_nothing_to_import_here(make_lab):
    lab = make_lab(instances=0, engine="tofu")
    gate = lab.gate()
    project = Project(lab, ENCRYPTED + RANDOM + gated(gate, "random_id.r"), init=False)
    for name in ("prod", "dev"):
        select(project, name)
        project.tf(f"plan -out={name}.plan")
    project.crash(gate, "prod.plan")
    report = project.recover("--yes")
    assert (report["code"], report["findings"], report["imported"]) == (0, [], [])
    assert lab.locked("prod.tfstate") and not lab.locked("dev.tfstate")
