"""Plans written by hand, in the shape that the providers' schemas give."""

import copy
import json

DELETE, REPLACE, CREATE_FIRST, FORGET = ["delete"], ["delete", "create"], ["create", "delete"], ["forget"]
UNKNOWN = object()


def entry(address, before, how=None):
    """`how` is a list of actions, the new values by path, or a pair of both."""
    actions, edits = (
        how if isinstance(how, tuple) else (["update"], how) if isinstance(how, dict) else (how, {})
    )
    after, unknown = copy.deepcopy(before) or {}, {}
    for path, value in edits.items():
        *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
        holder, mask = after, unknown
        for step in parents:
            holder = holder[step]
            blank = [{} for _ in holder] if isinstance(holder, list) else {}
            mask[step] = (mask[step] if isinstance(mask, list) else mask.get(step)) or blank
            mask = mask[step]
        holder[last] = None if value is UNKNOWN else value
        mask[last] = value is UNKNOWN
    kind, name = address.removeprefix("data.").split(".", 1)
    return {
        "address": address,
        "mode": "data" if address.startswith("data.") else "managed",
        "type": kind,
        "name": name,
        "change": {
            "actions": actions or ["no-op"],
            "before": before,
            "after": None if actions in (DELETE, FORGET) else after,
            "after_unknown": unknown,
        },
    }


def plan_of(world, changes, targeted=False):
    """`world` has the values by address, with None for what is left out. -target lists only the changes."""
    assert all(world.get(address) or how[0] in (["create"], ["read"]) for address, how in changes.items())
    present = {address: values for address, values in world.items() if values}
    listed = (
        changes
        if targeted
        else [each for each in present | changes if each in changes or each[:5] != "data."]
    )
    prior = [
        entry(address, values) | {"values": values, "change": None} for address, values in present.items()
    ]
    return {
        "format_version": "1.2",
        "planned_values": {},
        "prior_state": {"values": {"root_module": {"child_modules": [{"resources": prior}]}}},
        "resource_changes": [entry(each, world.get(each), changes.get(each)) for each in listed],
    }


def set_backend(folder, kind, **config):
    (folder / ".terraform").mkdir(exist_ok=True)
    (folder / ".terraform/terraform.tfstate").write_text(
        json.dumps({"backend": {"type": kind, "config": config}})
    )


def judge(ctl, fleet, plan, *options, env=None):
    done = ctl(
        "guard",
        "--json",
        *(["--fleet", fleet] if fleet else []),
        *options,
        "-",
        input=json.dumps(plan),
        env=env,
    )
    verdict = json.loads(done.stdout)
    assert done.returncode == (3 if verdict["refused"] else 0)
    return verdict


def check(ctl, fleet, rule, world, changes, env=None):
    """`rule` refuses the first of the changes, and --allow lifts it. With no rule, the plan passes."""
    for targeted in (False, True):
        findings = judge(ctl, fleet, plan_of(world, changes, targeted), env=env)["findings"]
        assert {each["rule"] for each in findings} == ({rule} if rule else set())
        assert not rule or next(iter(changes)) in [each["address"] for each in findings]
    assert not rule or not judge(ctl, fleet, plan_of(world, changes), "--allow", rule, env=env)["refused"]


def names(cases):
    return [f"{case[0] or 'passes'}-{next(iter(case[1]))}-{number}" for number, case in enumerate(cases)]
