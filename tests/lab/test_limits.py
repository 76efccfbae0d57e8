"""The supervisor's limits, and what must never block it or end an apply: a full disk, a client that stalls,
and a server that drips."""

import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from harness import Instance, names, wait_until, web
from harness.container import process_status
from project import QUICK, Project, addresses, gated, slow_apply
from support import SMALL_DISK, fill_disk, APPLY, RECORD, SUPERVISOR, ctl, history, record, runs, status

# Holds connections of the given users, and sends `text` on each. It reads nothing until its input ends,
# and then prints each connection's last line.
HOLDER = """
import os, socket, sys
count, text, *users = sys.argv[1:]
held = []
for uid in users:
    os.seteuid(int(uid))
    for _ in range(int(count)):
        held.append(socket.socket(socket.AF_UNIX))
        held[-1].connect("/run/launchpad/control.sock")
        greeting = held[-1].recv(999)
        if b"error" in greeting:
            held[-1] = greeting
        elif text:
            held[-1].sendall(text.encode())
    os.seteuid(0)
print("held", flush=True)
sys.stdin.read()
for each in held:
    print((each if isinstance(each, bytes) else each.makefile("rb").read())[-200:].decode().strip())
"""


def hold(instance: Instance, count, text, *users):
    command = ["/usr/bin/python3", "-c", HOLDER, str(count), text, *map(str, users)]
    holder = instance.spawn(command, stdin=subprocess.PIPE)
    assert holder.stdout.readline() == "held\n"
    return holder


def replies(holder):
    return holder.communicate(timeout=120)[0].splitlines()


def request(op):
    return json.dumps({"format": 1, "op": op}) + "\n"


def assert_starts_runs(instance):
    assert ctl(instance, "run", "--require-supervisor", "--", "echo", "ran").stdout == "ran\n"


