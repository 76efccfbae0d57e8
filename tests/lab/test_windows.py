"""When a rollout may begin, and the optional reasons for one. The calendar's edges are in the unit tests."""

import os
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from harness import wait_until
from support import (
    assert_clean_rollout,
    await_event,
    await_summary,
    ctl,
    from_outside,
    start_rollout,
    status,
    stays_untouched,
)

ZONE = "Pacific/Chatham"
UNASKED = {"auto": None, "check_interval": "1s"}


def period(start, end, **more):
    now = datetime.now(ZoneInfo(ZONE))
    start, end = (f"{now + timedelta(seconds=each):%Y-%m-%d %H:%M:%S}" for each in (start, end))
    return {"start": start, "end": end, "time_zone": ZONE, **more}


def test_a_rollout_waits_for_its_window(fleet):
    opens = int(time.time()) + 14
    lab = fleet(runners=1, conf={"window nightly": period(14, 3600, repeat="daily")})
    start_rollout(lab)
    assert lab.instance(0).all_listening
    assert_clean_rollout(lab)
    assert lab.events.find("upgrade_started")[0].time >= opens


def test_a_freeze_holds_until_an_operator_overrules_it(fleet):
    lab = fleet(runners=1, conf={"window any": period(-60, 7200), "freeze sale": period(-60, 3600)})
    start_rollout(lab)
    report = await_summary(lab.instance(0), "scheduled")
    assert (
        3500
        < datetime.fromisoformat(report["opens_at"].replace("Z", "+00:00")).timestamp() - time.time()
        < 3600
    )
    assert from_outside(lab, "verify", "--timeout", "30m").returncode == 4
    assert ctl(lab.instance(0), "rollout", "--now", user="other", check=False).returncode == 3
    stays_untouched(lab, seconds=2)
    ctl(lab.instance(0), "rollout", "--now")
    assert_clean_rollout(lab)


def test_an_old_disk_is_replaced(fleet):
    lab = fleet(runners=1, fleet=UNASKED | {"max_disk_age": "30d"})
    stays_untouched(lab, seconds=1.5)
    os.utime(lab.instance(0).path("/var/lib/launchpad/install-id"), (0, time.time() - 31 * 86400))
    await_event(lab, "finished")
    assert_clean_rollout(lab, custom_data="v1")


@pytest.mark.parametrize("honoured", [True, False])
@pytest.mark.long
def test_a_newer_image_causes_one_reimage(fleet, honoured):
    switches = {"image_versions": ("24.04.9", "24.04.202601010"), "reimage_keeps_image": not honoured}
    lab = fleet(runners=1, fleet=UNASKED | {"roll_on_new_image": "true"}, switches=switches)
    wait_until(lambda: lab.events.requests("GET", "versions$"), 15, "a look at the images")
    assert status(lab.instance(0))["state"] == "idle"
    lab.switches.image_versions += ("24.04.202602010",)
    await_event(lab, "finished")
    stays_untouched(lab, seconds=1 if honoured else 14)
    assert_clean_rollout(lab, custom_data="v1")
    assert (lab.instance(0).vm.image_version == "24.04.202602010") == honoured
