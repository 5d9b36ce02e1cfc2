# Shared by the scripts that build guests. They need no mount and no loop device.

PATH=$PATH:/usr/sbin:/sbin
here=$(cd "$(dirname "$0")" && pwd)

# start_build OUTDIR: sets $out, and $work and $boot to directories that last as long as the script.
start_build() {
	if [ $# -ne 1 ]; then
		echo "usage: $0 OUTDIR" >&2
		exit 2
	fi
	umask 022
	mkdir -p "$1"
	out=$(cd "$1" && pwd)
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	chmod 755 "$work"
	boot=$work/boot
	mkdir "$boot"
}

# make_disk KERNEL_ARGS TREE LABEL MIB: writes $out/disk.qcow2. Its FAT partition holds $boot, from
# which a BIOS starts vmlinuz and initrd. Its ext4 partition of MIB mebibytes holds TREE.
make_disk() {
	local args=$1 tree=$2 label=$3 mib=$4 raw=$work/disk.raw boot_mib=63

	printf 'DEFAULT linux\nLABEL linux\nLINUX vmlinuz\nINITRD initrd\nAPPEND %s\n' "$args" >"$boot/syslinux.cfg"
	truncate -s "$((1 + boot_mib + mib))M" "$raw"
	printf 'start=1MiB, size=%dMiB, type=ef, bootable\ntype=83\n' "$boot_mib" | sfdisk --quiet "$raw"
	dd if=/usr/lib/syslinux/mbr/mbr.bin of="$raw" conv=notrunc status=none
	mformat -i "$raw@@1M" -T "$((boot_mib * 2048))" -h 64 -s 32 -H 2048 -v BOOT ::
	mcopy -s -i "$raw@@1M" "$boot"/* ::
	syslinux --offset "$((1 << 20))" --install "$raw"
	mke2fs -q -t ext4 -L "$label" -d "$tree" -E "offset=$(((1 + boot_mib) << 20))" "$raw" "${mib}M"
	qemu-img convert -f raw -O qcow2 "$raw" "$out/disk.qcow2"
}

# make_image PATH=FILE...: writes the OCI layout $out/image.
make_image() {
	rm -rf "$out/image"
	(cd "$here" && go run ./mkimage "$out/image" "$@")
}
