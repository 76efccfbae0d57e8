"""What the soak must not do, judged from the simulators' logs, the storage and the kernel."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Iterator, Sequence

from blows import Blow
from harness import Lab
from workload import Entry

# The allocator's own slack: a few pages in each thread's arena.
HEAP_SLACK_KIB = 128
# The documented gap: a holder that dies this soon after taking its lock may not have claimed it.
UNCLAIMED_SECONDS = 5
RUN_KINDS = {"terraform", "run process"}


@dataclass
class Sample:
    resident_kib: int
    heap_kib: int
    descriptors: int


def blows_during(entry: Entry, blows: Sequence[Blow], lab: Lab) -> set[str]:
    job = entry.job
    began = next((e.time for e in lab.events.find("job_acquired") if e.detail == job.name), entry.submitted)
    # A cut is stamped just before the power goes.
    near = [b for b in blows if b.instance is job.instance and began - 1 <= b.time <= entry.ended]
    # A run process works in / until it has read its order.
    return {
        b.kind for b in near if b.kind not in RUN_KINDS or b.folder in ("", "/") or job.workspace in b.folder
    }


def harmed_jobs(lab: Lab, entries: Sequence[Entry], blows: Sequence[Blow]) -> Iterator[str]:
    """Only a power cut may end a job. A step may fail only on a lock, or if what it used was killed."""
    killed = {event.detail for event in lab.events.jobs_killed()}
    for entry in (each for each in entries if each.job.result != "succeeded"):
        job, kinds = entry.job, blows_during(entry, blows, lab)
        if job.name in killed or job.result != "failed":
            excused = "power" in kinds
        else:
            unanswered = "supervisor" in kinds and "the supervisor" in job.output
            locked = entry.locked_before and "lock" in job.output
            excused = bool(kinds & {"power", *RUN_KINDS}) or unanswered or locked
        if not excused:
            yield f"{job.name} on {job.instance} is {job.result}, after {kinds or 'no blow'}:\n{job.output}"


def is_known_gap(lab: Lab, key: str, blows: Sequence[Blow]) -> bool:
    """The lock has no claim, and its holder was struck within moments of taking it."""
    lock = lab.states.lock_info(key)
    if lock is None:
        leases = lab.events.requests("PUT", f"/{re.escape(key)}$")
        taken = [e for e in leases if e.headers.get("x-ms-lease-action") == "acquire" and e.status == 201][-1]
        lock_id, since = taken.headers["x-ms-proposed-lease-id"], taken.time
        # With no description, even a machine that lives on cannot tell that the lock is its own.
        host, kinds = lab.instance(taken.instance or 0).hostname, {"power", *RUN_KINDS}
    else:
        since = datetime.fromisoformat(re.sub(r"(\.\d{1,6})\d*Z", r"\1+00:00", lock["Created"])).timestamp()
        lock_id, host, kinds = lock["ID"], lock["Who"].partition("@")[2], {"power"}
    ledger = lab.states.get_json(f"{key}.launchpad/ledger.json") or {}
    claims = json.dumps([ledger.get("claims"), ledger.get("keeping_claims")])
    return lock_id not in claims and any(
        blow.kind in kinds and blow.instance.hostname == host and -1 < blow.time - since < UNCLAIMED_SECONDS
        for blow in blows
    )


def growth(samples: Sequence[Sample]) -> Iterator[str]:
    """The last sample against the first half, in which the record and the runs grow to their limits."""
    early, last = samples[: max(len(samples) // 2, 1)], samples[-1]
    heap, descriptors = max(s.heap_kib for s in early), max(s.descriptors for s in early)
    if last.heap_kib > heap + HEAP_SLACK_KIB:
        yield f"the supervisor's own memory grew from {heap} to {last.heap_kib} KiB"
    if last.descriptors > descriptors:
        yield f"the supervisor's descriptors grew from {descriptors} to {last.descriptors}"


def broken_promises(lab: Lab) -> Iterator[str]:
    if (down := lab.events.max_down()) > 1:
        yield f"{down} instances were out of service at once"
    for event in lab.events.find("harness_error"):
        yield f"the simulator itself failed: {event.detail}"
    for event in lab.events.find("violation"):
        yield f"an API's definition was broken: {event.detail}"
