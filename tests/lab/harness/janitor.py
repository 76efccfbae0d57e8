"""Run as a script: when its standard input closes, it removes a cgroup and a folder.

It is a process of its own so that it also cleans up after a harness that was killed.
"""

import importlib
import shutil
import sys

if __name__ == "__main__":
    cgroups = importlib.import_module("cgroups")  # not through the package, which loads the whole lab
    sys.stdin.read()
    cgroups.Cgroup(sys.argv[1]).destroy()
    shutil.rmtree(sys.argv[2], ignore_errors=True)
