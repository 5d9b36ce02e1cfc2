package domain

import (
	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

func (b *builder) addInterfaces() {
	for _, iface := range vmi.Interfaces(b.instance) {
		switch link := named(b.plan.GetInterfaces(), iface.Name); {
		case link == nil:
		case iface.SRIOV != nil:
			hostdev := b.pciHostdev(InterfaceAlias(b.instance, iface.Name), link.GetPciAddress())
			hostdev.Boot, hostdev.ACPI = bootOrder(iface.BootOrder), acpiIndex(iface)
			b.devices.Hostdevs = append(b.devices.Hostdevs, hostdev)
		default:
			b.devices.Interfaces = append(b.devices.Interfaces, b.nic(iface, link))
		}
	}
}

// nic attaches to a tap that the handler made, since nothing in the jail may configure one.
func (b *builder) nic(iface v1.Interface, link *launcherv1.Interface) libvirtxml.DomainInterface {
	alias := InterfaceAlias(b.instance, iface.Name)
	nic := libvirtxml.DomainInterface{
		Source:  &libvirtxml.DomainInterfaceSource{Ethernet: &libvirtxml.DomainInterfaceSourceEthernet{}},
		Target:  &libvirtxml.DomainInterfaceTarget{Dev: link.GetTap(), Managed: "no"},
		MAC:     &libvirtxml.DomainInterfaceMAC{Address: link.GetMac()},
		Model:   &libvirtxml.DomainInterfaceModel{Type: iface.Model},
		Link:    &libvirtxml.DomainInterfaceLink{State: choose(iface.State == v1.InterfaceStateLinkDown, "down", "up")},
		Boot:    bootOrder(iface.BootOrder),
		ROM:     choose(iface.BootOrder == nil, &libvirtxml.DomainROM{Enabled: "no"}, nil),
		ACPI:    acpiIndex(iface),
		Alias:   aliasElement(alias),
		Address: b.address(alias),
	}
	if iface.Model != v1.VirtIO {
		return nic
	}
	nic.Model.Type = b.virtioModel()
	nic.Driver = &libvirtxml.DomainInterfaceDriver{Name: choose(b.kvm && b.plan.GetHost().GetVhostNet(), "vhost", "qemu")}
	if isTrue(b.spec.Devices.NetworkInterfaceMultiQueue) {
		nic.Driver.Queues = uint(link.GetQueues()) // The tap's count, which plugged vCPUs do not change.
	}
	// Only virtio can tell the guest its MTU; the other models learn it by DHCP.
	if link.GetMtu() != 0 {
		nic.MTU = &libvirtxml.DomainInterfaceMTU{Size: uint(link.GetMtu())}
	}
	return nic
}

func acpiIndex(iface v1.Interface) *libvirtxml.DomainDeviceACPI {
	return choose(iface.ACPIIndex == 0, nil, &libvirtxml.DomainDeviceACPI{Index: uint(iface.ACPIIndex)})
}
