"""Judges one fault and the run after it. It is not told whether Launchpad was there."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field
from subprocess import CompletedProcess

from clouds import Thing
from harness.web import Json

_FINISHED = r"(?m)^([\w.]+): (Creation|Modifications|Destruction) complete after \w+(?: \[id=(.*)\])?$"


def plain(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


@dataclass
class Wreck:
    """What there was before the fault, and what the dead run left."""

    planted: list[Thing]
    printed: str
    things: list[Thing]
    used: set[tuple[str, str]]


@dataclass
class Verdict:
    lost: list[str] = field(default_factory=list)
    named: list[str] = field(default_factory=list)  # not in the state, but the next run stopped and said so
    harmless: list[str] = field(default_factory=list)  # values that nothing had used, and deletes
    finished: int = 0
    duplicates: int = 0
    wrong_unlock: bool = False
    unguarded: bool = False  # the lock was free while the state lacked an object
    person: str = ""  # why the next run failed
    seconds: float = 0
    said: str = ""

    def __str__(self) -> str:
        lists = {"LOST": self.lost, "named": self.named, "harmless": self.harmless}
        words = [f"{name} {','.join(each)}" for name, each in lists.items() if each]
        words += [f"{self.duplicates} DUPLICATE"] * bool(self.duplicates) + [
            "WRONG UNLOCK"
        ] * self.wrong_unlock
        return "; ".join(words + [self.person] * bool(self.person)) or "whole"


def attributes(state: Json) -> dict[str, Json]:
    return {
        f"{resource['type']}.{resource['name']}": each["attributes"]
        for resource in state.get("resources", [])
        for each in resource["instances"]
        if "deposed" not in each
    }


def _fingerprint(values: Json) -> str:
    return (
        hashlib.sha256(values["result"].encode()).hexdigest() if "result" in values else values.get("id", "")
    )


def reason(run: CompletedProcess[str]) -> str:
    """Without what differs from seed to seed, so that reasons can be counted."""
    said = plain(run.stderr)
    errors = re.findall(r"Error: (.*)", said)
    ours = [line for line in re.findall(r"(?m)^launchpad\w*: (.*)", said) if not line.startswith("warning")]
    line = (errors[:1] if errors and run.returncode == 1 else ours[-1:] or errors[:1]) or ["nothing said"]
    # What is open says more than the refusal that follows it.
    line = re.findall(r"(?s)needs? a person:\s+\S+: ([^\n]*)", said) or line
    general = re.sub(r'"[^"]*"|\b(?:azurerm|aws|random)_\w+\.\w+|\S*\d\S*', "_", line[0])
    return f"exit {run.returncode}: {general[:90]}"


def judge(wreck: Wreck, run: CompletedProcess[str], state: Json, things: list[Thing]) -> Verdict:
    final, said = attributes(state), plain(run.stderr)
    verdict = Verdict(person=reason(run) if run.returncode else "", said=plain(run.stdout) + said)
    finished = {found[:2]: found[2] for found in re.findall(_FINISHED, plain(wreck.printed))}
    # A value that reached the cloud was finished, even if the line that said so died with the machine.
    finished = {(address, "Creation"): "" for address, _ in wreck.used} | finished
    verdict.finished = len(finished)
    for (address, action), id in finished.items():
        values, uses = final.get(address, {}), {value for user, value in wreck.used if user == address}
        generated = address.startswith("random_")
        if action == "Destruction":
            kept = values.get("id") not in [thing.id for thing in wreck.planted]
        elif not generated:
            same = [thing for thing in wreck.things if thing.id == id and thing in things]
            kept = values.get("id") == id and bool(same)
        elif uses:
            kept = uses == {_fingerprint(values)}
        else:
            kept = bool(values) and f"{address}: Creating..." not in verdict.said
        if kept:
            continue
        # Any refresh finds a delete again, so it is lost only if a whole run has missed it.
        if (generated and not uses) or (action == "Destruction" and run.returncode):
            verdict.harmless.append(address)
        elif run.returncode and re.search(rf"{re.escape(address)}\b", said):
            verdict.named.append(address)
        else:
            verdict.lost.append(address)
    made = Counter(thing.label for thing in things if thing not in wreck.planted)
    verdict.duplicates = sum(count - 1 for count in made.values())
    return verdict
