"""Run as a script: when its standard input closes, it removes a cgroup, a folder and nspawn's leftovers.

It is a process of its own so that it also cleans up after a harness that was killed.
"""

import importlib
import shutil
import sys
from pathlib import Path

if __name__ == "__main__":
    cgroups = importlib.import_module("cgroups")  # not through the package, which loads the whole lab
    cgroup, folder, machine_prefix = sys.argv[1:]
    sys.stdin.read()
    cgroups.Cgroup(cgroup).destroy()
    for leftover in (Path(folder), *Path("/run/systemd/nspawn/propagate").glob(f"{machine_prefix}*")):
        shutil.rmtree(leftover, ignore_errors=True)
