"""The guard, on plans that Terraform 1.15 made with the azurerm provider against a mock."""

import json
from pathlib import Path

import pytest

PLANS = Path(__file__).parent / "plans"
GROUP = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/rg"
FLEET = f"{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/ss"


def load(name):
    return json.loads((PLANS / f"{name}.json").read_text())


def scale_set(plan):
    return next(change for change in plan["resource_changes"] if change["name"] == "ss")


def features(plan):
    return plan["configuration"]["provider_config"]["azurerm"]["expressions"]["features"]


@pytest.fixture
def judge(ctl):
    def run(plan, *options, fleet=FLEET):
        done = ctl("guard", "--json", "--fleet", fleet, *options, "-", input=json.dumps(plan))
        verdict = json.loads(done.stdout)
        assert done.returncode == (3 if verdict["refused"] else 0)
        return [finding["rule"] for finding in verdict["findings"] if not finding["allowed"]], verdict

    return run


@pytest.mark.parametrize(
    "name, rules, lines",
    [
        ("create", [], "reimages no instance"),
        ("no-op", [], "reimages no instance"),
        ("migrated-out-of-band", [], "reimages no instance"),
        ("update-safe-features", [], "will reimage 2 of 2 instances"),
        ("update-default-features", ["provider-rolls"], "roll_instances_when_required = false\n"),
        ("capacity-drift", ["scale-in"], "ignore_changes = [instances]"),
        ("destroy", ["delete-fleet", "delete-fleet"], "moved {"),
        ("replace-admin-username", ["replace-fleet"], "ignore_changes = [admin_username]"),
        ("replace-automatic-to-manual", ["replace-fleet"], f"launchpadctl doctor --fix --fleet {FLEET}"),
        ("migrated-but-config-automatic", ["replace-fleet"], 'upgrade_mode = "Manual"'),
    ],
)
def test_each_refusal_names_its_rule_and_the_lines_to_add(ctl, judge, name, rules, lines):
    assert judge(load(name), fleet=FLEET.upper())[0] == rules
    text = ctl("guard", "--fleet", FLEET, PLANS / f"{name}.json").stdout
    assert lines in text and all(f"--allow {rule}" in text for rule in rules)
    assert judge(load(name), *(f"--allow={rule}" for rule in rules))[0] == []


def test_each_cause_of_a_replacement_is_named_once(ctl):
    plan = load("replace-admin-username")
    scale_set(plan)["change"]["replace_paths"] = [["computer_name_prefix"], ["name"], ["name", 0]]
    done = ctl("guard", "--fleet", FLEET, "-", input=json.dumps(plan))
    assert "ignore_changes = [computer_name_prefix, name]" in done.stdout


def test_another_fleet_is_not_our_concern_and_an_unknown_one_is(ctl, judge):
    assert judge(load("replace-admin-username"), fleet=FLEET + "2")[0] == []
    assert judge(load("destroy"), fleet=FLEET.replace("/rg/", "/rg2/"))[0] == []
    unknown = ctl("guard", PLANS / "destroy.json")
    assert unknown.returncode == 3 and "every scale set in the plan" in unknown.stderr


def test_allowing_one_rule_allows_no_other(ctl, judge):
    assert judge(load("destroy"), "--allow", "replace-fleet")[0]
    typo = ctl("guard", "--allow", "delete", PLANS / "destroy.json")
    assert typo.returncode == 64 and "delete-fleet" in typo.stderr


@pytest.mark.parametrize("setting", [{"references": ["var.roll"]}, {"constant_value": True}, None])
def test_only_a_literal_false_is_readable(judge, setting):
    plan = load("update-safe-features")
    plan["variables"]["roll"] = {"value": False}
    features(plan)[0]["virtual_machine_scale_set"][0]["roll_instances_when_required"] = setting
    assert judge(plan)[0] == ["provider-rolls"]


