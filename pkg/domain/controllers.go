package domain

import (
	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
)

// address returns a device's place in the layout.
func (b *builder) address(key string) *libvirtxml.DomainAddress {
	address, err := vmi.ParsePCIAddress(b.layout.GetPciAddresses()[key])
	if err != nil {
		b.failf("the layout has no PCI address for %s", key)
	}
	return addressElement(address)
}

func addressElement(a vmi.PCIAddress) *libvirtxml.DomainAddress {
	return &libvirtxml.DomainAddress{PCI: &libvirtxml.DomainAddressPCI{Domain: &a.Domain, Bus: &a.Bus, Slot: &a.Slot, Function: &a.Function}}
}

// addPCIControllers states every bus with its own address, so that no version of libvirt can move one.
func (b *builder) addPCIControllers() {
	root := libvirtxml.DomainController{Type: "pci", Index: new(uint(0)), Model: "pcie-root"}
	if b.amd64 && annotated(b.instance, v1.DisablePCIHole64) {
		root.PCI = &libvirtxml.DomainControllerPCI{Hole64: &libvirtxml.DomainControllerPCIHole64{Size: 0, Unit: "KiB"}}
	}
	b.devices.Controllers = append(b.devices.Controllers, root)

	// Guests offer to eject whatever sits in a port that allows it.
	fixed := map[string]bool{}
	for _, device := range pciDevices(b.instance, b.layout) {
		fixed[b.layout.GetPciAddresses()[device.key]] = !device.pluggable
	}
	tree := newPCITree(b.layout)
	slots := tree.freeRootSlots()
	if int(b.layout.GetRootPorts()) > len(slots)*functionsPerSlot {
		b.failf("the layout has more root ports than fit")
		return
	}
	ports := uint(0)
	for bus := uint(1); bus <= tree.lastBus(); bus++ {
		controller := libvirtxml.DomainController{Type: "pci", Index: new(bus), Model: "pcie-to-pci-bridge", Address: addressElement(vmi.PCIAddress{Bus: bus - 1})}
		if !tree.isBridge(bus) {
			address := vmi.PCIAddress{Slot: slots[ports/functionsPerSlot].Slot, Function: ports % functionsPerSlot}
			ports++
			controller.Model, controller.Address = "pcie-root-port", addressElement(address)
			controller.Address.PCI.MultiFunction = choose(address.Function == 0, "on", "")
			controller.PCI = &libvirtxml.DomainControllerPCI{Target: &libvirtxml.DomainControllerPCITarget{
				Chassis: new(bus),
				Port:    new(address.Slot*functionsPerSlot + address.Function),
				Hotplug: choose(fixed[vmi.PCIAddress{Bus: bus}.String()], "off", ""),
			}}
		}
		b.devices.Controllers = append(b.devices.Controllers, controller)
	}
}

func (b *builder) addControllers() {
	add := func(kind string, index uint, model string, address *libvirtxml.DomainAddress) {
		b.devices.Controllers = append(b.devices.Controllers, libvirtxml.DomainController{Type: kind, Index: &index, Model: model, Address: address})
	}
	if key := b.usbControllerKey(); key != "" {
		add("usb", 0, "qemu-xhci", b.address(key))
	} else {
		add("usb", 0, "none", nil)
	}
	if needsSCSI(b.instance) {
		add("scsi", 0, b.virtioModel(), b.address(scsiKey))
	}
	add("virtio-serial", 0, b.virtioModel(), b.address(virtioSerialKey))
	for _, index := range extraSATAControllers(b.instance, b.layout) {
		add("sata", index, "", b.address(sataKey(index)))
	}
}

// usbControllerKey is empty without USB. Every host device has a port in the layout, and
// one that turns out to be on USB lends its port to the controller.
func (b *builder) usbControllerKey() string {
	if needsUSB(b.instance) {
		return usbKey
	}
	for _, device := range b.plan.GetHostDevices() {
		if device.GetUsbBus() != 0 {
			return HostDeviceAlias(device.GetName(), device.GetGpu())
		}
	}
	return ""
}
