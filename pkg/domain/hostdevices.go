package domain

import (
	"slices"

	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
)

func (b *builder) addHostDevices() {
	for _, device := range b.spec.Devices.HostDevices {
		b.addHostDevice(device.Name, false)
	}
	// Unless the manifest speaks of displays, the first virtual GPU gets the console's.
	firstGetsDisplay := videoModel(b.instance) != "ramfb" && !slices.ContainsFunc(b.spec.Devices.GPUs, func(gpu v1.GPU) bool { return gpuDisplay(gpu) != nil })
	for _, gpu := range b.spec.Devices.GPUs {
		mdev, display := b.addHostDevice(gpu.Name, true).SubsysMDev, gpuDisplay(gpu)
		if mdev == nil || !vmi.On(b.spec.Devices.AutoattachGraphicsDevice) {
			continue
		}
		if firstGetsDisplay {
			display, firstGetsDisplay = &v1.VGPUDisplayOptions{}, false
		}
		if display != nil && vmi.On(display.Enabled) {
			mdev.Display, mdev.RamFB = "on", onOff(display.RamFB == nil || vmi.Enabled(display.RamFB))
		}
	}
}

func gpuDisplay(gpu v1.GPU) *v1.VGPUDisplayOptions {
	if gpu.VirtualGPUOptions == nil {
		return nil
	}
	return gpu.VirtualGPUOptions.Display
}

// addHostDevice leaves every device unmanaged: binding it to VFIO is the node's business.
func (b *builder) addHostDevice(name string, gpu bool) libvirtxml.DomainHostdev {
	alias := HostDeviceAlias(name, gpu)
	hostdev := libvirtxml.DomainHostdev{Managed: "no", Alias: aliasElement(alias)}
	switch device := named(b.plan.GetHostDevices(), name); {
	case device.GetPciAddress() != "":
		hostdev = b.pciHostdev(alias, device.GetPciAddress())
	case device.GetMdevUuid() != "":
		hostdev.Address = b.address(alias)
		hostdev.SubsysMDev = &libvirtxml.DomainHostdevSubsysMDev{
			Model:  "vfio-pci",
			Source: &libvirtxml.DomainHostdevSubsysMDevSource{Address: &libvirtxml.DomainAddressMDev{UUID: device.GetMdevUuid()}},
		}
	case device.GetUsbBus() != 0:
		address := &libvirtxml.DomainAddressUSB{Bus: new(uint(device.GetUsbBus())), Device: new(uint(device.GetUsbDevice()))}
		hostdev.SubsysUSB = &libvirtxml.DomainHostdevSubsysUSB{Source: &libvirtxml.DomainHostdevSubsysUSBSource{Address: address}}
	default:
		b.failf("the plan has no host device for %s", name)
	}
	b.devices.Hostdevs = append(b.devices.Hostdevs, hostdev)
	return hostdev
}

func (b *builder) pciHostdev(alias, hostAddress string) libvirtxml.DomainHostdev {
	source, err := vmi.ParsePCIAddress(hostAddress)
	if err != nil {
		b.failf("host device %s: %w", DeviceName(alias), err)
	}
	return libvirtxml.DomainHostdev{
		Managed: "no",
		SubsysPCI: &libvirtxml.DomainHostdevSubsysPCI{
			Driver: &libvirtxml.DomainHostdevSubsysPCIDriver{Name: "vfio"},
			Source: &libvirtxml.DomainHostdevSubsysPCISource{Address: addressElement(source).PCI},
		},
		Alias:   aliasElement(alias),
		Address: b.address(alias),
	}
}
