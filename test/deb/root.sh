#!/bin/bash
# Makes the root of the VM in which the package is tested: a minimal Debian with systemd and kmod, and
# nothing else but what $DEPENDS lists. Installing that inside the emulated VM would take too long.
# needs: mmdebstrap
set -euo pipefail
. "$(dirname "$0")/../guest/lib.sh"
. "$(dirname "$0")/../guest/lib-debian.sh"
start_build "$@"

root=$work/root
make_debian "$root" "kmod,systemd-sysv,${DEPENDS:?}"
cp "$here/command.service" "$root/etc/systemd/system/"
chroot "$root" systemctl --quiet enable command.service
# Without udev it would wait for its terminal.
chroot "$root" systemctl --quiet mask serial-getty@ttyS0.service
# Nothing of this machine's identity may stay.
rm -f "$root"/etc/{hostname,resolv.conf}
tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
tar -cf "$out/root.tar" -C "$root" .
