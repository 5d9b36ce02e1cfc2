//go:build node

package node

import (
	"fmt"
	"path/filepath"
	"testing"

	h "github.com/virtnode/virtnode/test/harness"
)

// TestPluggedBlockVolumeRevokesNoDevice opens each of a VM's devices anew, as its uid and in its cgroup.
func TestPluggedBlockVolumeRevokesNoDevice(t *testing.T) {
	n := startNode(t)
	file := filepath.Join(n.Dir, "block.img")
	device := n.Shell("/etc/modprobe loop; truncate -s 1M " + file + "; losetup --find --show " + file)
	t.Cleanup(func() { n.Shell("losetup --detach " + device) })
	n.Stop()
	n.Config += "\nhostPathRoots: [" + device + "]"
	n.Start()

	const devices = "devices: {autoattachVSOCK: true, hostDevices: [{name: edu, deviceName: example.com/edu}]%s}"
	n.Apply(h.YAML(idle("vm", fmt.Sprintf(devices, ""))), "--wait")
	plugged := guest("vm", fmt.Sprintf(devices, ", disks: [{name: block, disk: {bus: scsi}}]"),
		"spec: {startStrategy: Paused, volumes: [{name: block, persistentVolumeClaim: {hotpluggable: true, claimName: block}}]}")
	n.Apply(h.YAML(h.Blank(plugged), `{apiVersion: v1, kind: PersistentVolume, metadata: {name: block},
  spec: {claimRef: {name: block}, volumeMode: Block, local: {path: `+device+`}}}`), "--wait")

	expectDevices := func(t *testing.T) {
		jail := n.Describe("vm").Details.Jail
		h.Contains(t, n.jail("vm").qemuFile("cmdline"), "vfio-pci", "guest-cid")
		h.Equal(t, "devices that open", n.Shell(fmt.Sprintf(`echo $$ >/sys/fs/cgroup%s/cgroup.procs
			exec nsenter -t %d -m -S %d -G %[3]d sh -c 'for path in /dev/vfio/vfio /dev/vhost-vsock /volumes/block.*; do true <>$path && echo ${path%%.*}; done'`,
			jail.Cgroup, jail.QemuPid, jail.Uid)), "/dev/vfio/vfio\n/dev/vhost-vsock\n/volumes/block")
	}
	n.step("after the hotplug", expectDevices)
	n.Vnctl("restart", "vm", "--wait")
	n.step("after a restart", expectDevices)
}
