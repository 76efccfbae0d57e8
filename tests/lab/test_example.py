"""The example's scale set as Terraform plans it, and its script run on an instance."""

import base64
import configparser
import gzip
import json
import re
import shutil

import pytest

from harness import disk, names, wait_until
from harness.host import REPOSITORY, this_host
from harness.imds import ManagedIdentity
from harness.objects import object_id
from harness.runner_downloads import API_URL, SITE_URL, VAULT_URL, RunnerDownloads, checksum
from harness.web import Server
from support import assert_clean_rollout, await_supervisors, long, options, start_rollout

PINNED, CURRENT = "2.330.0", "2.340.0"
VARIABLES = {
    "name": "lab",
    "repository": names.REPOSITORY,
    "oidc_subject_prefix": f"repo:{names.REPOSITORY}",
    "operator_id": names.CLIENT_ID,
    "ssh_public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f",
    "runners": 2,
    "runner_release": {"version": PINNED, "sha256": checksum(PINNED)},
    "release_url": names.RELEASE_URL,
    "checksums": f"{'a' * 64}  launchpad_1.2.3_arm64.deb\n",
}
# With a mock of the provider, no request leaves Terraform.
PLAN = f"""
mock_provider "azurerm" {{
  mock_data "azurerm_client_config" {{ defaults = {{ tenant_id = "{names.TENANT}" }} }}
}}
"""
KNOWN = {
    "azurerm_user_assigned_identity.runners": {
        "id": object_id("runners"),
        "client_id": names.IDENTITY_CLIENT_ID,
        "principal_id": names.IDENTITY_PRINCIPAL_ID,
    },
    "azurerm_key_vault.this": {
        "id": f"{names.GROUP_ID}/providers/Microsoft.KeyVault/vaults/lab",
        "vault_uri": VAULT_URL,
    },
    "azurerm_storage_account.state": {
        "id": names.ACCOUNT_ID,
        "primary_blob_endpoint": f"https://{names.BLOB_HOST}/",
    },
}
PLANNED = {}


@pytest.fixture
def extensions(make_lab):
    """By name. A plan takes seconds, so each worker makes one."""
    if not PLANNED:
        lab = make_lab(instances=0)
        shutil.copytree(REPOSITORY / "deploy", lab.folder / "d", ignore=shutil.ignore_patterns(".terraform*"))
        example = lab.folder / "d/example"
        (example / "terraform.tfvars.json").write_text(json.dumps(VARIABLES))
        overrides = "".join(
            f"override_resource {{\ntarget = {target}\noverride_during = plan\n"
            f"values = {json.dumps(values)}\n}}\n"
            for target, values in KNOWN.items()
        )
        (example / "plan.tftest.hcl").write_text(f'{PLAN}{overrides}run "plan" {{ command = plan }}\n')
        shown = lab.run("terraform init >&2 && terraform test -verbose -json", cwd=str(example)).stdout
        (plan,) = [line["test_plan"] for line in map(json.loads, shown.splitlines()) if "test_plan" in line]
        (fleet,) = [c for c in plan["resource_changes"] if c["type"].endswith("scale_set")]
        PLANNED.update({each["name"]: each for each in fleet["change"]["after"]["extension"]})
    return PLANNED


@pytest.fixture
def script(extensions):
    packed = json.loads(extensions["runners"]["protected_settings"])["script"]
    return gzip.decompress(base64.b64decode(packed)).decode()


class Disk:
    """An instance with no runners, on which the script meets the lab's services in the place of the real."""

    def __init__(self, lab, script, server_url):
        self.instance = lab.instance(0)
        # Installing Launchpad has tests of its own, and a wait for a secret would be half an hour.
        script, cut = re.subn(r"(?ms)^sh -c 'url=.*?' </dev/null \|\| exit 1$", "", script)
        script = script.replace("-lt 1800", "-lt 0").replace("sleep 15", "true")
        local = {"http://169.254.169.254": self.instance.metadata_url}
        for real, own in (
            local | {"https://api.github.com": API_URL, "https://github.com": SITE_URL}
        ).items():
            script = script.replace(real, own)
        assert cut == 1 and "169.254" not in script and "github.com" not in script
        self.environment = {"HTTPS_PROXY": server_url, "CURL_CA_BUNDLE": str(lab.ca_file)}
        files = {
            "/root/script": script,
            "/etc/environment": "".join(f"{name}={value}\n" for name, value in self.environment.items()),
            "/etc/pam.d/runuser": "".join(f"{n} required pam_permit.so\n" for n in ("auth", "session")),
            "/opt/lab/bin/apt-get": "#!/bin/sh\n",
            "/opt/lab/bin/dpkg": "#!/bin/sh\necho arm64\n",
            "/opt/lab/bin/cloud-init": "#!/bin/sh\n",
        }
        for path, text in files.items():
            disk.write(self.instance.path(path), text, 0o755)
        self.instance.run("sed -i /^runner:/d /etc/passwd /etc/group && rm -r /home/runner")

    def run_script(self, check=True):
        return self.instance.run("/root/script", env=self.environment, check=check)


