"""A fleet whose size follows the jobs."""

import json
import subprocess
import time

import pytest

from harness import names, wait_until
from harness.disk import UNITS, write
from harness.host import this_host
from support import (
    APPLY,
    await_rollout,
    ctl,
    findings,
    history,
    hold_job,
    long,
    record,
    start_rollout,
    stays_untouched,
)

pytestmark = pytest.mark.capacity
API = f"https://{names.GITHUB_API_HOST}"
QUICK = {"max_runners": "3", "interval": "1s", "scale_down_delay": "3s"}
JOBS = {
    "metric": "jobs",
    "labels": "Linux, launchpad",
    "github_repositories": names.REPOSITORY,
    "github_api_url": API,
}


@pytest.fixture
def sized(fleet, group):
    token = this_host().shared / "github-token"
    token.write_text(f"{names.STATUS_TOKEN}\r\n")

    def make(cloud="azure", capacity=JOBS, conf=None, **more):
        login = (
            {"github_token_file": token} if "labels" in capacity and "github_app_id" not in capacity else {}
        )
        conf = {"capacity": QUICK | capacity | login, **(conf or {})}
        return {"azure": fleet, "aws": group}[cloud](**{"runners": 1, "conf": conf} | more)

    return make


def size(lab):
    definition = lab.fleet.definition
    return definition["sku"]["capacity"] if "sku" in definition else definition["DesiredCapacity"]


def await_size(lab, wanted, timeout=120):
    def settled():
        return (
            size(lab) == len(lab.instances) == wanted
            and "turn" not in record(lab)
            and all(i.all_listening for i in lab.instances)
        )

    wait_until(settled, timeout, f"a fleet of {wanted}")


def await_sizer(lab):
    """If the sizer was among those that left, its post can be vacant until its term ends."""

    def current():
        sizing = record(lab)["capacity"]
        return sizing["watcher"] in [each.id for each in lab.instances] and sizing["size"] == size(lab)

    wait_until(current, 60, "a sizer that knows the size")


def burst(lab, count):
    gates = [lab.gate() for _ in range(count)]
    return [lab.submit([gate.step], checkout=False) for gate in gates], gates


def finish(lab, jobs, gates):
    for gate in gates:
        gate.open()
    assert [job.wait(120) for job in jobs] == ["succeeded"] * len(jobs) and not lab.events.find("job_killed")


def await_words(instance, words):
    wait_until(
        lambda: words in ctl(instance, "capacity", user="other").stdout, 60, f"capacity to say {words!r}"
    )


@pytest.mark.parametrize(
    "cloud, capacity, switches",
    [
        ("azure", JOBS, {}),
        long("aws", JOBS, {}),
        long("azure", {}, {"delete_lowers_capacity": False}),
        long("aws", {}, {}),
    ],
    ids=["azure-jobs", "aws-jobs", "azure-busy", "aws-busy"],
)
def test_a_burst_grows_the_fleet_and_quiet_shrinks_it_around_the_last_job(sized, cloud, capacity, switches):
    lab = sized(cloud, capacity, switches=switches)
    jobs, gates = burst(lab, 4)
    wait_until(lambda: sum(gate.reached for gate in gates) == 3, 120, "three jobs to run at once")
    await_words(lab.instances[0], "3 runners at 1 each: 3 instances")
    assert size(lab) == 3
    last = max(range(3), key=lambda index: lab.fleet.every_instance.index(jobs[index].instance))
    finish(lab, jobs[:last] + jobs[last:][1:], gates[:last] + gates[last:][1:])
    if capacity:
        await_size(lab, 1)
        assert lab.instances == [jobs[last].instance]
    finish(lab, jobs, gates)
    await_size(lab, 1)
    await_sizer(lab)
    assert len(lab.fleet.every_instance) == 3 and not lab.rbac.denied
    assert "capacity" in findings(ctl(lab.instances[0], "doctor", "--json"), "ok")


