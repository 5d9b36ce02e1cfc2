package launcher

import (
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/domain"
	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

func aliasName(alias *libvirtxml.DomainAlias) string {
	if alias == nil {
		return ""
	}
	return alias.Name
}

func diskPath(disk *libvirtxml.DomainDisk) string {
	switch source := disk.Source; {
	case source != nil && source.File != nil:
		return source.File.File
	case source != nil && source.Block != nil:
		return source.Block.Dev
	}
	return ""
}

func linkDown(nic *libvirtxml.DomainInterface) bool {
	return nic.Link != nil && nic.Link.State == "down"
}

func enabledVCPUs(d *libvirtxml.Domain) uint {
	if d.VCPU.Current != 0 {
		return d.VCPU.Current
	}
	return d.VCPU.Value
}

// toBytes reads a size in one of the units that libvirt and package domain write. KiB is libvirt's default.
func toBytes(value uint, unit string) uint64 {
	switch strings.ToLower(unit) {
	case "b", "bytes":
		return uint64(value)
	case "m", "mib":
		return uint64(value) << 20
	case "g", "gib":
		return uint64(value) << 30
	}
	return uint64(value) << 10
}

// pluggableMemory returns the domain's virtio-mem device, or nil.
func pluggableMemory(d *libvirtxml.Domain) *libvirtxml.DomainMemorydev {
	for i := range d.Devices.Memorydevs {
		if device := &d.Devices.Memorydevs[i]; device.Model == "virtio-mem" {
			return device
		}
	}
	return nil
}

func agentConnected(live *libvirtxml.Domain) bool {
	for _, channel := range live.Devices.Channels {
		if target := channel.Target; target != nil && target.VirtIO != nil && target.VirtIO.Name == domain.AgentPort {
			return target.VirtIO.State == "connected"
		}
	}
	return false
}

// describeDevices puts the live domain's devices into an observation.
func describeDevices(live *liveDomain, o *launcherv1.Observation) {
	o.Disks, o.Nics, o.HostDevices = nil, nil, nil
	for i := range live.Devices.Disks {
		disk := &live.Devices.Disks[i]
		observed := &launcherv1.Disk{Name: domain.DeviceName(aliasName(disk.Alias)), Target: disk.Target.Dev, Path: diskPath(disk)}
		if disk.Driver != nil {
			observed.Cache, observed.Io = disk.Driver.Cache, disk.Driver.IO
		}
		o.Disks = append(o.Disks, observed)
	}
	for i := range live.Devices.Interfaces {
		nic := &live.Devices.Interfaces[i]
		o.Nics = append(o.Nics, &launcherv1.Nic{Name: domain.DeviceName(aliasName(nic.Alias)), Mac: nic.MAC.Address, LinkDown: linkDown(nic)})
	}
	for _, device := range live.Devices.Hostdevs {
		o.HostDevices = append(o.HostDevices, aliasName(device.Alias))
	}
	o.Vcpus = uint32(enabledVCPUs(live.Domain))
	o.MemoryBytes = toBytes(live.Memory.Value, live.Memory.Unit)
	if device := pluggableMemory(live.Domain); device != nil {
		o.MemoryBytes += live.pluggedKiB<<10 - toBytes(device.Target.Size.Value, device.Target.Size.Unit)
	}
}