@pytest.fixture
def new_disk(make_lab, script):
    lab = make_lab(runners=0)
    github = RunnerDownloads(lab.identity, CURRENT)
    server = Server(this_host().certificates.server, github.serve)
    yield lab, github, Disk(lab, script, server.url)
    server.close()


def assert_two_listen(github):
    wait_until(lambda: list(github.listening.values()) == [github.version] * 2, 60, "the runners to listen")


@pytest.mark.parametrize("downloads", ["whole", long("no checksum"), long("empty")])
def test_a_new_disk_gets_a_runner_that_github_accepts_long_after_the_apply(new_disk, downloads):
    _, github, machine = new_disk
    github.downloads = downloads
    machine.run_script()
    assert github.fetched == [f"actions-runner-linux-arm64-{CURRENT}.tar.gz"]
    assert_two_listen(github)


def test_a_download_that_cannot_be_verified_is_not_unpacked(new_disk):
    _, github, machine = new_disk
    github.corrupt = True
    assert "does not have the checksum" in machine.run_script(check=False).stderr
    github.corrupt, github.downloads, github.digests = False, "no checksum", False
    failed = machine.run_script(check=False)
    assert failed.returncode == 1 and "no checksum" in failed.stderr and "runner_release" in failed.stderr
    assert not machine.instance.path("/opt/actions-runner").exists()
    github.version = PINNED
    machine.run_script()
    assert_two_listen(github)


def test_the_script_finishes_a_disk_that_it_failed_on_and_leaves_a_used_one_alone(new_disk):
    _, github, machine = new_disk
    github.version, github.room = PINNED, 1
    assert machine.run_script(check=False).returncode != 0 and len(github.registered) == 1
    github.room = 10
    machine.run_script()
    assert_two_listen(github)

    # A job can change the runner's scripts, so root must not run them again.
    machine.instance.run("echo 'touch /root/ran' | tee /opt/actions-runner/*/{svc,config}.sh")
    show = "systemctl show -p MainPID -p ActiveState 'actions.runner.*' | sort"
    before, github.version = machine.instance.run(show).stdout, CURRENT
    machine.run_script()
    assert machine.instance.run(show).stdout == before and before.count("=active") == 2
    assert len(github.registered) == 3 and not machine.instance.path("/root/ran").exists()


def add_identity(lab, kind):
    if kind == "system":
        lab.imds.system_assigned = ManagedIdentity()
    else:
        lab.imds.user_assigned.insert(0, ManagedIdentity())


@pytest.mark.parametrize("kind", ["user", "system"])
def test_the_script_signs_in_as_the_runners_identity_beside_another(new_disk, kind):
    lab, github, machine = new_disk
    add_identity(lab, kind)
    github.version = PINNED
    machine.run_script()
    assert_two_listen(github)


@pytest.mark.parametrize("kind", [long("user"), "system"])
def test_launchpad_signs_in_as_the_runners_identity_beside_another(make_lab, script, kind):
    config = configparser.ConfigParser()
    config.read_string(base64.b64decode(re.search(r"config_base64=\W+([\w+/=]+)", script)[1]).decode())
    lab = make_lab(**options({"azure": dict(config["azure"]) if "azure" in config else {}}, runners=1))
    await_supervisors(lab)
    add_identity(lab, kind)
    lab.identity.expire_tokens()
    start_rollout(lab)
    assert_clean_rollout(lab)


def test_nothing_is_used_that_azurerm_5_removes():
    """Of the provider's upgrade guide, the entries for the kinds of resource that the Azure modules have."""
    removed = (
        "parent_id contact enable_rbac_authorization disable_automatic_rollback enable_automatic_os_upgrade "
        "ultra_ssd_disk_iops_read_write ultra_ssd_disk_mbps_read_write enable_accelerated_networking "
        "enable_ip_forwarding private_dns_zone_name managed_hsm_key_id queue_properties static_website "
        "resource_manager_id storage_account_name service_endpoints skip_provider_registration"
    )
    for path in [*REPOSITORY.glob("deploy/azure/*.tf"), *REPOSITORY.glob("deploy/example/*.tf")]:
        assert not set(re.findall(r"\w+", path.read_text())) & set(removed.split()), path


def test_an_extension_that_another_waits_for_has_settings(extensions):
    awaited = [name for each in extensions.values() for name in each["provision_after_extensions"] or []]
    assert awaited and all(json.loads(extensions[name]["settings"] or "null") is not None for name in awaited)
