#!/bin/bash
# Builds the Debian test guest, of this machine's release. README.md describes it. Run it as root.
# needs: e2fsprogs fdisk mmdebstrap mtools qemu-utils syslinux syslinux-common
set -euo pipefail
. "$(dirname "$0")/lib.sh"
. "$(dirname "$0")/lib-debian.sh"
start_build "$@"

root=$work/root
# The network is set up as in Debian's cloud images: by cloud-init, netplan and systemd-networkd.
packages=cloud-init,dbus,e2fsprogs,iproute2,linux-image-cloud-amd64,netplan.io,openssh-server,qemu-guest-agent,systemd-sysv,udev

make_debian "$root" "$packages"

echo 'LABEL=root / ext4 defaults 0 0' >"$root/etc/fstab"
cat >"$root/etc/cloud/cloud.cfg.d/90-test.cfg" <<'EOF'
# Only disks are searched, never a metadata service.
datasource_list: [NoCloud, ConfigDrive]
system_info:
  network:
    renderers: [netplan]
# Each of these takes long under emulation.
ssh_genkeytypes: [ed25519]
locale: false
EOF
chroot "$root" systemctl --quiet enable systemd-networkd
# Nothing of this machine's identity may stay.
rm -f "$root"/etc/ssh/ssh_host_* "$root"/etc/{hostname,resolv.conf}
: >"$root/etc/machine-id"

mv "$root"/boot/vmlinuz-* "$boot/vmlinuz"
mv "$root"/boot/initrd.img-* "$boot/initrd"
make_disk "root=LABEL=root rw console=ttyS0 quiet mitigations=off tsc=reliable no_timer_check" "$root" root 1536
make_image "disk/disk.qcow2=$out/disk.qcow2"
