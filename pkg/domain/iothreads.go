package domain

import (
	"cmp"

	v1 "kubevirt.io/api/core/v1"

	"github.com/virtnode/virtnode/pkg/vmi"
	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

// planIOThreads sizes the pool for a boot. The shared threads come first, then one for each disk that asks for its own.
func planIOThreads(instance *v1.VirtualMachineInstance, layout *launcherv1.Layout) {
	clear(layout.DiskIoThreads)
	layout.IoThreads = vmi.SupplementalIOThreads(instance)
	var dedicated []string
	var others uint32
	for _, disk := range instance.Spec.Domain.Devices.Disks {
		if isTrue(disk.DedicatedIOThread) {
			dedicated = append(dedicated, disk.Name)
		} else {
			others++
		}
	}
	if layout.IoThreads == 0 && (instance.Spec.Domain.IOThreadsPolicy != nil || len(dedicated) > 0) {
		room := max(ioThreadLimit(instance)-int64(len(dedicated)), 1)
		layout.IoThreads = uint32(min(int64(others), room))
		for _, name := range dedicated {
			layout.IoThreads++
			layout.DiskIoThreads[name] = layout.IoThreads
		}
	}
	shareIOThreads(instance, layout)
}

func ioThreadLimit(instance *v1.VirtualMachineInstance) int64 {
	spec := &instance.Spec.Domain
	if spec.IOThreadsPolicy == nil || *spec.IOThreadsPolicy != v1.IOThreadsPolicyAuto || vmi.EmulatorCPUs(instance) > 0 {
		return 1
	}
	return 2 * cmp.Or(spec.Resources.Requests.Cpu().Value(), spec.Resources.Limits.Cpu().Value(), 1)
}

// shareIOThreads gives each virtio disk that has no thread the shared one with the fewest disks.
func shareIOThreads(instance *v1.VirtualMachineInstance, layout *launcherv1.Layout) {
	load := map[uint32]int{}
	for thread := range layout.IoThreads {
		load[thread+1] = 0
	}
	for name, thread := range layout.DiskIoThreads {
		if disk := vmi.Disk(instance, name); disk != nil && isTrue(disk.DedicatedIOThread) && vmi.SupplementalIOThreads(instance) == 0 {
			delete(load, thread)
		} else {
			load[thread]++
		}
	}
	for _, disk := range instance.Spec.Domain.Devices.Disks {
		if vmi.Bus(disk) != v1.DiskBusVirtio || layout.DiskIoThreads[disk.Name] != 0 || len(load) == 0 {
			continue
		}
		var best uint32
		for thread, disks := range load {
			if best == 0 || cmp.Or(cmp.Compare(disks, load[best]), cmp.Compare(thread, best)) < 0 {
				best = thread
			}
		}
		layout.DiskIoThreads[disk.Name] = best
		load[best]++
	}
}
