"""apply, run, runs, attach and cancel under a supervisor, and the job hooks."""

import json
import signal
import time

import pytest

from harness import wait_until
from support import APPLY, ctl, hold_job, runs

KEY = "plain.tfstate"
# Counts its interrupts, and lingers long enough for a second one to show.
COUNTER = """trap 'echo interrupted; left=20' INT; left=600; touch {}.reached
while [ $((left -= 1)) -gt 0 ]; do sleep 0.05; done; exit 7"""


def gated_apply(lab, step=APPLY, key=KEY, **more):
    gate = lab.gate()
    job = lab.submit(["terraform init", step], config="plain", key=key, vars={"gate": gate.path}, **more)
    gate.wait_reached()
    return job, gate


def assert_whole(lab, key=KEY):
    assert not lab.locked(key)
    gated = [resource for resource in lab.state(key)["resources"] if resource["name"] == "gated"]
    assert "status" not in gated[0]["instances"][0]


def test_two_jobs_apply_to_different_states_at_once(fleet):
    lab = fleet()
    first, first_gate = gated_apply(lab, key="a.tfstate")
    second, second_gate = gated_apply(lab, key="b.tfstate")
    assert lab.locked("a.tfstate") and lab.locked("b.tfstate")
    going = [(run["state"], run["job_url"]) for run in runs(lab.instance(0))]
    assert going == [("running", first.url), ("running", second.url)]
    first.wait_output("terraform_data.gated: Creating...")
    second_gate.open()
    assert second.wait() == "succeeded" and first.result is None
    first_gate.open()
    assert first.wait() == "succeeded"
    for job, key in ((first, "a.tfstate"), (second, "b.tfstate")):
        assert job.output.count("Apply complete!") == 1
        assert_whole(lab, key)


def test_a_run_has_the_callers_directory_environment_and_streams(fleet):
    instance = fleet().instance(0)
    script = 'pwd; umask; printf "%s|" "$@" "$ODD" "${RUNNER_TRACKING_ID-unset}" | od -An -c | tr -d " \\n"'
    script += "; echo; grep -c launchpad-run- /proc/self/cgroup >/dev/null && echo oops >&2; exit 42"
    command = 'umask 027; ODD=$\'\\xff\\n\' launchpadctl run -- bash -c "$SCRIPT" - "" "a b" \'$x%n\''
    done = instance.run(command, "other", {"SCRIPT": script, "RUNNER_TRACKING_ID": "x"}, "/tmp", check=False)
    assert (done.returncode, done.stderr) == (42, "oops\n")
    assert done.stdout == "/tmp\n0027\n|ab|$x%n|377\\n|unset|\n"
    assert ctl(instance, "run", "--", "bash", "-c", "kill -KILL $$", check=False).returncode == 137


def test_a_cancelled_job_does_not_stop_its_apply(fleet):
    lab = fleet()
    job, gate = gated_apply(lab, f"exec {APPLY}")
    job.cancel()
    job.wait_output("since it needs this job's credentials and files")
    assert "goes on" in job.output and job.result is None
    gate.open()
    assert job.wait() == "cancelled" and "ended with exit code 0" in job.output
    assert_whole(lab)


@pytest.mark.parametrize("prefix", ["exec", "true &&"])
def test_on_cancel_interrupt_saves_and_unlocks(fleet, prefix):
    lab = fleet()
    job, _ = gated_apply(lab, f"{prefix} launchpadctl apply --on-cancel interrupt -- -auto-approve; true")
    job.cancel()
    assert job.wait() == "cancelled"
    wait_until(lambda: runs(lab.instance(0))[0]["exit_code"] == 1, 30, "the run to end")
    assert not lab.locked(KEY) and "terraform_data.first" in lab.resources(KEY)


