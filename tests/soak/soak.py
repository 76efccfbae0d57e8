"""Rounds of jobs, applies, rollouts and kills. After each, the fleet must come to rest by itself."""

import argparse
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import verdicts
from blows import KINDS, Blows
from harness import Lab, usage, wait_until
from harness.host import REPOSITORY
from project import KEPT
from support import SUPERVISOR, await_supervisors, history, record
from workload import ApplyLane, FleetLane, Lane

ROUND_SECONDS = 180
OBSERVER = "0"
# Short timers, so that minutes hold many rollouts.
SETTINGS = {
    "poll_interval": "1s",
    "check_interval": "10s",
    "protection_linger": "2s",
    "patience": "5s",
    "quiet_period": "10s",
    "max_reimages_per_day": 1000,
}
REPORT = REPOSITORY / "build/soak.log"


class Soak:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.lab = lab
        self.applies = [FleetLane(lab, f"{seed} fleet")] + [
            ApplyLane(lab, f"{seed} {key}", key) for key in ("one.tfstate", "two.tfstate")
        ]
        self.lanes = [*self.applies, Lane(lab, f"{seed} first"), Lane(lab, f"{seed} second")]
        self.blows = Blows(lab, f"{seed} blows", lab.instance(OBSERVER))
        self.supervisor = lab.instance(OBSERVER).pids(SUPERVISOR)[0]
        self.samples: list[verdicts.Sample] = []
        self.faults: list[str] = []
        self.released = 0

    def storm(self, until: float) -> None:
        while time.monotonic() < until:
            for lane in self.lanes:
                lane.tick(more=True)
            self.blows.tick()
            time.sleep(0.1)

    def await_jobs(self) -> None:
        def ended() -> bool:
            for lane in self.lanes:
                lane.tick(more=False)
            return not any(lane.busy for lane in self.lanes)

        wait_until(ended, 300, "the jobs to end")

    def await_unlocked(self, lane: ApplyLane) -> None:
        lab, key = self.lab, str(lane.key)

        def is_settled() -> bool:
            """The lane's next job deals with a kept lock."""
            return not lab.locked(key) or str((lab.states.lock_info(key) or {}).get("ID")).startswith(KEPT)

        with suppress(TimeoutError):
            wait_until(is_settled, 45)
            return
        lock = lab.states.lock_info(key) or {}
        if verdicts.is_known_gap(lab, key, self.blows.dealt):
            self.released += 1
        else:
            self.faults.append(f"a lock was left on {key}: {lock}")
        release = f"launchpadctl recover --yes --release {lock.get('ID', 'anonymous')}"
        checkout = lab.checkout(config="plain", key=key)
        lab.run(f"terraform init >/dev/null && {release}", cwd=checkout, check=False)
        wait_until(is_settled, 10, f"`{release}` to free {key}")

    def rolled(self) -> bool:
        lab, wanted = self.lab, self.applies[0].wanted
        disks = all(i.custom_data == wanted for i in lab.instances if i.id != OBSERVER)
        serving = all(i.all_listening and not i.vm.protected_from_scale_in for i in lab.instances)
        return disks and serving and not {"request", "turn"} & set(record(lab))

    def calm(self) -> None:
        """With no more kills, each apply that failed is run once more, and must then succeed."""
        self.await_jobs()
        for lane in self.applies:
            self.await_unlocked(lane)
            if lane.failed:
                lane.start()
        self.await_jobs()
        for lane in self.applies:
            if lane.failed or lane.stored() != lane.wanted or self.lab.locked(str(lane.key)):
                self.faults.append(f"{lane.key} is locked, or lacks {lane.wanted}")
        wait_until(self.rolled, 240, "the rollout to end")

    def sample(self) -> None:
        """The least of several looks, since any one may catch a file or a buffer in use."""
        if self.supervisor not in self.lab.instance(OBSERVER).pids(SUPERVISOR):
            raise ProcessLookupError("the supervisor that is never killed has ended")
        pid, looks = self.supervisor, []
        for _ in range(10):
            looks.append((usage.memory_kib(pid), usage.memory_kib(pid, "RssAnon"), usage.descriptors(pid)))
            time.sleep(0.23)
        self.samples.append(verdicts.Sample(*(min(column) for column in zip(*looks))))

    def run(self, seconds: float) -> None:
        for lane in self.applies[1:]:  # an init that creates a state locks it, outside any run
            self.lab.terraform("apply -auto-approve", config="plain", key=lane.key)
        rounds, began = max(round(seconds / ROUND_SECONDS), 3), time.monotonic()
        print("MINUTE  JOBS  KILLS  REIMAGES  RESIDENT KiB  OWN KiB  DESCRIPTORS")
        for number in range(1, rounds + 1):
            self.storm(max(began + seconds * number / rounds, time.monotonic() + 1))
            self.calm()
            self.sample()
            last, reimages = self.samples[-1], sum(self.lab.events.reimages().values())
            print(
                f"{(time.monotonic() - began) / 60:6.1f}{len(self.lab.github.jobs):6}"
                f"{len(self.blows.dealt):7}{reimages:10}"
                f"{last.resident_kib:14}{last.heap_kib:9}{last.descriptors:13}",
                flush=True,
            )
        self.faults += verdicts.growth(self.samples)

    def judge(self) -> None:
        entries = [entry for lane in self.lanes for entry in lane.entries]
        self.faults += verdicts.harmed_jobs(self.lab, entries, self.blows.dealt)
        self.faults += verdicts.broken_promises(self.lab)
        kills = Counter(blow.kind for blow in self.blows.dealt)
        self.faults += [f"no {kind} was killed, so this was too short" for kind in KINDS if not kills[kind]]
        self.faults += [] if self.lab.events.reimages() else ["no instance was reimaged"]
        results = Counter(entry.job.result or "unfinished" for entry in entries)
        here = sum(entry.job.instance is self.lab.instance(OBSERVER) for entry in entries)
        applies = [len(lane.entries) for lane in self.applies]
        print("Jobs:", ", ".join(f"{count} {result}" for result, count in results.most_common()))
        print(f"      {here} ran under the measured supervisor")
        print(f"Applies: {sum(applies)}, of which {applies[0]} to the fleet")
        print("Kills:", ", ".join(f"{kind} {kills[kind]}" for kind in KINDS))
        print(f"Locks whose holder died before it could be claimed, and that took --release: {self.released}")

    def write_report(self, path: Path) -> None:
        lab = self.lab
        sections = [*lab.report(2000), ("history", str(history(lab)))]
        sections += [(f"{j.name}: {j.result}", j.output) for j in lab.github.jobs if j.result != "succeeded"]
        path.write_text("".join(f"--- {title}\n{text}\n" for title, text in sections))


def main() -> int:
    parser = argparse.ArgumentParser("tools/soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=30, help="30 by default")
    parser.add_argument("seed", type=int, nargs="?", default=1, help="1 by default")
    try:
        arguments = parser.parse_args()
    except SystemExit as stop:
        return 64 if stop.code else 0
    print(f"{arguments.minutes:g} minutes, seed {arguments.seed}", flush=True)
    switches = {"always_latest": (OBSERVER,)}
    with Lab(3, 2, managed=True, launchpad=True, conf={"fleet": SETTINGS}, switches=switches) as lab:
        await_supervisors(lab)
        soak = Soak(lab, arguments.seed)
        try:
            soak.run(arguments.minutes * 60)
        except (TimeoutError, ProcessLookupError) as error:
            soak.faults.append(str(error))
        finally:
            soak.write_report(REPORT)
        soak.judge()
    for fault in soak.faults:
        print(f"FAULT: {fault}")
    print(f"{'Failed' if soak.faults else 'Passed'}. The logs are in {REPORT}")
    return int(bool(soak.faults))


if __name__ == "__main__":
    sys.exit(main())
