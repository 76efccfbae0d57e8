"""How `status` gathers its facts, and what it says of a rollout's end."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from support import (
    RECORD,
    await_event,
    await_rollout,
    await_summary,
    ctl,
    hold_job,
    record,
    start_rollout,
    status,
)

LISTING = "/virtualMachines$"
# So that only `status` reads the record.
RESTFUL = {"poll_interval": "10m"}


@pytest.mark.parametrize("record_changes", [False, True])
def test_the_fleet_is_listed_beside_the_record_and_again_if_that_has_changed(fleet, record_changes):
    lab = fleet(instances=2, fleet=RESTFUL)
    since = time.time()

    def listings():
        return [each for each in lab.events.requests("GET", LISTING, "0", since=since) if each.status]

    with ThreadPoolExecutor() as pool:
        with lab.faults.add("hold", "GET", RECORD, instance="0") as held:
            report = pool.submit(status, lab.instance(0))
            held.wait_hit()
            wait_until(listings, 20, "a listing while the record is being read")
            if record_changes:
                lab.instance(1).run("launchpadctl pause")
                lab.instance(1).vm.protection = {
                    "protectFromScaleIn": True,
                    "protectFromScaleSetActions": False,
                }
        assert report.result()["instances"][1]["protected"] == record_changes
    assert len(listings()) == 1 + record_changes


def test_an_outage_of_the_store_wastes_at_most_one_listing(fleet):
    lab = fleet(fleet=RESTFUL)
    since = time.time()
    with lab.faults.add("reject", "GET", RECORD, count=None, status=403):
        for _ in range(3):
            assert "403" in ctl(lab.instance(0), "status", check=False).stderr
    assert len(lab.events.requests("GET", LISTING, since=since)) == 1
    assert status(lab.instance(0))["state"] == "idle"


def test_a_listing_that_fails_is_reported_and_not_remembered(fleet):
    lab = fleet(fleet=RESTFUL)
    with lab.faults.add("reject", "GET", LISTING, status=403):
        assert "cannot list the instances" in ctl(lab.instance(0), "status", check=False).stderr
    assert len(status(lab.instance(0))["instances"]) == 1


def test_the_expected_end_leaves_out_jobs_and_a_failed_disk_shows_before_its_halt(fleet):
    lab = fleet(runners=1, fleet={"patience": "0", "health_timeout": "10m"})
    _, gate = hold_job(lab, 0)
    lab.fleet.change_model(custom_data="v2")
    assert "once a spare has passed" in ctl(lab.instance(0), "rollout", "--dry-run", "--spare").stdout
    ctl(lab.instance(0), "rollout")
    await_event(lab, "draining", "0")
    time.sleep(3)
    opened = time.time()
    gate.open()
    await_rollout(lab)
    assert record(lab)["turn_seconds"] <= time.time() - opened + 1

    start_rollout(lab, "#!/bin/sh\necho no such package >&2; exit 9\n")
    wait_until(lambda: record(lab).get("turn", {}).get("phase") == "verifying", 60, "the new disk")
    report = await_summary(lab.instance(0), "no such package")
    assert report["state"] == "rolling" and report["progress"]["ends_at"] is None
    assert "the rollout halts at" in report["remedy"]