def test_however_many_ask_one_interrupt_is_sent(fleet):
    lab = fleet()
    instance, gate = lab.instance(0), lab.gate()
    command = [
        "launchpadctl",
        "run",
        "--on-cancel",
        "interrupt",
        "--",
        "bash",
        "-c",
        COUNTER.format(gate.path),
    ]
    client = instance.spawn(command, "runner")
    gate.wait_reached()
    run = runs(instance)[0]["id"]
    ctl(instance, "cancel", run, user="runner")
    for number in (signal.SIGINT, signal.SIGTERM):
        time.sleep(0.2)
        client.send_signal(number)
    instance.run(f"systemctl stop launchpad-run-{run}", check=False)
    output = client.communicate(timeout=30)[0]
    assert (client.returncode, output.splitlines().count("interrupted")) == (7, 1)


def test_detach_and_attach(fleet):
    lab = fleet()
    instance, gate = lab.instance(0), lab.gate()
    script = f"echo one; {gate.step}; echo two; exit 5"
    run = ctl(instance, "run", "--detach", "--", "bash", "-c", script, user="runner").stdout.strip()
    wait_until(lambda: instance.vm.protected_from_scale_in, 30, "a run alone to protect the instance")
    instance.run("systemctl restart launchpad")
    leaver = instance.spawn(["launchpadctl", "attach", run], "runner")
    assert leaver.stdout.readline() == "one\n"
    leaver.send_signal(signal.SIGINT)
    assert leaver.wait(30) == 4 and instance.vm.protected_from_scale_in
    gate.open()
    attached = ctl(instance, "attach", run[-8:], user="runner", check=False)
    assert (attached.returncode, attached.stdout) == (5, "one\ntwo\n")
    assert "exit 5" in ctl(instance, "runs").stdout


def test_the_next_job_stays_out_of_a_workspace_that_is_in_use(fleet):
    lab = fleet(runners=1)
    job, gate = gated_apply(lab)
    lab.instance(0).kill("Runner.Worker")
    assert job.wait() == "failed"
    following = lab.submit(["true"], config="plain")
    following.wait_output("this job's checkout would wipe its directory")
    assert lab.instance(0).path(f"{job.workspace}/.terraform").exists()
    gate.open()
    assert following.wait() == "succeeded"
    assert_whole(lab)


@pytest.mark.parametrize("auth, interrupted", [("oidc", True), ("msi", False)])
def test_an_apply_that_outlives_its_credentials_is_interrupted(fleet, auth, interrupted):
    lab = fleet(fleet={"credential_lifetime": "1s"})
    _, gate = gated_apply(lab, auth=auth)
    time.sleep(1.5)
    assert runs(lab.instance(0))[0]["interrupted"] is None
    lab.instance(0).kill("Runner.Worker")
    if not interrupted:
        time.sleep(2)
        gate.open()
    wait_until(lambda: runs(lab.instance(0))[0]["state"] == "ended", 30, "the run to end")
    assert runs(lab.instance(0))[0]["exit_code"] == int(interrupted)
    assert not lab.locked(KEY) and "terraform_data.first" in lab.resources(KEY)


def test_an_apply_keeps_hold_of_an_engine_that_is_deleted(fleet):
    lab = fleet()
    step = 'cp "$(command -v terraform)" "$RUNNER_TEMP" && PATH=$RUNNER_TEMP:$PATH ' + APPLY
    with lab.faults.add("hold", "PUT", "comp=lease", skip=2) as planning:
        job = lab.submit(["terraform init", step], config="plain")
        planning.wait_hit()
        lab.instance(0).run("rm /opt/actions-runner/*/_work/_temp/terraform")
    assert job.wait() == "succeeded"
    assert_whole(lab)


@pytest.mark.parametrize("engine", ["terraform", "tofu"])
def test_planning_options_reach_the_plan(fleet, engine):
    lab = fleet()
    more = {"more.tf": 'variable "token" {\n  ephemeral = true\n}\n'}
    step = (
        f"launchpadctl apply --engine {engine} -- -target terraform_data.first -var token=t -lock-timeout 5s"
    )
    env = {"TF_CLI_ARGS_apply": "-auto-approve -var 'revision=a b'", "TF_CLI_ARGS": "-no-color"}
    assert lab.submit([f"{engine} init", step], config="plain", files=more, env=env).wait() == "succeeded"
    assert {name: r["input"]["value"] for name, r in lab.resources(KEY).items()} == {
        "terraform_data.first": "a b"
    }


