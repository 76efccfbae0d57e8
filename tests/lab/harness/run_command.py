"""Run Command, as Azure's Linux extension does it: as root, reporting success whatever the exit code,
with only the last 4,096 bytes of each stream."""

import subprocess
import tempfile
import uuid

from .host import LabError
from .instance import Instance
from .operations import OperationFailed
from .web import Json, arm_error

TAIL = 4096


def script_of(body: Json) -> str:
    if body.get("commandId") != "RunShellScript":
        raise arm_error(404, "NotFound", "The entity was not found in this Azure location.")
    lines = body.get("script")
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise arm_error(400, "InvalidParameter", "'script' is an array of lines.", target="script")
    return "\n".join(lines)


def run(instance: Instance, script: str) -> Json:
    inside = f"/var/lib/waagent/run-command/download/{uuid.uuid4()}/script.sh"
    path = instance.path(inside)
    path.parent.mkdir(0o700, parents=True)
    path.write_text(script.replace("\r\n", "\n"))
    path.chmod(0o500)
    tails = []
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = instance.spawn(
                ["/bin/sh", "-c", inside], env={"PATH": "/usr/bin:/bin", "HOME": ""}, stdout=out, stderr=err
            )
            process.wait(600)
        except (LabError, subprocess.TimeoutExpired):
            raise OperationFailed("VMAgentStatusCommunicationError") from None
        if not instance.running:
            raise OperationFailed("VMAgentStatusCommunicationError")
        for stream in (out, err):
            stream.seek(0)
            tails.append(stream.read()[-TAIL:].decode(errors="replace"))
    message = "Enable succeeded: \n[stdout]\n{}\n[stderr]\n{}".format(*tails)
    return {"value": [{"code": "ProvisioningState/succeeded", "level": "Info", "message": message}]}
