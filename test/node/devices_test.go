//go:build node

package node

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/virtnode/virtnode/test/harness"
)

// TestDevices has one guest with the node's only edu device, two vhost queues and Hyper-V's enlightenments.
func TestDevices(t *testing.T) {
	const edu = "hostDevices: [{name: edu, deviceName: example.com/edu}]"
	n := startNode(t)
	// The emulated firmware gives it no node.
	n.Shell(`echo 1 >"$(dirname "$(grep -l 0x11e8 /sys/bus/pci/devices/*/device)")/numa_node"`)
	n.Boot(guest("first", `
cpu: {cores: 2}
devices: {networkInterfaceMultiqueue: true, `+edu+`}
clock: {timer: {hyperv: {}}}
features:
  hyperv: {relaxed: {}, vapic: {}, vpindex: {}, runtime: {}, synic: {}, synictimer: {}, reset: {}, frequencies: {}, tlbflush: {}, ipi: {}, spinlocks: {spinlocks: 8191}}`, h.Masquerade))
	vm := n.jail("first")

	n.step("the guest drives the PCI device", func(t *testing.T) { useEdu(t, n, "first") })
	n.step("each queue has a vhost worker", func(t *testing.T) {
		workers := 0
		for _, thread := range vm.threads() {
			if strings.HasPrefix(thread.name, "vhost-") {
				workers++
			}
		}
		h.Equal(t, "vhost workers", workers, 2)
		h.Equal(t, "the guest's queues", n.Exec("first", "echo $(ls /sys/class/net/eth0/queues)"), "rx-0 rx-1 tx-0 tx-1")
		for cpu := range 2 { // each sends on its own queue
			n.Exec("first", fmt.Sprintf("taskset %d ping -c 1 -W 60 10.0.2.1", 1<<cpu))
		}
		vm.expectPins(t, nil, sharedCPUs)
	})
	// QEMU does not start if KVM lacks one. Linux itself goes on using KVM's own interface.
	n.step("the guest booted with Hyper-V features", func(t *testing.T) {
		h.Contains(t, vm.qemuFile("cmdline"), "hv-time=on", "hv-relaxed=on", "hv-vapic=on", "hv-spinlocks=0x1fff", "hv-synic=on", "hv-stimer=on", "hv-tlbflush=on", "hv-ipi=on")
		n.Exec("first", "dmesg | grep 'Hypervisor detected: KVM'")
	})
	n.step("the device goes to one VM at a time", func(t *testing.T) {
		second := guest("second", "cpu: {dedicatedCpuPlacement: true}\ndevices: {disks: [{name: drive, disk: {bus: virtio}}], hostDevices: [{name: edu, deviceName: example.com/edu, tag: near}]}",
			"spec: {volumes: [{name: drive, cloudInitConfigDrive: {userData: hello}}]}")
		n.expectRefusal(guest("second", "devices: {"+edu+"}"), "it needs 1 of example.com/edu; free: example.com/edu 0")
		h.Equal(t, "the holder", n.info().Devices[0].Holder, "default/first")
		n.delete("first")
		n.Boot(second)
		useEdu(t, n, "second")
	})
	n.step("a ConfigDrive says which vCPUs are near the device", func(t *testing.T) {
		drive := n.Exec("second", "for disk in /dev/vd?; do [ $(blockdev --getsz $disk) -gt 4096 ] || grep -ao '\"type\":\"hostdev\".*]}]' $disk; done; true")
		h.Contains(t, drive, `"tags":["near"],"numaNode":1,"alignedCPUs":[0]`)
	})
}

// useEdu writes to the device's register at offset 4, which reads back inverted.
func useEdu(t *testing.T, n node, vm string) {
	h.Equal(t, "the register", n.Exec(vm, `
cd "$(dirname "$(grep -l 0x11e8 /sys/bus/pci/devices/*/device)")"
echo 1 >enable
read -r base rest <resource
devmem $((base + 4)) 32 0x12345678
devmem $((base + 4)) 32`), "0xEDCBA987")
}
