"""`recover` killed at each of its writes, and two at once."""

import itertools
import json

import pytest

from harness import wait_until
from harness.host import stage
from project import LAZY, Project, addresses, gated, is_kept
from support import long

SWAPPED = """
variable "n" { default = 4 }
resource "random_id" "new" {
  count       = var.n - 3
  byte_length = 2
}
resource "random_id" "swapped" {
  byte_length = var.n
  lifecycle { create_before_destroy = true }
}
"""


class Wreck:
    """What a killed apply left in storage, which can be put back any number of times."""

    def __init__(self, lab, rescued):
        self.lab, gate = lab, lab.gate()
        self.project = project = Project(lab, SWAPPED, env=LAZY)
        project.tf("apply -auto-approve -var n=3")
        self.old = addresses(lab.backend.state())["random_id.swapped"]
        project.write(
            "gate.tf", gated(gate, "random_id.new").replace("{\n", "{\n  input = random_id.swapped.id\n", 1)
        )
        project.crash(gate, everything=True)
        self.state, self.lock = lab.backend.get(), lab.backend.holder()
        self.ledger_store = lab.backend.ledger_store()
        self.errored = None
        if rescued:
            state = json.loads(self.state)
            self.errored = json.dumps(
                state | {"serial": state["serial"] + 1, "outputs": {"x": {"value": 1, "type": "number"}}}
            )

    def restore(self):
        self.lab.backend.put(self.state)
        self.lab.backend.lock(self.lock)
        self.lab.backend.restore_ledger_store(self.ledger_store)
        if self.errored:
            self.project.write("errored.tfstate", self.errored)

    def check(self, report):
        assert [finding["kind"] for finding in report["findings"]] == ["in-flight"], report
        assert is_kept(self.lab) and not (self.project.folder / "launchpad_preview.tf").exists()
        state = self.lab.backend.state()
        deposed = [
            each["attributes"]["id"]
            for r in state["resources"]
            for each in r["instances"]
            if "deposed" in each
        ]
        assert sorted(addresses(state)) == ["random_id.new[0]", "random_id.swapped"] and deposed == [self.old]


def is_write(request):
    if request.method in ("GET", "HEAD") or "oauth2" in request.path:
        return False
    return not request.headers.get("x-amz-target", "").endswith("GetItem")


def kill_at_each_write(wreck, when, check):
    lab, project = wreck.lab, wreck.project
    for skip in itertools.count():
        wreck.restore()
        with lab.faults.add("hold_reply", skip=skip, when=when) as write:
            process = project.spawn(project.recover_command("--yes"))
            wait_until(
                lambda: process.poll() is not None or write.hits and lab.events.requests()[-1].status,
                60,
                "a write",
            )
            project.kill_all()
            process.communicate()
        if not write.hits:
            return skip
        check(project.recover("--yes"))


@pytest.mark.parametrize("backend", ["azurerm", long("s3-both"), long("http")])
def test_killed_at_each_write_of_a_takeover_and_a_push(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    wreck = Wreck(lab, rescued=True)

    def check(report):
        assert lab.backend.holder() is None and lab.backend.get().decode() == wreck.errored, report
        assert wreck.state in lab.backend.ledger_store().values()

    # With no engine on PATH, recover stops after the steps that need only storage.
    wreck.project.recover_command = lambda *options: [
        "env",
        "PATH=/nonexistent",
        f"{stage()}/usr/local/bin/launchpadctl",
        "recover",
        *options,
    ]
    assert kill_at_each_write(wreck, is_write, check) >= 8
    assert wreck.project.tf("plan").returncode == 0


@pytest.mark.long
def test_killed_at_each_write_of_an_import(make_lab):
    """The engine's own writes count too."""
    wreck = Wreck(make_lab(instances=0, backend="s3"), rescued=False)
    assert kill_at_each_write(wreck, is_write, wreck.check) >= 20


@pytest.mark.parametrize("backend", ["azurerm", long("dynamodb"), "http-lax"])
def test_two_at_once(make_lab, backend):
    lab = make_lab(instances=0, backend=backend)
    wreck = Wreck(lab, rescued=False)
    twin = Project(lab, SWAPPED, files={"gate.tf": (wreck.project.folder / "gate.tf").read_text()})
    both = [project.spawn(project.recover_command("--yes")) for project in (wreck.project, twin)]
    outputs = [process.communicate(timeout=120)[0] for process in both]
    assert sum("took over lock" in output for output in outputs) == 1, outputs
    assert sum(output.count("imported random_id") for output in outputs) == 2, "".join(outputs)
    wreck.check(twin.recover("--yes"))
