"""The units are confined, and what an operator has them run is not."""

import json
import time

import pytest

from harness import wait_until
from harness.container import process_status
from support import RECORD, SUPERVISOR, assert_clean_rollout, await_summary, ctl, start_rollout

# Each of these fails in a confined unit.
FREE = "touch /etc/{0} /root/{0} && unshare --mount true && grep -q 'NoNewPrivs:.0' /proc/self/status"


def announce(lab):
    entry = {"number": 1, "event": "held", "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    lab.store.put(RECORD, json.dumps({"format": 1, "history": [entry]}))


def test_the_supervisor_is_confined_and_the_operators_commands_are_not(fleet):
    lab = fleet(
        runners=1,
        fleet={"health_command": FREE.format("well") + " && echo it-is-well"},
        conf={"notify": {"command": FREE.format("told") + " && echo $LAUNCHPAD_EVENT >/told"}},
    )
    instance = lab.instance(0)
    (supervisor,) = instance.pids(SUPERVISOR)
    assert process_status(supervisor)["NoNewPrivs"] == "1"
    inside = (
        f"nsenter --mount --target {instance.inner_pid(supervisor)} touch /etc/x /home/x /var/lib/x /tmp/x"
    )
    assert instance.run(inside, check=False).stderr.count("Read-only file system") == 4
    start_rollout(lab)
    assert_clean_rollout(lab)
    wait_until(instance.path("/told").exists, 30, "the notify command")
    assert instance.path("/root/well").exists() and "it-is-well" in instance.journal(
        None, "-t", "launchpad-rollout"
    )


@pytest.mark.long
def test_a_command_that_hangs_is_killed_with_its_children(fleet):
    lab = fleet(
        runners=1, conf={"notify": {"command": "test -e /once || { touch /once; tail -f /once | cat; }"}}
    )
    instance = lab.instance(0)
    announce(lab)
    wait_until(lambda: instance.pids("tail"), 30, "the command to start")
    wait_until(lambda: "did not end within 1min" in instance.journal("launchpad"), 120, "it to be killed")
    assert not instance.pids("tail")


@pytest.mark.long
def test_az_can_sign_the_supervisor_in(fleet):
    lab = fleet(runners=1)
    instance = lab.instance(0)
    token = f"{instance.metadata_url}/metadata/identity/oauth2/token?api-version=2018-02-01"
    instance.path("/opt/az").write_text(
        f"""#!/bin/bash
{FREE.format("az")} && test -e /signed-in || {{ echo "no login for $LAB_MARK" >&2; exit 1; }}
scope=${{4#--scope=}}
curl -s -H Metadata:true "{token}&resource=${{scope%.default}}" | sed s/access_token/accessToken/
"""
    )
    instance.run(
        """chmod +x /opt/az; mkdir /etc/launchpad/launchpad.conf.d /etc/systemd/system/launchpad.service.d
        printf '[azure]\\nauth = az-login\\n' >/etc/launchpad/launchpad.conf.d/az.conf
        cd /etc/systemd/system/launchpad.service.d
        printf '[Service]\\nEnvironment=PATH=/opt:/usr/bin LAB_MARK=me\\n' >az.conf
        systemctl daemon-reload && systemctl restart launchpad"""
    )
    assert "az gave no token (no login for me)" in ctl(instance, "status", check=False).stderr
    instance.path("/signed-in").touch()
    await_summary(instance, "every instance is up to date")
