"""What AWS knows about one instance, and about the launch templates, which moto keeps."""

import base64
import os
import re
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ..moto import Moto
from ..vm import Model, Vm
from ..web import Json
from .wire import invalid


@dataclass
class Ec2Vm(Vm):
    template: Json = field(default_factory=dict)  # with the version's number
    lifecycle: str = "Pending"
    power: str = "pending"
    launched: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    wait_ends: float = 0  # of the termination hook
    spot_due: float = 0

    @property
    def hostname(self) -> str:
        return f"ip-10-{int(self.id[-4:-2], 16)}-{int(self.id[-2:], 16)}-{int(self.id[-6:-4], 16)}"

    @property
    def leaving(self) -> bool:
        return self.lifecycle.startswith("Terminat")


def _text(document: str, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", document)
    return found[1] if found else ""


class Templates:
    def __init__(self, moto: Moto) -> None:
        self._moto = moto

    def save(self, name: str, user_data: str, first: bool = False) -> str:
        """Adds a version, and returns the template's id."""
        data = {"LaunchTemplateData.UserData": base64.b64encode(user_data.encode()).decode()}
        action = "CreateLaunchTemplate" if first else "CreateLaunchTemplateVersion"
        return _text(self._moto.query("ec2", action, LaunchTemplateName=name, **data), "launchTemplateId")

    def set_default(self, name: str, version: int) -> None:
        self._moto.query(
            "ec2", "ModifyLaunchTemplate", LaunchTemplateName=name, SetDefaultVersion=str(version)
        )

    def resolve(self, given: Json) -> Json:
        key = "LaunchTemplateId" if given.get("LaunchTemplateId") else "LaunchTemplateName"
        known = self._moto.query("ec2", "DescribeLaunchTemplates", **{f"{key}.1": given[key]})
        if not _text(known, "launchTemplateId"):
            raise invalid("The specified launch template does not exist.")
        version = given.get("Version") or "$Default"
        aliases = {"$Latest": "latestVersionNumber", "$Default": "defaultVersionNumber"}
        return {
            "LaunchTemplateId": _text(known, "launchTemplateId"),
            "LaunchTemplateName": _text(known, "launchTemplateName"),
            "Version": _text(known, aliases[version]) if version in aliases else version,
        }

    def launch(self, given: Json, size: str) -> Ec2Vm:
        template = self.resolve(given)
        which = {
            "LaunchTemplateId": template["LaunchTemplateId"],
            "LaunchTemplateVersion.1": template["Version"],
        }
        user_data = _text(self._moto.query("ec2", "DescribeLaunchTemplateVersions", **which), "userData")
        model = Model(int(template["Version"]), size, {"osProfile": {"customData": user_data}})
        return Ec2Vm(f"i-{os.urandom(9).hex()[:17]}", model, template=template)
