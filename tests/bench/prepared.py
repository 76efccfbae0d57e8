"""A checkout, a state and a saved plan, made once and then put in many new labs."""

import os
import re
import subprocess
from dataclasses import dataclass

from harness import Instance, Lab, disk
from project import Project


def initialise(lab: Lab, main: str, env: dict[str, str] | None = None) -> Project:
    project = Project(lab, main, lab.instance(0), env=env)
    # With no hashes to check, the engine does not read each provider whole at every start.
    lock = project.folder / ".terraform.lock.hcl"
    lock.write_text(re.sub(r"(?s)  hashes = \[.*?\]\n", "", lock.read_text()))
    return project


@dataclass
class Prepared:
    archive: bytes
    state: bytes
    env: dict[str, str]

    @classmethod
    def plan(cls, project: Project, expected: str) -> "Prepared":
        said = project.tf("plan -no-color -refresh=false -out=tfplan", timeout=3600).stdout
        if f"Plan: {expected}" not in said:
            raise RuntimeError(f"the plan is not {expected}:\n{said[-2000:]}")
        archive = subprocess.run(["tar", "-cC", project.folder, "."], check=True, capture_output=True).stdout
        return cls(archive, project.lab.backend.get() or b"", project.env)

    def checkout(self, lab: Lab, instance: Instance) -> Project:
        project = Project(lab, "", instance, env=self.env, init=False)
        subprocess.run(["tar", "-xC", project.folder], input=self.archive, check=True)
        os.chown(project.folder, disk.USERS["runner"], disk.USERS["runner"])
        return project
