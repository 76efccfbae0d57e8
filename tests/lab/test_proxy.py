"""A locked-down network: every request through a real proxy, with a password and an allow-list."""

import pytest

from harness import egress, names, wait_until
from support import assert_replaced, ctl, hold_job, long, start_rollout

pytestmark = pytest.mark.aws
DEBUG = {"network": {"debug": "true"}}


@pytest.mark.parametrize("scheme", [long("http"), "https"])
def test_a_whole_rollout_through_the_proxy(group, scheme):
    lab = group(instances=2, runners=1, proxy=scheme, conf=DEBUG)
    job, gate = hold_job(lab, 0)
    start_rollout(lab)
    lab.events.wait("deleted")
    gate.open()
    assert job.wait() == "succeeded"
    assert_replaced(lab, 2)

    assert lab.egress.requests() == {f"CONNECT {names.AWS_HOST}:443"}
    assert {request.status for request in lab.events.requests(service="imds")} <= {200, 404}
    said = "".join(each.journal() for each in lab.fleet.every_instance)
    said += "".join(
        ctl(lab.instances[0], name, check=False).stdout for name in ("config", "doctor", "history")
    )
    assert f"POST {names.AWS_HOST} TerminateInstanceInAutoScalingGroup" in said and "(direct)" in said
    assert not [
        secret
        for secret in (egress.PASSWORD, "lab-role-", "lab-metadata-token", "Signature=")
        if secret in said
    ]


def test_what_the_proxy_refuses_is_named(group):
    elsewhere = {"backend": "http", "url": f"https://{names.STATE_HOST}/plain/state"}
    lab = group(runners=1, proxy="http", conf={"state other": elsewhere})
    instance = lab.instance(0)

    def doctor():
        done = ctl(instance, "doctor", check=False)
        return done.stdout + done.stderr

    assert f"cannot reach {names.STATE_HOST}: the proxy answered 403. Check that it allows" in doctor()
    assert not lab.events.requests(service="state")

    lab.egress.credentials.write_text(f"{egress.USER}:not-the-password\n")
    instance.run("systemctl restart launchpad")
    assert "Check its user and password" in doctor() and "not-the-password" not in instance.journal()
    lab.egress.credentials.write_bytes(f"\ufeff{egress.USER}:{egress.PASSWORD}\r\n".encode())
    wait_until(lambda: ctl(instance, "status", check=False).returncode == 0, 30, "the new password to work")
