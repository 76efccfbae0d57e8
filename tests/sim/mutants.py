"""Take each safety check out of a copy of the source, and see that the simulation notices.

The second half of the table puts back faults that the simulation has found. Each row's seed is one that shows
the harm, and the default tests run those seeds on the real source. A change to the simulation can move them:
this then searches for another, names it, and fails.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, Optional

ROOT = Path(__file__).resolve().parents[2]
SEARCH, WITH_CAPACITY, HARSH, BATCHES = 200_000, 10_000_001, 20_000_001, 30_000_001
# For the rows of the table that the first seeds miss. A long run of the simulation names such seeds.
RARE_ROWS = [3053, 4442, 5809, 8409, 28114, 53444, 30200193, 30201682, 30204873]
# These found faults that two checks now guard against, so that taking out one shows nothing.
GUARDED_TWICE = [40694, 137363, 162477]


class Mutant(NamedTuple):
    name: str
    seed: int
    file: str
    old: str
    new: str


def row(name: str, seed: int) -> Mutant:
    """That row of the transition table matches nowhere."""
    return Mutant(name, seed, "rollout/rules/table.c", f'{{"{name}", ', f'{{"{name}", 0 && ')


BATCH, PEER = "rollout/batch.c", "rollout/rules/conditions_peer.c"
MUTANTS = [
    Mutant(
        "stop-idle-only",
        16,
        "rollout/host.h",
        "!local_busy(local) && !local->stray && local->stopped == local->units",
        "true",
    ),
    Mutant(
        "guard",
        363,
        "terraform/guard/guard.c",
        ".allowed = list_has(check->allowed, rule)",
        ".allowed = true",
    ),
    Mutant(
        "quiet-period", 1758, "rollout/rules/conditions_call.c", "seen->now < quiet_until || !self", "!self"
    ),
    Mutant("release-keeps-closed", 3524, "rollout/intake.c", "marker->stage != MARK_SENT && ", ""),
    Mutant("record-swap", 656, "rollout/record.c", "text, record->version, error", "text, NULL, error"),
    Mutant(
        "peer-down",
        14408,
        "rollout/rules/conditions_fleet.c",
        "if (!why) return fault;",
        "if (!why) return !peer && fault;",
    ),
    row("await-lock", 45),
    row("await-health", 1781),
    row("reopen-blind", 927),
    row("free-turn", 1),
    row("pass-on-turn", 97),
    Mutant(
        "spare-first",
        302,
        "rollout/record.c",
        "return !record->waives_spare &&",
        "return !config && !record->waives_spare &&",
    ),
    Mutant(
        "proof-of-death",
        17,
        "recovery/case.c",
        "(recovery->holder.is == HOLDER_DEAD || recovery_is_named(recovery))",
        "true",
    ),
    Mutant(
        "boot-ended", 17, "rollout/locks/boots.c", "strstr(presence.ended_boots, boot)", "presence.present"
    ),
    Mutant(
        "backup", 54, "recovery/repair.c", "recovery_back_up(recovery, error) && mark_claims", "mark_claims"
    ),
    Mutant(
        "rescue-follows",
        185,
        "recovery/rescued.c",
        "whole ? objection(recovery, rescue, &file, stored_hash) : error->text;",
        "whole || objection(recovery, rescue, &file, stored_hash) ? NULL : error->text;",
    ),
    Mutant("pin-kept", 20000002, "rollout/protection.h", "self->protected && !claimed", "0 && !claimed"),
    Mutant("look-before-claim", 20000002, "supervisor/protector.c", "!stale && wanted &&", "0 &&"),
    Mutant(
        "cancelled-may-land",
        20000135,
        "rollout/rules/conditions_call.c",
        "if (state == OPERATION_FAILED)",
        "if (state == OPERATION_FAILED || state == OPERATION_SUPERSEDED)",
    ),
    Mutant("failed-script-has-model", 20011615, "providers/fleet.h", "|| instance->script_failed", ""),
    Mutant(
        "same-registration",
        20000745,
        "rollout/rules/conditions_call.c",
        "return *now && *before",
        "return 0 && *before",
    ),
    Mutant("peers-registration", 20018273, "rollout/actions.c", "census_registration(&seen->census)", '""'),
    Mutant(
        "forced-spare-refills",
        20451405,
        "rollout/rules/conditions_spare.c",
        "MAX(record->spare.deadline, forced_until)",
        "record->spare.deadline + 0 * forced_until",
    ),
    Mutant(
        "failed-instance-remembered",
        20972172,
        "rollout/record.c",
        "spare && *record->halt.instance",
        "spare && 0",
    ),
    Mutant("event-is-over", 20000043, "supervisor/eviction_watcher.c", "(!eviction->begun ||", "(1 ||"),
    row("retry-capped", 1371),
    Mutant(
        "forced-unproved",
        10013109,
        "rollout/force.c",
        "turn->phase == PHASE_VERIFYING && !record",
        "false && !record",
    ),
    Mutant(
        "short-fleet-lowered",
        10014855,
        "rollout/capacity/steering.c",
        "wanted < view->capacity && view->count <",
        "false && view->count <",
    ),
    Mutant(
        "surplus-over-cap", 10000058, "rollout/rules/conditions.c", "!is_surplus(seen) && because", "because"
    ),
    Mutant(
        "growth-under-turn",
        10000007,
        "rollout/capacity/steering.c",
        "if (!due || turn->phase) return 0;",
        "if (!due) return 0;",
    ),
    row("lower-size", 10000001),
    Mutant("no-runner-yet", 38220, "supervisor/eviction_watcher.c", "!local->units || ", ""),
    Mutant("fresh-drain", 941818, "supervisor/eviction_watcher.c", "!local->evicted || ", ""),
    Mutant(
        "full-disk-speaks",
        973699,
        "supervisor/agent.c",
        "return true; /* a full disk",
        "return agent->introduced; /*",
    ),
    Mutant("evicted-stays-closed", 197984, "rollout/intake.c", "!file_exists(EVICTION_PATH) && ", ""),
    Mutant("explained-again", 742793, "rollout/host.c", "&& !machine->unexplained", ""),
    Mutant(
        "forced-halt-shows",
        3342,
        "rollout/report.c",
        "turn->phase == PHASE_VERIFYING && census_outdated",
        "census_outdated",
    ),
    Mutant(
        "forced-reimage-owed",
        24372,
        "rollout/force.c",
        "force->instance->id, true)",
        "force->instance->id, false)",
    ),
    Mutant(
        "removal-ends",
        27102,
        "rollout/rules/conditions_spare.c",
        "bool going = removal_may_land(seen)",
        "bool going = is_in(seen, SPARE_REMOVING)",
    ),
    Mutant(
        "dismissed-copy-kept", 3150, "recovery/rescued.c", "keep |= json_flag(", "keep |= 0 && json_flag("
    ),
    Mutant(
        "short-fleet-remedy",
        88119,
        "rollout/report.c",
        "turn->phase && census->view.count <",
        "false && census->view.count <",
    ),
    Mutant("sent-not-recalled", 367049, "rollout/facts.c", "seen->marker.stage == MARK_SENT ? 0 :", ""),
    Mutant("owed-shows", 527872, "rollout/report.c", "|| record_owes_reimage(record, instance->id)", ""),
    Mutant(
        "batch-limit",
        30000088,
        BATCH,
        "size_t limit = MAX(least_share(record, census, false), covered);",
        "size_t limit = 1 + MAX(least_share(record, census, false), covered);",
    ),
    Mutant("forced-successor", 30170221, "rollout/force.c", "&& !refilled", "&& (1 || !refilled)"),
    Mutant("resume-keeps-refill", 30280896, "rollout/record_turns.c", "&& !turn->forced", ""),
    Mutant(
        "failed-one-speaks", 30347989, "rollout/report.c", "text_equal(each->id, record->halt.instance)", "0"
    ),
    Mutant("leaver-is-no-successor", 30430246, PEER, ": view->capacity;", ": 0;"),
    Mutant(
        "surge-in-flight",
        30970710,
        "rollout/spare_actions.c",
        "!more_spares_may_come(",
        "1 || !more_spares_may_come(",
    ),
    Mutant(
        "spare-still-wanted",
        30577026,
        "rollout/spare_actions.c",
        "!is_still_wanted(",
        "0 && is_still_wanted(",
    ),
    Mutant("first-goes-alone", 30000001, BATCH, "+ proved;", "+ (proved || 1);"),
    Mutant("proof-is-of-one-model", 30002851, BATCH, "&& text_equal(record->batch.model, model)", ""),
    Mutant(
        "older-release-counts",
        30000142,
        BATCH,
        "if (each->present)",
        "if (each->present && *each->max_unavailable)",
    ),
    Mutant(
        "only-serving-spares-count",
        30000088,
        BATCH,
        "MIN(surge_limit(record, census), spares_serving(record, census))",
        "surge_limit(record, census)",
    ),
    row("domain-is-full", 30001108),
    row("refill", 30000002),
    Mutant(
        "stranger-is-no-refill",
        30000315,
        PEER,
        "|| a_refill_has_come(seen)",
        "|| 1 || a_refill_has_come(seen)",
    ),
    Mutant(
        "needs-a-refiller",
        30000082,
        PEER,
        "return seen->needs_refill && !is_retiring",
        "return 0 && !is_retiring",
    ),
    Mutant(
        "surge-falls-back",
        30000014,
        "rollout/spare_actions.c",
        "(halts ? halt : cut_surge)",
        "(halts || 1 ? halt : cut_surge)",
    ),
    Mutant(
        "every-spare-leaves",
        30000002,
        "rollout/rules/conditions_spare.c",
        "added <= seen->record.spare.more + 1",
        "added == seen->record.spare.more + 1",
    ),
    Mutant(
        "own-listing-before-replacement",
        30241582,
        "rollout/coordinator.c",
        "&& !replaced_alone",
        "&& (replaced_alone || true)",
    ),
]


def first_complaint(tree: Path, first: int, count: int) -> Optional[str]:
    command = [str(tree / "build/tests/sim/simulate"), str(first), str(count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as simulation:
        assert simulation.stdout
        line = next((each.strip() for each in simulation.stdout if each.startswith("seed ")), None)
        simulation.kill()
    return line


def is_caught(tree: Path, mutant: Mutant) -> bool:
    path = tree / mutant.file
    source = path.read_text()
    pattern = r"\s+".join(map(re.escape, mutant.old.split()))
    changed, matches = re.subn(pattern, lambda _: mutant.new, source)
    if matches != 1:
        sys.exit(f"{mutant.name}: {mutant.file} has its text {matches} times. Update {__file__}")
    path.write_text(changed)
    try:
        subprocess.run(
            ["ninja", "-C", tree / "build", "tests/sim/simulate"], check=True, stdout=subprocess.DEVNULL
        )
    finally:
        path.write_text(source)
    known = first_complaint(tree, mutant.seed, 1)
    first = max(each for each in (1, WITH_CAPACITY, HARSH, BATCHES) if each <= mutant.seed)
    found = known or first_complaint(tree, first, SEARCH)
    print(
        f"{mutant.name}: {found or 'NOT CAUGHT'}{' (a new seed)' if found and not known else ''}", flush=True
    )
    return known is not None


def main(names: list[str]) -> int:
    if names == ["--seeds"]:
        print(*sorted({mutant.seed for mutant in MUTANTS} | {*RARE_ROWS, *GUARDED_TWICE}))
        return 0
    chosen = [mutant for mutant in MUTANTS if not names or mutant.name in names]
    if names and len(chosen) != len(set(names)):
        print("The mutants are:", *(mutant.name for mutant in MUTANTS), file=sys.stderr)
        return 64
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", ".*"))
        subprocess.run(["meson", "setup", tree / "build", tree], check=True, stdout=subprocess.DEVNULL)
        caught = sum(is_caught(tree, mutant) for mutant in chosen)
    print(f"{caught} of {len(chosen)} caught")
    return caught != len(chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
