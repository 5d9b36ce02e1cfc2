package domain

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
)

// maxNameLength leaves room for the suffixes of the files that libvirt names after a domain.
const maxNameLength = 200

// Name returns the domain's name: <namespace>_<name>, with the end of a very long one replaced by a hash.
func Name(instance *v1.VirtualMachineInstance) string {
	name := instance.Namespace + "_" + instance.Name
	if len(name) <= maxNameLength {
		return name
	}
	suffix := fmt.Sprintf("_%.8x", sha256.Sum256([]byte(name)))
	return name[:maxNameLength-len(suffix)] + suffix
}

// Aliases are KubeVirt's: ua-<name>, with the kind before the name of a passthrough device. Where two
// devices would share one, or a name starts like a kind, the kinds that end in an underscore tell them apart.
const (
	aliasPrefix = "ua-"

	sriovKind      = "sriov-"
	hostDeviceKind = "hostdevice-"
	gpuKind        = "gpu-"
	diskKind       = "disk_"
	nicKind        = "nic_"
	inputKind      = "input_"
	filesystemKind = "fs_"
	memoryKind     = "memory_"

	// MemoryAlias names the virtio-mem device.
	MemoryAlias = aliasPrefix + memoryKind + "0"
)

// DiskAlias returns the alias of a disk, LUN or CD-ROM drive.
func DiskAlias(name string) string { return qualifiedAlias(diskKind, name, false) }

// InterfaceAlias returns the alias of a NIC, or of an SR-IOV interface's host device.
func InterfaceAlias(instance *v1.VirtualMachineInstance, name string) string {
	if iface := vmi.Interface(instance, name); iface != nil && iface.SRIOV != nil {
		return aliasPrefix + sriovKind + name
	}
	return qualifiedAlias(nicKind, name, vmi.Disk(instance, name) != nil)
}

// HostDeviceAlias returns the alias of an entry of hostDevices or gpus.
func HostDeviceAlias(name string, gpu bool) string {
	return aliasPrefix + choose(gpu, gpuKind, hostDeviceKind) + name
}

func inputAlias(instance *v1.VirtualMachineInstance, name string) string {
	isNIC := slices.ContainsFunc(vmi.Interfaces(instance), func(iface v1.Interface) bool { return iface.Name == name })
	return qualifiedAlias(inputKind, name, isNIC || vmi.Disk(instance, name) != nil)
}

func filesystemAlias(name string) string { return aliasPrefix + filesystemKind + name }

func qualifiedAlias(kind, name string, taken bool) string {
	if taken || withoutKind(name) != name {
		return aliasPrefix + kind + name
	}
	return aliasPrefix + name
}

// DeviceName returns the name in the spec of the device with that alias, or "" for an alias of libvirt's own.
func DeviceName(alias string) string {
	name, ours := strings.CutPrefix(alias, aliasPrefix)
	return choose(ours, withoutKind(name), "")
}

func withoutKind(name string) string {
	for _, kind := range []string{diskKind, nicKind, sriovKind, hostDeviceKind, gpuKind, inputKind, filesystemKind, memoryKind} {
		if rest, ok := strings.CutPrefix(name, kind); ok {
			return rest
		}
	}
	return name
}

func aliasElement(alias string) *libvirtxml.DomainAlias { return &libvirtxml.DomainAlias{Name: alias} }
