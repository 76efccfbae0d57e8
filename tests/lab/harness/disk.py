"""What provisioning puts on an instance's empty disk."""

import os
import shutil
import subprocess
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Literal, Mapping

from . import installs
from .container import SYSTEM_PATH
from .host import CLEAN_ROOT, Host, LabError
from .installs import Install, runner_root
from .vm import Vm

Conf = Mapping[str, Mapping[str, object] | None]
RunnerKind = Literal["github", "gitlab"]

USERS = {"root": 0, "runner": 1001, "other": 1002, "operator": 1003}
PATH = f"/opt/lab/bin:{SYSTEM_PATH}"
UNITS = "etc/systemd/system"
GENERATORS = "etc/systemd/system-generators"
# Slow, or with no business in a network namespace that other instances share.
_MASKED = """
    console-getty.service getty.target timers.target ldconfig.service systemd-logind.service
    systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-update-utmp.service
    systemd-update-utmp-runlevel.service systemd-firstboot.service systemd-sysctl.service
    systemd-binfmt.service systemd-networkd.service systemd-resolved.service systemd-user-sessions.service
""".split()
# They would run at every boot and reload, to find nothing in a container.
_MASKED_GENERATORS = """
    cryptsetup debug fstab getty gpt-auto hibernate-resume integritysetup rc-local run system-update sysv
    veritysetup
""".split()


@dataclass
class Image:
    """Read at each provisioning, so a change applies to disks made from then on.

    `runner_fault`: "unregistered" leaves no runner units, as an expired registration token does;
    with "silent" the units start but never listen; "outdated" ones say that they do, and are refused.
    `prepare` may change the disk before its first boot.
    `clean` is a minimal Debian with its own dpkg and a /usr that can be written, and with no Launchpad.
    Custom data that starts with #! is the install script: it runs at the first boot, before the runners.
    """

    launchpad: bool = False
    clean: bool = False
    hooks: bool = True
    runners: int = 5
    runner_fault: Literal["unregistered", "silent", "outdated"] | None = None
    conf: Conf = field(default_factory=dict)
    prepare: Callable[[Path], None] | None = None
    runner: RunnerKind = "github"
    install: Install = Install()
    runner_group: str = "Default"
    metrics: bool = True  # GitLab's listen_address
    released: bool = False  # the last release in the place of this build

    @property
    def units(self) -> int:
        """GitLab's one manager takes `runners` jobs at once."""
        return 1 if self.runner == "gitlab" else self.runners


def render_conf(*layers: Conf) -> str:
    """Later layers win; None removes a section or a key."""
    sections: dict[str, dict[str, object]] = {}
    for layer in layers:
        for name, keys in layer.items():
            if keys is None:
                sections.pop(name, None)
            else:
                sections.setdefault(name, {}).update(keys)
    lines = []
    for name, settings in sections.items():
        lines.append(f"[{name}]")
        for key, value in settings.items():
            if value is not None:
                lines.append(f"{key} = {str(value).lower() if isinstance(value, bool) else value}")
        lines.append("")
    return "\n".join(lines)


def home(user: str) -> str:
    return "/root" if user == "root" else f"/home/{user}"


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(mode)


def enable(disk: Path, unit: str, target: str) -> None:
    wants = disk / UNITS / f"{target}.wants"
    wants.mkdir(exist_ok=True)
    (wants / Path(unit).name).symlink_to(unit)