@pytest.mark.parametrize("key, rules", [("azurerm", []), ("azurerm.other", ["provider-rolls"])])
def test_the_provider_is_found_through_modules_and_aliases(judge, key, rules):
    plan = load("update-safe-features")
    configuration = plan["configuration"]
    configuration["provider_config"]["azurerm.other"] = {"alias": "other", "expressions": {"features": [{}]}}
    inner = configuration["root_module"]
    inner["resources"][0]["provider_config_key"] = key
    configuration["root_module"] = {
        "module_calls": {"a": {"module": {"module_calls": {"b": {"module": inner}}}}}
    }
    scale_set(plan)["module_address"] = 'module.a["x.module.y\\"]"].module.b[0]'
    found, verdict = judge(plan)
    assert found == rules and all('alias = "other"' in finding["remedy"] for finding in verdict["findings"])


def test_what_counts_as_the_model(judge):
    plan = load("update-default-features")
    change = scale_set(plan)["change"]
    change["after"] = change["before"] | {"tags": {"a": "b"}, "instances": 5, "user_data": None, "zones": []}
    assert judge(plan)[1]["changes_model"] is False
    change["after_unknown"] = {"extension": [{"settings": True}]}
    assert judge(plan)[0] == ["provider-rolls"]
    change["after_unknown"] = {"instances": True}
    assert judge(plan)[0] == ["scale-in"]


def test_an_extension_of_its_own_changes_the_model(judge):
    plan = load("no-op")
    change = {"actions": ["create"], "after": {"virtual_machine_scale_set_id": FLEET}}
    kind = "azurerm_virtual_machine_scale_set_extension"
    plan["resource_changes"].append({"mode": "managed", "type": kind, "name": "x", "change": change})
    assert judge(plan)[1]["will_reimage"] == 2
    scale_set(plan)["change"]["after"]["upgrade_mode"] = "Automatic"
    assert judge(plan)[0] == ["upgrade-mode"]


@pytest.mark.parametrize("edit", [{"mode": "Managed"}, {"change": {"actions": ["rebuild"]}}])
def test_a_change_that_is_not_understood_never_passes(ctl, edit):
    plan = load("no-op")
    scale_set(plan).update(edit)
    refused = ctl("guard", "-", input=json.dumps(plan))
    assert refused.returncode == 3 and "does not understand" in refused.stderr


def test_an_address_cannot_become_a_workflow_command(ctl):
    plan = load("destroy")
    scale_set(plan)["address"] = 'a["\n::error::x ##[group]"]'
    text = ctl("guard", "-", input=json.dumps(plan)).stdout
    assert "delete-fleet" in text and "\n::" not in text and "##[" not in text


@pytest.mark.parametrize("encoding, code, said", [("utf-8-sig", 3, "delete-fleet"), ("utf-16", 64, "UTF-16")])
def test_a_plan_as_windows_saves_it(ctl, tmp_path, encoding, code, said):
    plan = load("destroy") | {"huge": 10**30}
    (tmp_path / "plan.json").write_text(json.dumps(plan, indent=2), encoding, newline="\r\n")
    guarded = ctl("guard", "plan.json")
    assert guarded.returncode == code and said in guarded.stdout + guarded.stderr


@pytest.mark.parametrize(
    "text", ["", "{}", '{"version": 4, "resources": []}', '{"format_version": "1.2", "pl']
)
def test_what_is_not_a_plan_never_passes(ctl, text):
    refused = ctl("guard", "-", input=text)
    assert refused.returncode == 64 and "terraform show -json" in refused.stderr


def test_the_group_of_any_scale_set_is_guarded_when_the_fleet_is_not_known(ctl):
    plan = load("no-op")
    group = next(change for change in plan["resource_changes"] if change["type"] == "azurerm_resource_group")
    group["change"]["actions"] = ["delete", "create"]
    assert "replace-fleet" in ctl("guard", "-", input=json.dumps(plan)).stdout


def test_a_plan_that_ended_with_an_error_does_not_pass(ctl):
    assert ctl("guard", "-", input=json.dumps(load("no-op") | {"errored": True})).returncode == 1