def monitored(fleet, /, **more):
    """A fleet, and a way to connect to its monitoring port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    conf = {"monitor": {"listen": f"127.0.0.1:{address[1]}"}} | more.pop("conf", {})
    return fleet(runners=1, conf=conf, **more), lambda: socket.create_connection(address, 30)


def assert_healthy(connect):
    with connect() as client:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert client.recv(999).startswith(b"HTTP/1.1 200")


def test_one_user_cannot_take_the_whole_queue_and_many_cannot_shut_root_out(fleet):
    lab = fleet(runners=1)
    instance = lab.instance(0)
    with lab.faults.add("hold", "GET", "fleet.json", count=None) as slow:
        slow.wait_hit()
        askers = [hold(instance, 33, request("history"), 1001), hold(instance, 32, request("history"), 1002)]
        assert "64 requests already wait" in ctl(instance, "history", check=False).stderr
        assert_starts_runs(instance)
    first, second = map(replies, askers)
    assert ["32 requests of yours" in line for line in first] == [False] * 32 + [True]
    assert all('"history"' in line for line in first[:32] + second)

    crowd = hold(instance, 32, "", *range(2000, 2007))
    assert "(224 in all)" in ctl(instance, "history", user="other", check=False).stderr
    assert_starts_runs(instance)
    crowd.kill()


@pytest.mark.long
def test_runs_are_limited_for_each_user_and_old_ones_are_dropped(fleet):
    lab = fleet(runners=1)
    instance, gate = lab.instance(0), lab.gate()
    start = f"launchpadctl run --detach -- sh -c 'until [ -e {gate.path} ]; do sleep 1; done'"
    instance.run(f"set -e; for _ in $(seq 32); do {start}; done", "runner")
    refused = instance.run(start, "runner", check=False)
    assert refused.returncode == 3 and "32 runs going" in refused.stderr
    instance.run(f"set -e; for _ in $(seq 20); do {start}; done", "other")
    gate.open()
    wait_until(lambda: all(run["state"] == "ended" for run in runs(instance)), 60, "the runs to end")

    def pruned():
        ctl(instance, "run", "--", "sleep", "3", user="runner")
        return len(runs(instance)) == 50

    wait_until(pruned, 180, "old runs to go")


@pytest.mark.long
def test_stalled_clients_hold_up_neither_the_supervisor_nor_an_apply(fleet):
    lab, connect = monitored(fleet)
    instance, gate = lab.instance(0), lab.gate()
    supervisor = instance.pids(SUPERVISOR)
    entries = [{"number": n, "event": "resumed", "detail": "x" * 5000} for n in range(1, 200)]
    lab.store.put(RECORD, json.dumps({"format": 1, "history": entries}).encode())
    chatty = (
        'resource "terraform_data" "d" {\n  provisioner "local-exec" {\n    command = "seq 20000"\n  }\n}\n'
    )
    project = Project(lab, QUICK + chatty + gated(gate, "terraform_data.d"), instance)
    apply = project.spawn(f"exec {APPLY}")  # nobody reads its output, which is more than a pipe holds
    gate.wait_reached()
    run = runs(instance)[0]["id"]
    attached = instance.spawn(["launchpadctl", "attach", run], "runner")
    deaf = hold(instance, 4, request("history"), 1002)  # each reply is larger than a socket's buffer
    mute = hold(instance, 4, '{"format":', 1003)
    with ExitStack() as probes:
        for _ in range(40):
            probes.enter_context(connect()).sendall(b"GET /metrics HTTP/1.1\r\n")
        assert_healthy(connect)
        assert len(json.loads(ctl(instance, "history", "--json").stdout)["history"]) == len(entries)
        assert_starts_runs(instance)
        gate.open()
        wait_until(lambda: runs(instance)[0]["exit_code"] == 0, 60, "the apply to end")
    assert all("within the limit of 10s" in line for line in replies(mute))
    time.sleep(2)
    assert [line.endswith("]}") for line in replies(deaf)] == [False] * 4
    threads = int(process_status(supervisor[0])["Threads"])
    crowd = hold(instance, 20, request("history"), 1001, 1002, 1003)
    ctl(instance, "status")  # which waits its turn behind them
    more = hold(instance, 20, request("history"), 1001)
    ctl(instance, "status")
    assert threads < int(process_status(supervisor[0])["Threads"]) <= threads + 64
    for holder in (crowd, more):
        holder.kill()
    for reader in (apply, attached):
        assert reader.poll() is None
        assert "Apply complete!" in reader.communicate(timeout=60)[0] and reader.returncode == 0
    assert instance.pids(SUPERVISOR) == supervisor


@pytest.mark.long
def test_a_plan_and_a_state_are_limited(fleet):
    lab = fleet(runners=1)
    project = Project(lab, QUICK, lab.instance(0))
    project.run("truncate -s 1025M plan")
    refused = project.apply("plan")
    assert refused.returncode == 64 and "at most 1 GiB" in refused.stderr

    def flood(server):
        with server.accept()[0] as client, suppress(OSError):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for _ in range(1100):
                client.sendall(bytes(1 << 20))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=flood, args=(server,), daemon=True).start()
        backend = {"type": "http", "config": {"address": f"http://127.0.0.1:{server.getsockname()[1]}/state"}}
        project.write(".terraform/terraform.tfstate", json.dumps({"backend": backend}))
        project.write("errored.tfstate", json.dumps({"version": 4, "serial": 2, "lineage": "l"}))
        assert "over the limit of 1 GiB" in project.recover()["said"]


def test_a_disk_that_fills_ends_no_run_and_stops_no_supervisor(fleet):
    lab = fleet(runners=1)
    instance, gate, loud = lab.instance(0), lab.gate(), lab.gate()
    instance.run(SMALL_DISK)
    project = Project(lab, slow_apply(gate), instance)
    apply = project.spawn(f"exec {APPLY}")
    noise = instance.spawn(["launchpadctl", "run", "--", "sh", "-c", f"{loud.step}; seq 200000; exit 7"])
    gate.wait_reached()
    loud.wait_reached()
    fill_disk(instance)
    refused = ctl(instance, "run", "--", "true", check=False)
    assert refused.returncode == 1 and "No space left on device. Free some space" in refused.stderr
    instance.run("systemctl restart launchpad")
    assert status(instance)["state"] == "idle"

    gate.open()
    loud.open()
    output = apply.communicate(timeout=60)[0]
    assert apply.returncode == 0 and "Apply complete!" in output and "warning" not in output
    assert len(addresses(lab.backend.state())) == 3
    output = noise.communicate(timeout=60)[0]
    assert noise.returncode == 7 and "\n40000\n" in output and "the disk is full" in output
    instance.run("rm /small/filler")
    assert_starts_runs(instance)


@pytest.mark.long
def test_on_a_full_disk_an_apply_that_changed_the_fleet_is_reported_once(fleet):
    lab = fleet(runners=1, managed=True)
    instance = lab.instance(0)
    instance.run(SMALL_DISK)
    ctl(instance, "pause")
    with lab.faults.add("hold", "PATCH", names.SCALE_SET + "$") as update:
        job = lab.submit(["terraform init", APPLY], vars={"custom_data": "v2"})
        update.wait_hit()
        wait_until(lambda: "applying" in record(lab), 30, "the apply to be known")
        fill_disk(instance)
    assert job.wait() == "succeeded"
    assert status(instance)["request"]["reason"] == "an apply changed the fleet"
    wait_until(lambda: not instance.vm.protected_from_scale_in, 30, "the instance to count as idle")
    assert history(lab).count((None, "requested")) == 1


class Drip(web.Response):
    pass


@pytest.mark.long
@pytest.mark.parametrize("service", ["store", "arm", "imds", "webhook"])
def test_a_server_that_drips_is_given_up_on_and_ends_no_apply(fleet, monkeypatch, service):
    notify = {"notify": {"webhook_file": "/etc/launchpad/webhook"}}
    lab, connect = monitored(fleet, conf=notify, fleet={"eviction_poll": "1s", "check_interval": "2s"})
    instance, gate = lab.instance(0), lab.gate()
    instance.path("/etc/launchpad/webhook").write_text(
        f"https://{names.WEBHOOK_HOST}/json/{names.WEBHOOK_SECRET}"
    )
    supervisor = instance.pids(SUPERVISOR)
    project = Project(lab, slow_apply(gate), instance)
    chosen = {
        "store": lambda asked: lab.store.container in asked.path,
        "arm": lambda asked: asked.host == names.ARM_HOST,
        "imds": lambda asked: asked.path.startswith("/imds/"),
        "webhook": lambda asked: asked.host == names.WEBHOOK_HOST,
    }[service]
    serve, send, dripping = lab.gateway.serve, web._Handler._send, []

    def drip(handler, response):
        if not isinstance(response, Drip):
            return send(handler, response)
        dripping.append(handler)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
        while True:  # until the client hangs up
            handler.wfile.write(b" ")
            time.sleep(0.2)

    def ours(asked):
        return asked.headers.get("user-agent", "").startswith("launchpad/") and chosen(asked)

    apply = project.spawn(f"exec {APPLY}")
    gate.wait_reached()
    monkeypatch.setattr(web._Handler, "_send", drip)
    monkeypatch.setattr(lab.gateway, "serve", lambda asked: Drip(200) if ours(asked) else serve(asked))
    entry = {"number": 1, "event": "held", "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    lab.store.put(RECORD, json.dumps({"format": 1, "history": [entry]}).encode())
    wait_until(lambda: dripping, 60, "a reply to drip")
    assert_healthy(connect)
    assert_starts_runs(instance)
    wait_until(lambda: "Timeout was reached" in instance.journal("launchpad"), 150, "the request to time out")
    gate.open()
    assert "Apply complete!" in apply.communicate(timeout=120)[0] and apply.returncode == 0
    monkeypatch.setattr(lab.gateway, "serve", serve)
    assert status(instance)["state"] == "idle" and instance.pids(SUPERVISOR) == supervisor