@pytest.mark.long
@pytest.mark.parametrize("cloud", ["azure", "aws"])
def test_during_a_rollout_it_grows_first_and_the_outdated_leave_first(sized, cloud):
    lab = sized(cloud, fleet={"patience": "0"})
    first = lab.instances[0]
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    wait_until(lambda: record(lab).get("turn", {}).get("phase") == "draining", 60, "the drain")
    jobs, gates = burst(lab, 2)
    for each in gates:
        each.wait_reached(120)
    assert (first.id, "yielded") in history(lab) and first not in [each.instance for each in jobs]
    ctl(first, "pause")
    finish(lab, [job, *jobs], [gate, *gates])
    await_words(first, "3, and waiting: rollouts are paused")
    wait_until(lambda: not first.vm.protected_from_scale_in, 30, "the first to be idle")
    await_words(first, "1 runner at 1 each")
    wait_until(lambda: record(lab)["capacity"].get("leaver") == first.id, 15, "the first to be named")
    stays_untouched(lab, seconds=2)
    assert size(lab) == 3 and "turn" not in record(lab)
    ctl(first, "resume")
    await_size(lab, 1)
    await_rollout(lab)
    assert first not in lab.instances and lab.events.max_down() <= 1 and not lab.events.reimages()


@pytest.mark.long
def test_an_outdated_instance_leaves_before_a_newer_one(sized):
    lab = sized(capacity={"metric": "none"})
    first = lab.instance(0)
    lab.fleet.change_model(custom_data="v2")
    assert (
        "1 more until"
        in ctl(first, "reserve", "1", "--for", "15s", "--reason", "a release", user="other").stdout
    )
    await_size(lab, 2)
    await_words(first, "a release")
    await_size(lab, 1)
    assert first not in lab.instances and not lab.events.reimages()
    assert ctl(lab.instances[0], "reserve", "4", check=False).returncode == 64


@pytest.mark.long
def test_a_sizer_that_leaves_is_not_taken_for_a_meddler_by_a_late_successor(sized):
    def hold_back_the_sizer(disk):
        write(
            disk / UNITS / "launchpad-capacity.service.d/late.conf", "[Unit]\nConditionPathExists=/run/go\n"
        )

    lab = sized(capacity={"metric": "none"}, overrides={"1": {"prepare": hold_back_the_sizer}})
    lab.fleet.change_model(custom_data="v2")
    ctl(lab.instance(0), "reserve", "1", "--for", "1h")
    await_size(lab, 2)
    ctl(lab.instance(0), "reserve", "0")
    await_size(lab, 1)
    lab.instance(1).run("touch /run/go")
    await_sizer(lab)
    assert "meddled" not in record(lab)["capacity"]


@pytest.mark.long
@pytest.mark.parametrize(
    "trouble, words",
    [("down", "answers 503"), ("primary", "rate limit holds"), ("secondary", "rate limit holds")],
)
def test_while_github_does_not_say_the_size_holds(sized, trouble, words):
    lab = sized(capacity=JOBS | {"scale_down_delay": "0"})
    jobs, gates = burst(lab, 2)
    await_size(lab, 2)
    runs, end = lab.receivers.runs, time.time() + 15
    if trouble == "down":
        lab.faults.add("reject", service="github-api", status=503, count=None)
    elif trouble == "primary":
        runs.reset_at, runs.remaining = end, 0
    else:
        runs.retry_at = end
    await_words(lab.instance(0), words)
    finish(lab, jobs, gates)
    assert words in ctl(lab.instance(0), "doctor").stdout
    time.sleep(max(end - 1 - time.time(), 0))
    assert size(lab) == 2 and "surplus" not in [event for _, event in history(lab)]
    lab.faults.clear()
    await_size(lab, 1)
    assert not runs.too_soon


@pytest.mark.long
def test_an_app_on_enterprise_server_reads_every_page_and_pays_only_for_changes(sized):
    key = this_host().shared / f"app-{time.time()}.pem"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    app = {
        "github_app_id": names.APP_ID,
        "github_app_key_file": key,
        "github_api_url": f"{API}/api/v3",
        "max_runners": "10",
        "runners_per_instance": "10",
    }
    lab = sized(capacity=JOBS | app)
    lab.receivers.app_key = key
    burst(lab, 6)
    await_words(lab.instance(0), "5 queued and 1 running")
    time.sleep(2)
    since, left = time.time(), lab.receivers.runs.remaining
    wait_until(lambda: len(lab.events.requests(service="github-api", since=since)) > 40, 60, "more counts")
    assert lab.receivers.runs.remaining == left and len(lab.events.requests("POST", "access_tokens")) == 1
    assert "ghs_installation" not in lab.instance(0).journal() + json.dumps(record(lab))


