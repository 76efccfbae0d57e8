"""A record belongs to the state that was applied, whatever the directory is set up for."""

import json

import pytest

from harness import names
from project import ENCRYPTED, LAZY, Project, addresses, created, gated, is_kept, kinds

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
    assert not lab.backend.ledger_store()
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


def as_other_user(lab, main):
    first, lab.backend = lab.backend, lab.backend.as_user(names.OTHER_STATE_USER)
    other = lab.backend, Project(lab, main)
    lab.backend = first
    return other


@pytest.mark.parametrize("applied_before", [False, True])
def test_two_user_names_with_a_state_each_at_one_address(make_lab, applied_before):
    lab = make_lab(instances=0, backend="http-echo")
    gate = lab.gate()
    main = 'resource "terraform_data" "old" {}\n' + RANDOM + gated(gate, "random_id.r", "terraform_data.old")
    mine = Project(lab, main, env=LAZY)
    if applied_before:
        mine.tf("apply -auto-approve -target=terraform_data.old")
    made = created(mine.crash(gate))
    theirs, other = as_other_user(lab, RANDOM)
    assert "1 added" in other.apply().stdout and made["random_id.r"] not in str(theirs.get())
    report = mine.recover("--yes", "--release", "anonymous")
    assert kinds(report) == {"terraform_data.c": "in-flight"}, report
    assert made.items() <= addresses(lab.backend.state()).items()


def test_two_users_of_one_state_share_its_ledger(make_lab):
    lab = make_lab(instances=0, backend="gitlab")
    gate = lab.gate()
    main = RANDOM + gated(gate, "random_id.r")
    made = created(Project(lab, main, env=LAZY).crash(gate))
    report = as_other_user(lab, main)[1].recover("--yes")
    assert kinds(report) == {"terraform_data.c": "in-flight"} and is_kept(lab), report
    assert addresses(lab.backend.state()) == made


def test_nothing_is_imported_into_a_state_of_another_lineage(make_lab):
    lab = make_lab(instances=0)
    gate = lab.gate()
    project = Project(lab, RANDOM + gated(gate, "random_id.r"), env=LAZY)
    project.crash(gate, everything=True)
    lab.backend.put(another := json.dumps(lab.backend.state() | {"lineage": "another"}).encode())
    assert list(kinds(project.recover("--yes")).values()) == ["other-state"]
    assert lab.backend.get() == another and is_kept(lab)
