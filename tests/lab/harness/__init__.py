"""The lab: real systemd, Terraform and Azurite around a simulated Azure and GitHub. Start at `Lab`."""

from . import names
from .commands import CommandFailed
from .disk import Image
from .events import Event
from .faults import Fault
from .host import LabError
from .instance import Instance
from .installs import Install
from .job import Job
from .lab import STATE_KEY, Lab
from .waiting import Gate, wait_until

__all__ = [
    "STATE_KEY",
    "CommandFailed",
    "Event",
    "Fault",
    "Gate",
    "Image",
    "Install",
    "Instance",
    "Job",
    "Lab",
    "LabError",
    "names",
    "wait_until",
]
