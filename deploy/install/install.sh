# shellcheck shell=sh disable=SC2154
# Installs Launchpad and starts it. Safe to repeat, and beside a running job.
# Needs root, and these set above it: url, version, sha256_amd64, sha256_arm64, config_base64.
set -eu
umask 022
# Ubuntu's needrestart would restart the runners, and so end their jobs.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
conf=/etc/launchpad/launchpad.conf

fail() {
    echo "launchpad: $*" >&2
    exit 1
}

apt_get() { apt-get -y -q -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold "$@"; }
is_minimal() { grep -qx '# From adopt --store.' "$1"; }
# That timeout does not cover the lock on the lists, which a new machine's own update often holds.
update_lists() { for _ in 1 2 3 4 5 6 7 8; do apt_get update && return; sleep 15; done && false; }
try_install() { apt_get install --no-remove --no-install-recommends --allow-downgrades "$1"; }
install_package() { try_install "$1" || { update_lists && try_install "$1"; } || fail "apt cannot install $1"; }

[ -x /usr/lib/apt/apt-helper ] || fail "the packages are for Debian and Ubuntu, and this machine has no apt"
[ -n "$config_base64" ] || [ -e $conf ] || fail "this instance has no $conf yet. Give adopt --store URL, or a file"
arch=$(dpkg --print-architecture)
case $arch in
amd64) sha256=$sha256_amd64 ;;
arm64) sha256=$sha256_arm64 ;;
*) sha256= ;;
esac
[ -n "$sha256" ] || fail "no checksum was given for the $arch package"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ "$(dpkg-query -W -f '${db:Status-Status} ${Version}' launchpad 2>/dev/null)" != "installed $version" ]; then
    package=$work/launchpad_${version}_$arch.deb
    # As root, since apt's own user cannot enter that folder.
    /usr/lib/apt/apt-helper -q -o Acquire::Retries=5 -o APT::Sandbox::User=root \
        download-file "$url/${package##*/}" "$package" "SHA256:$sha256" ||
        fail "cannot download $url/${package##*/}, or its checksum is not $sha256"
    install_package "$package"
fi

if [ -n "$config_base64" ]; then
    echo "$config_base64" | base64 -d >"$work/launchpad.conf"
    launchpadctl config "$work/launchpad.conf" >/dev/null
    if [ -e $conf ] && is_minimal "$work/launchpad.conf" && ! is_minimal $conf; then
        echo "launchpad: keeping $conf" >&2
    elif ! cmp -s "$work/launchpad.conf" $conf; then
        [ ! -e $conf ] || cp -p $conf $conf.previous
        cp "$work/launchpad.conf" $conf.new
        mv $conf.new $conf
    fi
fi
if launchpadctl config | grep -qx 'isolate_identity = true'; then
    command -v nft >/dev/null || install_package nftables
    systemctl start launchpad-isolate.service || fail "the identity is not isolated. See: journalctl -u launchpad-isolate"
fi
systemctl restart launchpad.service || fail "the supervisor does not start. See: journalctl -u launchpad"
