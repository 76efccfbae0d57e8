"""The last release beside this build."""

import os

from harness.host import released_ctl, released_stage, stage
from project import QUICK, Project, addresses
from support import SUPERVISOR, status


def test_the_released_launchpadctl_applies_outside_the_fleet(make_lab):
    lab = make_lab(instances=0)
    project = Project(lab, QUICK)
    project.run([released_ctl(), "apply", "--", "-auto-approve"])
    assert len(addresses(lab.backend.state())) == 2
    assert project.recover()["code"] == 0


def test_an_instance_boots_with_the_release(fleet):
    lab = fleet(instances=2, runners=1, overrides={"0": {"released": True}})
    for instance, root in zip(lab.instances, (released_stage(), stage())):
        running = f"/proc/{instance.pids(SUPERVISOR)[0]}/exe"
        assert os.path.samefile(running, root / "usr/local/libexec/launchpad" / SUPERVISOR)
        assert len(status(instance)["instances"]) == 2