def write_system(disk: Path, vm: Vm) -> None:
    for folder in f"usr {UNITS} {GENERATORS} var/log/journal var/tmp run tmp proc sys dev".split():
        (disk / folder).mkdir(parents=True)
    for folder in ("tmp", "var/tmp"):
        (disk / folder).chmod(0o1777)
    for folder in ("bin", "sbin", "lib", "lib64"):
        (disk / folder).symlink_to(f"usr/{folder}")
    for name in ("os-release", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", disk / "etc")
    for unit in _MASKED:
        (disk / UNITS / unit).symlink_to("/dev/null")
    for name in _MASKED_GENERATORS:
        (disk / GENERATORS / f"systemd-{name}-generator").symlink_to("/dev/null")
    (disk / UNITS / "default.target").symlink_to("/usr/lib/systemd/system/multi-user.target")
    for user, uid in USERS.items():
        (disk / home(user)[1:]).mkdir(0o750, parents=True)
        os.chown(disk / home(user)[1:], uid, uid)
    files = {
        "etc/passwd": "".join(f"{u}:x:{n}:{n}::{home(u)}:/bin/bash\n" for u, n in USERS.items()),
        "etc/group": "".join(f"{u}:x:{n}:\n" for u, n in USERS.items()) + "launchpad-admin:x:900:operator\n",
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "etc/machine-id": uuid.uuid4().hex + "\n",
        "etc/hostname": vm.hostname + "\n",
        "etc/hosts": f"127.0.0.1 localhost {vm.hostname}\n",
        "etc/systemd/journald.conf": "[Journal]\nStorage=persistent\nSplitMode=none\nRateLimitBurst=0\n",
        "var/lib/cloud/instance/user-data.txt": vm.model.custom_data,
    }
    for name, text in files.items():
        write(disk / name, text)


def write_clean(disk: Path, host: Host, server: str, endpoints: str) -> None:
    """Adds the clean root's own /etc and /var, and points apt and a later Launchpad at the lab."""
    if not CLEAN_ROOT.is_dir():
        raise LabError(f"{CLEAN_ROOT} is missing: run tools/test package")
    subprocess.run(["cp", "-an", CLEAN_ROOT / "etc", CLEAN_ROOT / "var", disk], check=True)
    shutil.copy(CLEAN_ROOT / "etc/ld.so.cache", disk / "etc")
    with (disk / "etc/passwd").open("a") as users, (disk / "etc/group").open("a") as groups:
        for file, name in ((users, "passwd"), (groups, "group")):
            file.writelines((CLEAN_ROOT / "etc" / name).read_text().splitlines(True)[1:])
    (disk / "usr-changes").mkdir()
    write(disk / "etc/apt/sources.list", "")
    write(disk / "etc/apt/apt.conf.d/lab", apt_conf(host, server))
    write(disk / "etc/launchpad/launchpad.conf.d/lab.conf", endpoints)


def apt_conf(host: Host, server: str) -> str:
    return f'Acquire::https::Proxy "{server}";\nAcquire::https::CAInfo "{host.certificates.ca}";\n'


def write_launchpad(disk: Path, conf: str, hooks: bool) -> None:
    write(disk / "etc/launchpad/launchpad.conf", conf)
    if not hooks:
        write(disk / GENERATORS / "launchpad-runners", "")
    enable(disk, "/usr/local/lib/systemd/system/launchpad.socket", "sockets.target")
    enable(disk, "/usr/local/lib/systemd/system/launchpad.service", "multi-user.target")


def write_runner(disk: Path, host: Host, vm: Vm, number: int, server: str, image: Image) -> None:
    install, root = image.install, disk / runner_root(number)[1:]
    unit = install.unit_name(vm, number)
    files = {".env": "LANG=C.UTF-8\n", ".path": PATH + "\n"}
    if install.start != "jit":
        files |= installs.registration(vm, number, server, install, image.runner_group)
    if install.unit is None:
        files[".service"] = unit + "\n"
    for name, text in files.items():
        write(root / name, text)
    links = installs.real_programs(root) if install.real else installs.stand_in_programs(root, host)
    for path in (root, *root.rglob("*")):
        os.chown(path, USERS["runner"], USERS["runner"], follow_symlinks=False)
    for name, source in links.items():  # shared with other disks, so they stay root's
        os.link(source, root / name)
    if install.start == "jit":
        write(disk / installs.jit_script(number)[1:], installs.jit_script_text(vm, number, server), 0o755)
    write(disk / UNITS / unit, install.unit_text(number, PATH))
    enable(disk, f"/{UNITS}/{unit}", "multi-user.target")
