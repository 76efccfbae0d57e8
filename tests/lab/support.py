"""What the product's tests share: short timers, and ways to ask Launchpad and to judge a rollout."""

import json
import socket
import subprocess
import time
from typing import Any, Sequence

import pytest

from harness import Lab, wait_until
from harness.instance import Instance
from harness.job import Job
from harness.waiting import Gate

FOLDER = Lab.store_folder
RECORD = f"{FOLDER}/fleet.json"
UPGRADE, REIMAGE = "manualupgrade$", "reimage$"
COORDINATOR, SUPERVISOR = "launchpad-rollout", "launchpadd"
APPLY = "launchpadctl apply -- -auto-approve -no-color"

# Drift is left alone unless a test asks, so that the test decides when a rollout starts.
QUICK = {
    "poll_interval": "500ms",
    "protection_linger": "500ms",
    "quiet_period": "4s",
    "auto": "false",
    "eviction_poll": "0",
}


def options(conf: dict[str, Any] | None = None, fleet: dict[str, Any] | None = None, **more: Any) -> Any:
    """Lab's arguments for a fleet with Launchpad. `fleet` overrides keys of [fleet]."""
    return {"launchpad": True, "conf": {"fleet": QUICK | (fleet or {}), **(conf or {})}, **more}


def long(*values: Any) -> Any:
    """One case of a test, for `tools/test long`."""
    return pytest.param(*values, marks=pytest.mark.long)


def presence(lab: Lab, instance: Instance) -> dict[str, Any]:
    return lab.store.get_json(f"{lab.store_folder}/instances/{instance.id}.json") or {}


def await_supervisors(lab: Lab, also: Sequence[Instance] = ()) -> None:
    for instance in lab.instances:
        if instance.image.launchpad or instance in also:
            wait_until(
                lambda: presence(lab, instance).get("listening") == instance.image.units,
                60,
                f"the supervisor of {instance}",
            )


def ctl(instance: Instance, *arguments: str, **how: Any) -> subprocess.CompletedProcess[str]:
    return instance.run(["launchpadctl", *arguments], **how)


def status(instance: Instance) -> Any:
    return json.loads(ctl(instance, "status", "--json", user="other").stdout)


def runs(instance: Instance, user: str = "runner") -> Any:
    return json.loads(ctl(instance, "runs", "--json", user=user).stdout)["runs"]


def await_summary(instance: Instance, text: str, timeout: float = 60) -> Any:
    def matching() -> Any:
        report = status(instance)
        return report if text in f"{report['state']}: {report['summary']}" else None

    return wait_until(matching, timeout, f"status to say {text!r}")


def record(lab: Lab) -> dict[str, Any]:
    return lab.store.get_json(f"{lab.store_folder}/fleet.json") or {}


def history(lab: Lab) -> list[tuple[str | None, str]]:
    return [(entry["instance"], entry["event"]) for entry in record(lab).get("history", [])]


def await_event(lab: Lab, event: str, instance: str | None = None, timeout: float = 60) -> None:
    wait_until(lambda: (instance, event) in history(lab), timeout, f"the record to log {event}")


def start_rollout(lab: Lab, custom_data: str = "v2", via: Instance | None = None) -> None:
    lab.fleet.change_model(custom_data=custom_data)
    ctl(via or lab.instances[0], "rollout", user="other")


def hold_job(lab: Lab, instance: int | str, runner: int | None = None) -> tuple[Job, Gate]:
    """A job that runs until its gate opens, on an instance that is protected by then."""
    gate = lab.gate()
    job = lab.submit([gate.step], instance=instance, runner=runner, checkout=False)
    gate.wait_reached()
    wait_until(lambda: lab.instance(instance).vm.protected_from_scale_in, 30, "protection")
    return job, gate


def destructive_requests(lab: Lab, instance: str | None = None) -> int:
    return len(lab.events.requests("POST", f"{UPGRADE}|{REIMAGE}", instance))


def stays_untouched(lab: Lab, instance: str | None = None, seconds: float = 3) -> None:
    """Several rounds of polling pass, and nothing destructive is asked of the cloud."""
    before = destructive_requests(lab, instance)
    time.sleep(seconds)
    assert destructive_requests(lab, instance) == before


def await_rollout(lab: Lab, custom_data: str = "v2", timeout: float = 120) -> None:
    def rolled() -> bool:
        now = record(lab)
        disks = all(i.custom_data == custom_data and i.all_listening for i in lab.instances)
        return disks and "request" not in now and "turn" not in now

    wait_until(rolled, timeout, "the rollout to end")


def assert_clean_rollout(lab: Lab, ids: Sequence[str] | None = None, custom_data: str = "v2") -> None:
    """The verdict is the simulator's: each instance once, never two at once, and no job harmed."""
    await_rollout(lab, custom_data)
    expected = [instance.id for instance in lab.instances] if ids is None else ids
    assert lab.events.reimages() == {instance: 1 for instance in expected}
    assert lab.events.max_down() == 1
    assert lab.events.jobs_killed() == []


def from_outside(lab: Lab, command: str, *arguments: str, **how: Any) -> subprocess.CompletedProcess[str]:
    """With --fleet and no configuration, as on a hosted runner. It may fail."""
    return lab.run(["launchpadctl", command, "--fleet", lab.fleet_id, *arguments], check=False, **how)


def findings(report: subprocess.CompletedProcess[str], level: str) -> dict[str, str]:
    """Of `doctor --json`: each finding of that level with its fix, by check."""
    found: dict[str, str] = {}
    for each in json.loads(report.stdout)["findings"]:
        assert (each["fix"] is None) == (each["level"] == "ok"), each
        if each["level"] == level:
            found[each["check"]] = f"{found.get(each['check'], '')}{each['text']} => {each['fix']}\n"
    return found


def fewest_serving(lab: Lab, since: float) -> int:
    """In a group: the instances whose runners have listened, less those that are being ended."""
    serving: set[str | None] = set()
    ended: set[str | None] = set()
    counts = []
    for event in lab.events.find():
        serving |= {event.instance} if event.kind == "runners_listening" else set()
        ended |= {event.instance} if event.kind == "termination_started" else set()
        counts += [len(serving - ended)] if event.time >= since else []
    return min(counts)


def assert_replaced(lab: Lab, size: int, spare: bool = False, custom_data: str = "v2") -> None:
    """The verdict is the simulator's: each instance once, never two at once, and no job harmed."""
    await_rollout(lab, custom_data)
    wait_until(lambda: len(lab.instances) == size and "spare" not in record(lab), 60, "the group's own size")
    ended = lab.events.find("termination_started")
    assert len(ended) == size + spare and len(lab.events.find("launched")) == 2 * size + spare
    assert fewest_serving(lab, ended[0].time) == size - 1 + spare
    assert lab.events.jobs_killed() == []


SMALL_DISK = """set -e
systemctl stop launchpad.socket launchpad
mkdir /small && mount -t tmpfs -o size=4m small /small
cp -a /var/lib/launchpad /tmp /small
mount --bind /small/launchpad /var/lib/launchpad && mount --bind /small/tmp /tmp
systemctl start launchpad
"""


def fill_disk(instance: Instance) -> None:
    assert "No space left" in instance.run("cat /dev/zero >>/small/filler", check=False).stderr


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
