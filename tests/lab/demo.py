"""The story in three acts: the bug, the same change under Launchpad, and a kill in mid-apply."""

import hashlib
import re
import sys
import time
from typing import Callable

from azure_objects import AZURE, IDENTITY, identity
from harness import Install, Job, Lab, wait_until
from project import Project
from support import APPLY, await_rollout, await_supervisors, ctl, options

REAL = Install(real=True)
CHANGE = {"custom_data": "v2"}
WORTH_SHOWING = re.compile(r"^launchpad: |: (Creat|Modif)|^Plan: |^Apply complete|^A later step|up to date\]")
# The cloud keeps a hash of the password that it was given, as a database would.
PASSWORD_IN_USE = (
    AZURE
    + 'resource "random_password" "admin" { length = 24 }\n'
    + identity("database", tags={"password": "${nonsensitive(sha256(random_password.admin.result))}"})
    + identity("app", f"{IDENTITY}.database")
)


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def tell(text: str) -> None:
    print(f"  {text}", flush=True)


def show(output: str) -> None:
    for line in output.splitlines():
        if WORTH_SHOWING.search(line) or line.startswith("Error: "):
            tell("| " + re.sub(r' \[id=.*|/subscriptions/[^"]*/', "", line).partition(" - to be managed")[0])


def follow(job: Job, until: Callable[[], bool] = lambda: False) -> None:
    shown = 0
    while True:
        ended = job.result is not None or until()
        lines = job.output.split("\n")[:-1]
        for line in filter(WORTH_SHOWING.search, lines[shown:]):
            tell("job | " + re.sub(r" \[id=.*", "", line))
        shown = len(lines)
        if ended:
            return
        time.sleep(0.1)


def outcome(lab: Lab, job: Job) -> bool:
    """Prints what the simulator and the state say, and returns whether all is well."""
    resources = lab.resources()
    recorded = [
        name for name in ("before", "after") if resources[f"terraform_data.{name}"]["input"]["value"] == "v2"
    ]
    lock = lab.states.lock_info("launchpad.tfstate") if lab.locked() else None
    reimages = lab.events.reimages()
    clean = lab.plan_is_empty(CHANGE)
    print()
    tell(f"The job:        {job.result}")
    tell(f"The lock:       {'still held by ' + lock['Who'] if lock else 'released'}")
    tell(f"The state:      records {len(recorded)} of the 2 new resources")
    tell(f"The next plan:  {'empty' if clean else 'wants to do it all again, once someone breaks the lock'}")
    tell(f"Reimages:       {sum(reimages.values())}, at most {lab.events.max_down()} at a time")
    return job.result == "succeeded" and not lock and clean and set(reimages.values()) == {1}


def the_bug() -> bool:
    heading("1. The bug: terraform apply changes custom_data of the scale set that it runs on")
    with Lab(runners=1, managed=True, install=REAL) as lab:
        steps = ["terraform init", "terraform apply -auto-approve -no-color", "echo A later step runs."]
        job = lab.submit(steps, features="defaults", vars=CHANGE)
        follow(job)
        tell("The provider reimaged the instance under its own job.")
        return outcome(lab, job)


def the_cure() -> bool:
    heading("2. The same change under Launchpad, on three instances with two runners each")
    slow_enough_to_watch = {"upgrade_seconds": 1.5, "reimage_seconds": 2}
    with Lab(
        **options(instances=3, runners=2, install=REAL, managed=True, switches=slow_enough_to_watch)
    ) as lab:
        await_supervisors(lab)
        later = lab.gate()
        steps = [
            "terraform init",
            APPLY,
            "launchpadctl rollout --wait",
            f"echo A later step runs.; {later.step}",
        ]
        job = lab.submit(steps, instance=0, vars=CHANGE)
        follow(job, until=lambda: later.reached)
        heading("   $ launchpadctl status")
        wait_until(lambda: job.url in ctl(lab.instance(1), "status").stdout, 30, "the status to settle")
        for line in ctl(lab.instance(1), "status").stdout.splitlines():
            tell(line)
        heading("   The job ends, and its instance goes last")
        later.open()
        watcher = lab.instance(1).spawn("exec launchpadctl rollout --wait")
        for line in watcher.stdout or []:
            tell(line.rstrip())
        await_rollout(lab)
        return outcome(lab, job)


def stored_password(lab: Lab) -> str | None:
    """Its hash."""
    for resource in lab.backend.state().get("resources", []):
        for each in resource["instances"] if resource["type"] == "random_password" else []:
            return hashlib.sha256(each["attributes"]["result"].encode()).hexdigest()
    return None


def password_survives(launchpad: bool) -> bool:
    with Lab(runners=1, launchpad=launchpad, install=REAL) as lab:
        await_supervisors(lab)
        project = Project(lab, PASSWORD_IN_USE, lab.instance(0))
        command = APPLY if launchpad else "terraform apply -auto-approve -no-color"
        heading(f"   $ {command}")
        with lab.faults.add("hold", "GET", "/id-app$") as last:
            client = project.spawn(f"exec {command}")
            last.wait_hit()
            time.sleep(0.5)  # for the engine to print that it has begun
            project.kill_engine()
        show(client.communicate(timeout=90)[0])
        tell("Terraform got SIGKILL.")
        used = lab.objects.all()["id-database"].tags["password"]
        if not launchpad and (holder := lab.backend.holder()):
            command = f"terraform force-unlock -force {holder['ID']} && {command}"
        heading(f"   $ {command}")
        again = project.run(f"exec 2>&1; {command}", check=False)
        show(again.stdout)
        stored = stored_password(lab)
        print()
        tell(f"The next apply: {'failed' if again.returncode else 'succeeded'}")
        tell(f"The database:   was given the password with hash {used[:8]}")
        tell(f"The state:      has {'the one with hash ' + stored[:8] if stored else 'no password'}")
        tell(f"The password:   {'survived' if stored == used else 'is lost'}")
        return stored == used and again.returncode == 0


def the_kill() -> bool:
    heading("3. SIGKILL in mid-apply, once a generated password is in use: bare, then under Launchpad")
    survived_alone, survived = password_survives(False), password_survives(True)
    return survived and not survived_alone


def main() -> int:
    began = time.monotonic()
    print("Real Terraform, azurerm, GitHub runner and systemd, on Azurite and a simulated Azure and GitHub.")
    survived_alone, survived = the_bug(), the_cure()
    password_kept = the_kill()
    print(f"\nDone in {time.monotonic() - began:.0f} s.")
    return 0 if survived and not survived_alone and password_kept else 1


if __name__ == "__main__":
    sys.exit(main())