@pytest.mark.long
def test_an_override_raises_the_minimum_and_another_instance_takes_the_post(sized):
    override = {
        "start": "2026-01-01 00:00",
        "end": "2026-01-01 24:00",
        "repeat": "daily",
        "time_zone": "Asia/Tokyo",
        "min_runners": "4",
    }
    lab = sized(capacity={"metric": "none"}, conf={"override always": override}, runners=2)
    await_size(lab, 2)
    await_words(lab.instance(1), "4, under [override always]")
    lab.instance(0).run("systemctl stop launchpad.socket launchpad")
    wait_until(lambda: record(lab)["capacity"]["watcher"] == "1", 60, "the other to take over")


@pytest.mark.long
def test_a_refused_growth_holds_up_no_rollout(sized):
    lab = sized(capacity={"metric": "none"}, fleet={"patience": "0"})
    lab.rbac.withdraw("Microsoft.Compute/virtualMachineScaleSets/write")
    ctl(lab.instance(0), "reserve", "2", "--for", "1h")
    await_words(lab.instance(0), "cannot set the fleet's size to ")
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    wait_until(lambda: record(lab).get("turn", {}).get("phase") == "draining", 60, "the drain")
    time.sleep(8)
    finish(lab, [job], [gate])
    await_rollout(lab)
    assert size(lab) == 1 and ("0", "yielded") not in history(lab)
    assert "from 1 to 2 instances" in ctl(lab.instance(0), "history").stdout


@pytest.mark.long
def test_a_size_that_aws_cannot_fill_comes_down_again(sized):
    lab = sized("aws", {"metric": "none"})
    lab.fleet._launch = lambda: time.sleep(0.05)
    ctl(lab.instance(0), "reserve", "2", "--for", "1h")
    await_words(lab.instance(0), "only 1 of the 3")
    ctl(lab.instance(0), "reserve", "0")
    await_size(lab, 1)
    assert lab.instances == [lab.instance(0)]


@pytest.mark.long
@pytest.mark.parametrize("cloud", ["azure", "aws"])
def test_doctor_names_whoever_else_sets_the_size(sized, cloud):
    lab = sized(cloud, {"metric": "none", "scale_down_delay": "0"})
    wait_until(lambda: record(lab).get("capacity", {}).get("size"), 30, "the sizer")
    if cloud == "aws":
        lab.fleet.policies += [
            {"PolicyName": "cpu", "Enabled": True},
            {"PolicyName": "off", "Enabled": False},
        ]
    else:
        settings = [
            ("cpu", lab.fleet_id.upper(), True),
            ("off", lab.fleet_id, False),
            ("other", lab.fleet_id + "2", True),
        ]
        lab.made.autoscalers += [
            {"name": n, "properties": {"targetResourceUri": uri, "enabled": on}} for n, uri, on in settings
        ]
    lab.fleet.set_capacity(2)
    wait_until(lambda: len(lab.fleet.every_instance) == 2, 30, "the second instance")
    await_size(lab, 1)
    report = json.loads(ctl(lab.instances[0], "doctor", "--json", check=False).stdout)
    said = [(each["level"], each["text"]) for each in report["findings"] if each["check"] == "capacity"]
    assert [level for level, _ in said] == ["problem", "warning"], said
    assert " cpu sets the size too" in said[0][1] and "from 1 to 2" in said[1][1]


@pytest.mark.long
def test_the_guard_refuses_a_plan_that_fights_over_the_size(sized):
    lab = sized(capacity={"metric": "none"}, managed=True)
    rival = """resource "azurerm_monitor_autoscale_setting" "cpu" {
      name                = "cpu"
      location            = "westeurope"
      resource_group_name = "rg-launchpad"
      target_resource_id  = azurerm_linux_virtual_machine_scale_set.launchpad.id
      profile {
        name = "default"
        capacity {
          default = 1
          minimum = 1
          maximum = 3
        }
      }
    }"""
    job = lab.submit(["terraform init", APPLY], vars={"instances": 2}, files={"rival.tf": rival})
    assert job.wait(120) == "failed" and size(lab) == 1
    assert all(
        words in job.output
        for words in ("rule capacity-size", "ignore_changes = [instances]", "rule capacity-rival")
    )
