"""A check that gives no answer stops the apply."""

import os
import signal

import pytest

from project import QUICK, Project, addresses


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("command", ["apply --", "run -- terraform apply"])
def test_a_ledger_that_cannot_be_read(make_lab, status, command):
    lab = make_lab(instances=0, backend="s3")
    project = Project(lab, QUICK)
    lab.faults.add("reject", "GET", "ledger.json$", count=None, status=status)
    refused = project.run(f"launchpadctl {command} -auto-approve", check=False)
    assert refused.returncode == 1 and "ledger.json" in refused.stderr and not lab.backend.get()
    assert "--allow no-journal" in refused.stderr
    project.run(f"launchpadctl {command.replace(' ', ' --allow no-journal ', 1)} -auto-approve")
    assert len(addresses(lab.backend.state())) == 2


@pytest.mark.parametrize("arguments", ["-auto-approve", "plan"])
def test_a_check_that_is_killed(make_lab, arguments):
    lab = make_lab(instances=0)
    project = Project(lab, QUICK)
    project.tf("plan -out=plan")
    with lab.faults.add("hold", "GET", "ledger.json$") as read:
        client = project.spawn(project.apply_command(arguments))
        read.wait_hit()
        os.kill(project.pids("launchpad-scrib")[0], signal.SIGKILL)
        said = client.communicate(timeout=60)[0]
    assert client.returncode == 1 and "ended without an answer" in said
    assert not addresses(lab.backend.state())
