package domain

import (
	"cmp"
	"path"
	"strings"

	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
)

const (
	ignitionEntry = "opt/com.coreos/config"
	// bootMenuMilliseconds gives whoever started the VM paused the time to reach its console.
	bootMenuMilliseconds = "10000"
)

func (b *builder) addFirmware() {
	os, firmware, files := b.domain.OS, b.spec.Firmware, b.plan.GetBootFiles()
	if efi := vmi.EFI(b.instance); efi != nil {
		b.addEFI(efi)
	} else if firmware.Bootloader != nil && firmware.Bootloader.BIOS != nil && isTrue(firmware.Bootloader.BIOS.UseSerial) {
		os.BIOS = &libvirtxml.DomainBIOS{UseSerial: "yes"}
	}
	if strategy := b.instance.Spec.StartStrategy; strategy != nil && *strategy == v1.StartStrategyPaused {
		os.BootMenu = &libvirtxml.DomainBootMenu{Enable: "yes", Timeout: bootMenuMilliseconds}
	}
	if boot := firmware.KernelBoot; boot != nil && boot.Container != nil {
		os.Kernel, os.Initrd = b.bootFile("kernel", files.GetKernel()), files.GetInitrd()
		os.Cmdline = strings.NewReplacer("\n", " ", "\r", " ", "\t", " ").Replace(strings.TrimSpace(boot.KernelArgs))
	}
	if acpi := firmware.ACPI; acpi != nil && acpi.SlicNameRef != "" {
		os.ACPI = &libvirtxml.DomainACPI{Tables: []libvirtxml.DomainACPITable{{Type: "slic", Path: b.bootFile("SLIC table", files.GetAcpiSlic())}}}
	}
	if acpi := firmware.ACPI; acpi != nil && acpi.MsdmNameRef != "" {
		b.addQEMUArguments("-acpitable", "file="+b.bootFile("MSDM table", files.GetAcpiMsdm()))
	}
	if file := files.GetIgnition(); file != "" {
		entries := []libvirtxml.DomainSysInfoEntry{{Name: ignitionEntry, File: file}}
		b.domain.SysInfo = append(b.domain.SysInfo, libvirtxml.DomainSysInfo{FWCfg: &libvirtxml.DomainSysInfoFWCfg{Entry: entries}})
	}
}

// addEFI has libvirt choose among the firmware that the distribution describes, so it names no image.
func (b *builder) addEFI(efi *v1.EFI) {
	os, secure := b.domain.OS, yesNo(vmi.On(efi.SecureBoot))
	os.Firmware = "efi"
	os.FirmwareInfo = &libvirtxml.DomainOSFirmwareInfo{Features: []libvirtxml.DomainOSFirmwareFeature{
		{Name: "enrolled-keys", Enabled: secure},
		{Name: "secure-boot", Enabled: secure},
	}}
	if vmi.On(efi.SecureBoot) {
		os.Loader = &libvirtxml.DomainLoader{Secure: secure} // Beside auto-selection, libvirt 9.0 refuses "no".
	}
	if isTrue(efi.Persistent) {
		os.NVRam = &libvirtxml.DomainNVRam{NVRam: path.Join(b.bootFile("state directory", b.plan.GetBootFiles().GetStateDirectory()), NVRAMFile)}
	}
}

func (b *builder) bootFile(what, path string) string {
	if path == "" {
		b.failf("the plan has no %s", what)
	}
	return path
}

// addSMBIOS uses KubeVirt's strings unless the node has its own: cloud-init and guest tools look for them.
func (b *builder) addSMBIOS() {
	node := b.plan.GetSmbios()
	smbios := &libvirtxml.DomainSysInfoSMBIOS{System: &libvirtxml.DomainSysInfoSystem{Entry: smbiosEntries([]libvirtxml.DomainSysInfoEntry{
		{Name: "uuid", Value: b.domain.UUID},
		{Name: "serial", Value: b.spec.Firmware.Serial},
		{Name: "manufacturer", Value: cmp.Or(node.GetManufacturer(), "KubeVirt")},
		{Name: "family", Value: cmp.Or(node.GetFamily(), "KubeVirt")},
		{Name: "product", Value: cmp.Or(node.GetProduct(), "None")},
		{Name: "sku", Value: node.GetSku()},
		{Name: "version", Value: node.GetVersion()},
	})}}
	if chassis := b.spec.Chassis; chassis != nil && *chassis != (v1.Chassis{}) {
		smbios.Chassis = &libvirtxml.DomainSysInfoChassis{Entry: smbiosEntries([]libvirtxml.DomainSysInfoEntry{
			{Name: "manufacturer", Value: chassis.Manufacturer},
			{Name: "version", Value: chassis.Version},
			{Name: "serial", Value: chassis.Serial},
			{Name: "asset", Value: chassis.Asset},
			{Name: "sku", Value: chassis.Sku},
		})}
	}
	b.domain.SysInfo = append(b.domain.SysInfo, libvirtxml.DomainSysInfo{SMBIOS: smbios})
	b.domain.OS.SMBios = &libvirtxml.DomainSMBios{Mode: "sysinfo"}
}

func smbiosEntries(all []libvirtxml.DomainSysInfoEntry) (set []libvirtxml.DomainSysInfoEntry) {
	for _, entry := range all {
		if entry.Value != "" {
			set = append(set, entry)
		}
	}
	return set
}
