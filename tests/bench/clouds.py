"""The change that `kills` interrupts, for each cloud, and that cloud's own account of its objects."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from azure_objects import AZURE, CREDENTIAL, IDENTITY, credential, identity
from harness import Lab
from harness.faults import Fault
from harness.host import this_host
from harness.objects import Object, object_id
from project import AWS

OLD = ("kept", "swapped", "gone")
RANDOM = """
resource "random_password" "db" { length = 20 }
resource "random_password" "api" { length = 20 }
resource "random_pet" "name" { length = 3 }
resource "random_password" "late" {
  length     = 20
  depends_on = [TYPE.db]
}
"""
PLAN = "10 to add, 1 to change, 2 to destroy"
# Each of the plan's 13 steps begins and ends, but the last cannot end before the fault.
EVENTS = 25


def _password(label: str) -> str:
    return f"used:random_password.{label}:${{nonsensitive(sha256(random_password.{label}.result))}}"


@dataclass(frozen=True)
class Thing:
    id: str  # as the engine prints it
    uid: str  # differs between two that had one name in turn
    label: str


class Cloud(ABC):
    type: str
    provider: str

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    def before(self) -> str:
        """The configuration that takes the planted objects into a new state."""
        return self.provider + "".join(
            self.resource(thing.label, thing.label, {})
            + f'import {{\n  to = {self.type}.{thing.label}\n  id = "{thing.id}"\n}}\n'
            for thing in self.things()
        )

    def after(self) -> str:
        """An update, a replacement, a delete, secrets in use, and a pet, which cannot be imported."""
        pet = {"pet": "used:random_pet.name:${random_pet.name.id}"}
        child, address = self.child()
        others = [f"{self.type}.{label}" for label in ("kept", "swapped", "late")]
        return "".join(
            [
                self.provider,
                RANDOM.replace("TYPE", self.type),
                self.resource("kept", "kept", {"revision": "2"}),
                self.resource("swapped", "swapped-2", {}),
                self.resource("db", "db", {"password": _password("db")}),
                self.resource("app", "app-${random_pet.name.id}", pet | {"password": _password("api")}),
                self.resource("late", "late", {"password": _password("late")}),
                child,
                self.resource("last", "last", {}, address, *others),
            ]
        )

    def used(self) -> set[tuple[str, str]]:
        """Each generated value that has reached the cloud: its address, and its hash or id."""
        return set(re.findall(r"used:([\w.]+):([\w-]+)", self.log()))

    @abstractmethod
    def resource(self, label: str, name: str, tags: dict[str, str], *after: str) -> str:
        ...

    @abstractmethod
    def child(self) -> tuple[str, str]:
        """Something that needs `app`, and its address."""

    @abstractmethod
    def plant(self) -> None:
        """Leave only the old objects, with the same ids each time."""

    @abstractmethod
    def things(self) -> list[Thing]:
        ...

    @abstractmethod
    def log(self) -> str:
        ...

    @abstractmethod
    def hold_last(self) -> Fault:
        """Keep the apply from ending before its fault."""


class Azure(Cloud):
    type, provider = IDENTITY, AZURE

    def resource(self, label: str, name: str, tags: dict[str, str], *after: str) -> str:
        return identity(label, *after, name=f"id-{name}", tags=tags)

    def child(self) -> tuple[str, str]:
        return credential("child", "app"), f"{CREDENTIAL}.child"

    def plant(self) -> None:
        self.lab.objects.reply_delay = 0.08
        for number, label in enumerate(OLD):
            uid = f"00000000-0000-0000-0001-{number:012}"
            self.lab.objects.restore(Object(f"id-{label}", 1e9, 1e9, uid=uid))

    def things(self) -> list[Thing]:
        return [
            Thing(object_id(name), each.uid, name.rpartition("/")[2].split("-")[1])
            for name, each in self.lab.objects.all().items()
        ]

    def log(self) -> str:
        return str([change.tags for change in self.lab.objects.log])

    def hold_last(self) -> Fault:
        return self.lab.faults.add("hold_reply", "PUT", "/id-last$", service="arm")


class Aws(Cloud):
    """The server chooses each id, so a create that is repeated makes a second object."""

    type, provider = "aws_vpc_dhcp_options", AWS

    def resource(self, label: str, name: str, tags: dict[str, str], *after: str) -> str:
        pairs = ", ".join(f'{key} = "{value}"' for key, value in tags.items())
        return (
            f'resource "{self.type}" "{label}" {{\n  domain_name = "{name}.kills.test"\n'
            f'  tags = {{ {pairs} }}\n  depends_on = [{", ".join(after)}]\n}}\n'
        )

    def child(self) -> tuple[str, str]:
        return self.resource("child", "child", {}, f"{self.type}.app"), f"{self.type}.child"

    def plant(self) -> None:
        moto = this_host().moto
        for thing in self.things():
            moto.query("ec2", "DeleteDhcpOptions", DhcpOptionsId=thing.id)
        moto.call("ec2", "POST", "/moto-api/seed?a=1")
        for label in OLD:
            option = {"Key": "domain-name", "Value.1": f"{label}.kills.test"}
            moto.query("ec2", "CreateDhcpOptions", **{f"DhcpConfiguration.1.{k}": option[k] for k in option})

    def things(self) -> list[Thing]:
        listing = this_host().moto.query("ec2", "DescribeDhcpOptions")
        return [
            Thing(item.partition("<")[0], item.partition("<")[0], name[1])
            for item in listing.split("<dhcpOptionsId>")[1:]
            if (name := re.search(r">([a-z]+)[\w-]*\.kills\.test", item))
        ]

    def log(self) -> str:
        return str([e.query for e in self.lab.events.requests("POST", "^/$") if e.status == 200])

    def hold_last(self) -> Fault:
        return self.lab.faults.add(
            "hold_reply", "POST", "^/$", when=lambda asked: b"last.kills" in asked.body
        )


CLOUDS: dict[str, type[Azure] | type[Aws]] = {"azurerm": Azure, "aws": Aws}
