"""One rollout of an idle fleet with slow operations, by Launchpad and by an `az` script."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterator

import az
from harness import Lab, names
from result import Result
from support import assert_clean_rollout, await_rollout, await_supervisors, ctl

INSTANCES = 3
# A minute on average. At exactly 60 s, an operation would end just as either client polls.
# Azure's recorded replies to these two carry no Retry-After.
CLOUD = {"upgrade_seconds": 57.5, "reimage_seconds": 62.5, "retry_after": None}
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


def timed(lab: Lab, roll: Callable[[], object]) -> tuple[float, float]:
    lab.fleet.change_model(custom_data="v2")
    began = time.time()
    roll()
    lab.wait_listening()
    seconds = time.time() - began
    if lab.events.reimages() != {instance.id: 1 for instance in lab.instances}:
        raise RuntimeError(f"each instance was not reimaged once: {lab.events.reimages()}")
    return seconds, clouds_own_seconds(lab)


def by_launchpad() -> tuple[float, float]:
    """It is asked just after the peers have read the record, which is the worst moment."""
    with Lab(INSTANCES, 2, launchpad=True, switches=CLOUD) as lab:
        await_supervisors(lab)

        def roll() -> None:
            ctl(lab.instance(0), "rollout")
            await_rollout(lab, timeout=900)

        times = timed(lab, roll)
        assert_clean_rollout(lab)
        return times


def by_script() -> tuple[float, float]:
    with Lab(INSTANCES, 2, switches=CLOUD) as lab:
        env = az.sign_in(lab)
        return timed(lab, lambda: lab.run(SCRIPT, env, timeout=1200))


def rollout() -> Iterator[Result]:
    with ThreadPoolExecutor() as pool:
        (ours, own), (script, scripts_own) = pool.map(lambda roll: roll(), (by_launchpad, by_script))
    beside = f"{ours:.1f} s over {own:.1f} s; the script {script / scripts_own:.3f} times"
    yield Result("rollout, over the cloud's own time", ours / own, 1.05, "times", beside, digits=3)
    yield Result("rollout, over the script's time", ours / script, 1, "times", f"{script:.1f} s", digits=3)