def test_an_az_login_gets_a_warning(fleet):
    lab = fleet()
    step = "touch azureProfile.json; AZURE_CONFIG_DIR=. ARM_USE_CLI= ARM_USE_MSI= "
    job = lab.submit([step + "launchpadctl apply --engine /bin/false -- -auto-approve"])
    assert job.wait() == "failed" and "through the az CLI" in job.output


@pytest.mark.parametrize(
    "outage",
    [
        "systemctl stop launchpad.socket launchpad.service",
        "systemctl kill -s STOP launchpad",
        "echo nonsense >/etc/launchpad/launchpad.conf; systemctl restart launchpad || true",
        "mount -t tmpfs removed /usr/local/bin",
    ],
)
def test_jobs_run_while_launchpad_is_down(fleet, outage):
    lab = fleet()
    lab.instance(0).run(outage)
    job = lab.submit(["true"], checkout=False)
    assert (job.wait(), job.hook_codes) == ("succeeded", {"started": 0, "completed": 0})


def test_with_the_supervisor_down_a_run_still_outlives_its_job(fleet):
    lab = fleet(hooks=False)
    instance = lab.instance(0)
    instance.run("systemctl stop launchpad.socket launchpad.service")
    assert ctl(instance, "run", "--require-supervisor", "--", "true", check=False).returncode == 3
    job, gate = gated_apply(lab, "launchpadctl apply --detach -- -auto-approve")
    assert job.wait() == "succeeded" and "Running detached without one" in job.output
    gate.open()
    wait_until(lambda: runs(instance)[0]["exit_code"] == 0, 30, "the run to end")
    assert_whole(lab)


def test_the_socket_starts_the_supervisor_which_then_clears_stale_protection(fleet):
    lab = fleet()
    instance = lab.instance(0)
    job, gate = hold_job(lab, 0)
    instance.run("systemctl stop launchpad.service")
    assert instance.vm.protected_from_scale_in and not instance.pids("launchpadd")
    gate.open()
    assert job.wait() == "succeeded"
    wait_until(lambda: not instance.vm.protected_from_scale_in, 30, "protection to lift")


def test_the_journal_has_structured_fields(fleet):
    lab = fleet()
    hold_job(lab, 0)

    def entries(event):
        lines = lab.instance(0).journal(None, "-o", "json", f"LAUNCHPAD_EVENT={event}").splitlines()
        return [json.loads(line) for line in lines]

    assert (
        wait_until(lambda: entries("protected"), 30, "the entry")[0]["_SYSTEMD_UNIT"] == "launchpad.service"
    )
    assert len(entries("identified")) == len(entries("busy")) == 1


def test_the_watchdog_replaces_a_supervisor_that_hangs(fleet):
    instance = fleet().instance(0)
    instance.run(
        "mkdir /run/systemd/system/launchpad.service.d && cd $_ && printf '[Service]\\nWatchdogSec=3' >a.conf"
        " && systemctl daemon-reload && systemctl restart launchpad"
    )
    before = instance.pids("launchpadd")
    time.sleep(4)
    assert instance.pids("launchpadd") == before
    instance.kill("launchpadd", signal.SIGSTOP)
    wait_until(lambda: instance.pids("launchpadd") not in ([], before), 30, "a new supervisor")


def test_protection_lingers_between_jobs(fleet):
    lab = fleet(fleet={"protection_linger": "1h"})
    for _ in range(3):
        job, gate = hold_job(lab, 0)
        gate.open()
        job.wait()
        time.sleep(1.2)
    assert len(lab.events.requests("PUT", "virtualMachines/0$")) == 1
