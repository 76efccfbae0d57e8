"""Debian's `az`, signed in to one lab's simulator. Every address that it knows is the simulator's."""

import json
import shlex

from harness import Lab, names
from harness.host import CACHE, PYTHON

ROOT = CACHE / "az/usr"
FLEET = f"--resource-group {names.GROUP} --name {names.SCALE_SET}"
# Debian's SDK lacks the compute API of the default profile. The tenant "adfs" skips instance discovery.
CLOUD = f"""\
[lab]
profile = 2020-09-01-hybrid
endpoint_active_directory = {names.LOGIN_URL}/{names.BACKEND_TENANT}
endpoint_resource_manager = {names.ARM_URL}
endpoint_management = {names.ARM_URL}
endpoint_active_directory_resource_id = {names.ARM_URL}
endpoint_active_directory_graph_resource_id = {names.ARM_URL}
endpoint_microsoft_graph_resource_id = {names.ARM_URL}
"""


def sign_in(lab: Lab) -> dict[str, str]:
    """Returns the variables with which `lab.run` finds `az`."""
    folder, packages = lab.folder / "az", ROOT / "lib/python3/dist-packages"
    folder.mkdir()
    (folder / "config").write_text("[cloud]\nname = lab\n[core]\ncollect_telemetry = false\n")
    (folder / "clouds.config").write_text(CLOUD)
    # Without this file, the first call looks online for a newer version.
    version = next(packages.glob("azure_cli_core-*")).name.split("-")[1].removesuffix(".egg")
    versions = {name: {"local": version} for name in ("core", "azure-cli")}
    (folder / "versionCheck.json").write_text(json.dumps({"versions": versions}))
    env = {
        "PATH": f"{ROOT}/bin:{PYTHON.rpartition('/')[0]}",
        "PYTHONPATH": str(packages),
        "AZURE_CONFIG_DIR": str(folder),
        "AZURE_CORE_COLLECT_TELEMETRY": "false",
        "REQUESTS_CA_BUNDLE": str(lab.ca_file),
    }
    credentials = ["-u", names.CLIENT_ID, "-p", names.CLIENT_SECRET, "--tenant", names.TENANT]
    lab.run(f"az login --service-principal {shlex.join(credentials)}", env)
    # The first calls compile its modules and index its commands.
    lab.run(f"az vmss list-instances {FLEET} && az resource invoke-action --help", env)
    return env
