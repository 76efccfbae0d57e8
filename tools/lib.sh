# shellcheck shell=bash
# Shared by the scripts in tools/. Source it; do not run it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export LAUNCHPAD_LAB_CACHE=${LAUNCHPAD_LAB_CACHE:-/var/cache/launchpad-lab}
export LAUNCHPAD_STAGE=${LAUNCHPAD_STAGE:-$ROOT/build/stage}
# The distribution's own interpreter is the one that sees apt's pytest.
export PYTHON=/usr/bin/python3
# Unprivileged users inside the lab's instances read what these scripts install and stage.
umask 022

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# need_root REASON
need_root() {
    [ "$(id -u)" -eq 0 ] || die "needs root to $1. Run it again with sudo."
}

# in_lab_network COMMAND...: run it where only loopback exists, so nothing can reach a real cloud.
in_lab_network() {
    need_root "boot the lab's containers in a network namespace of their own"
    PYTHONPATH=$ROOT/tests/lab${PYTHONPATH:+:$PYTHONPATH} \
        unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# run_in_lab SCRIPT ARGUMENT...: set up, build, then run a Python script that uses the lab.
run_in_lab() {
    need_root "install its tools and to boot containers in a network namespace of their own"
    "$ROOT/tools/setup"
    "$ROOT/tools/build"
    in_lab_network "$PYTHON" "$ROOT/$1" "${@:2}"
}
