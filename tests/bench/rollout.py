"""One rollout of an idle fleet with slow operations, by Launchpad and by an `az` script."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator

import az
from harness import STATE_KEY, Lab, names, wait_until
from result import Result
from support import APPLY, await_rollout, await_supervisors, ctl

INSTANCES = 3
# A minute on average. At exactly 60 s, an operation would end just as either client polls.
# Azure's recorded replies to these two carry no Retry-After.
CLOUD = {"upgrade_seconds": 57.5, "reimage_seconds": 62.5, "update_seconds": 60, "retry_after": None}
# It drains nothing and proves no health. Debian's `az vmss reimage` would go on to reimage every instance.
SCRIPT = f"""set -e
for id in $(az vmss list-instances {az.FLEET} --query '[?!latestModelApplied].instanceId' --output tsv); do
    az vmss update-instances {az.FLEET} --instance-ids "$id"
    az resource invoke-action --action reimage --api-version 2020-06-01 \\
        --ids "{names.FLEET_ID}/virtualMachines/$id"
done
"""


def clouds_own_seconds(lab: Lab) -> float:
    """Each upgrade until it finished, and each reimage until the new disk's runners listened."""
    ends = {"upgrade_started": "operation_finished", "reimage_started": "runners_listening"}
    return sum(
        lab.events.find(end, start.instance, start.time)[0].time - start.time
        for kind, end in ends.items()
        for start in lab.events.find(kind)
    )


def await_end(lab: Lab) -> None:
    """The simulator's log is cheaper to watch than the record."""
    wait_until(lambda: len(lab.events.reimages()) == INSTANCES, 900, "the last reimage")
    await_rollout(lab, timeout=300)


def outcome(lab: Lab, began: float) -> tuple[float, float]:
    lab.wait_listening()
    seconds = time.time() - began
    if lab.events.reimages() != {instance.id: 1 for instance in lab.instances} or lab.events.max_down() != 1:
        raise RuntimeError(f"the instances were not reimaged once each, in turn:\n{lab.events.text()}")
    return seconds, clouds_own_seconds(lab)


def after_apply() -> tuple[float, float]:
    """From the moment that Terraform unlocks the state."""
    with Lab(INSTANCES, 2, launchpad=True, managed=True) as lab:
        await_supervisors(lab)
        vars(lab.switches).update(CLOUD)
        job = lab.submit(["terraform init", APPLY], vars={"custom_data": "v2"})
        if job.wait(300) != "succeeded":
            raise RuntimeError(job.output)
        leases = lab.events.requests("PUT", f"/{STATE_KEY}$")
        began = [each for each in leases if each.headers.get("x-ms-lease-action") == "release"][-1].time
        await_end(lab)
        return outcome(lab, began)


def on_request() -> tuple[float, float]:
    """Asked just after the peers have read the record, which is the worst moment."""
    with Lab(INSTANCES, 2, launchpad=True, switches=CLOUD | {"update_seconds": 0}) as lab:
        await_supervisors(lab)
        lab.fleet.change_model(custom_data="v2")
        began = time.time()
        ctl(lab.instance(0), "rollout")
        await_end(lab)
        return outcome(lab, began)


def by_script() -> tuple[float, float]:
    with Lab(INSTANCES, 2, switches=CLOUD | {"update_seconds": 0}) as lab:
        env = az.sign_in(lab)
        lab.fleet.change_model(custom_data="v2")
        began = time.time()
        lab.run(SCRIPT, env, timeout=1200)
        return outcome(lab, began)


def over_the_cloud(name: str, times: tuple[float, float], target: float = float("inf")) -> Result:
    seconds, own = times
    beside = f"{seconds:.1f} s over {own:.1f} s"
    return Result(f"rollout {name}, over the cloud's time", seconds / own, target, "times", beside, digits=3)


def rollout() -> Iterator[Result]:
    with ThreadPoolExecutor() as pool:
        rolls = [pool.submit(roll) for roll in (after_apply, on_request, by_script)]
    applied, asked, script = (roll.result() for roll in rolls)
    yield over_the_cloud("after an apply", applied, target=1.05)
    yield over_the_cloud("on request", asked, target=1.05)
    yield over_the_cloud("by the az script", script)
    slower = max(applied[0], asked[0])
    yield Result("the slower of Launchpad's two rollouts", slower, script[0], "s", "the az script")
