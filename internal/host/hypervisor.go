package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// Version is in libvirt's encoding: 9.0.0 is 9000000.
type Version uint32

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v/1_000_000, v/1000%1000, v%1000) }

// Hypervisor is what the node's libvirt and QEMU can do.
type Hypervisor struct {
	LibvirtVersion, QEMUVersion Version
	// Machines maps each machine type to its versioned name.
	Machines     map[string]string
	HostCPUModel string
	// RequiredCPUFeatures and DisabledCPUFeatures are how the host differs from that model.
	RequiredCPUFeatures, DisabledCPUFeatures []string
	CPUVendor                                string
	// TSCHertz is zero if the rate of the time stamp counter is unknown.
	TSCHertz       uint64
	TSCScalable    bool
	HypervFeatures []string
	// CPUModels tells for each known model whether this node has all its features.
	CPUModels            map[string]bool
	EFI, SecureBoot, TPM bool
}

// ParseHypervisor reads libvirt's capabilities and domain capabilities.
func ParseHypervisor(capabilitiesXML, domainCapabilitiesXML string) (*Hypervisor, error) {
	var host libvirtxml.Caps
	var domain libvirtxml.DomainCaps
	if err := errors.Join(host.Unmarshal(capabilitiesXML), domain.Unmarshal(domainCapabilitiesXML)); err != nil {
		return nil, fmt.Errorf("read libvirt's capabilities: %w", err)
	}
	h := &Hypervisor{Machines: map[string]string{}, CPUModels: map[string]bool{}}
	for _, guest := range host.Guests {
		if guest.Arch.Name != domain.Arch {
			continue
		}
		for _, machine := range guest.Arch.Machines {
			// KubeVirt manifests name no other family.
			if name := machine.Name; strings.Contains(name, "q35") || strings.HasPrefix(name, "virt") {
				h.Machines[name] = cmp.Or(machine.Canonical, name)
			}
		}
	}
	if domain.CPU != nil {
		h.readCPUModels(domain.CPU.Modes)
	}
	if cpu := host.Host.CPU; cpu != nil && cpu.Counter != nil && cpu.Counter.Name == "tsc" {
		h.TSCHertz, h.TSCScalable = uint64(cpu.Counter.Frequency), cpu.Counter.Scaling == "yes"
	}
	if domain.Features != nil && domain.Features.HyperV != nil {
		for _, enum := range domain.Features.HyperV.Enums {
			h.HypervFeatures = append(h.HypervFeatures, enum.Values...)
		}
	}
	if domain.OS != nil && domain.OS.Loader != nil {
		h.EFI = len(domain.OS.Loader.Values) > 0
		h.SecureBoot = hasValue(domain.OS.Loader.Enums, "secure", "yes")
	}
	if domain.Devices != nil && domain.Devices.TPM != nil {
		h.TPM = hasValue(domain.Devices.TPM.Enums, "backendModel", "emulator")
	}
	return h, nil
}

func (h *Hypervisor) readCPUModels(modes []libvirtxml.DomainCapsCPUMode) {
	for _, mode := range modes {
		for _, feature := range mode.Features {
			if feature.Policy == "require" {
				h.RequiredCPUFeatures = append(h.RequiredCPUFeatures, feature.Name)
			} else {
				h.DisabledCPUFeatures = append(h.DisabledCPUFeatures, feature.Name)
			}
		}
		for _, model := range mode.Models {
			if mode.Name == "host-model" {
				h.HostCPUModel, h.CPUVendor = model.Name, mode.Vendor
			} else {
				h.CPUModels[model.Name] = model.Usable != "no"
			}
		}
	}
}

func hasValue(enums []libvirtxml.DomainCapsEnum, name, value string) bool {
	return slices.ContainsFunc(enums, func(enum libvirtxml.DomainCapsEnum) bool {
		return enum.Name == name && slices.Contains(enum.Values, value)
	})
}

// MachineTypes lists the machine types by name.
func (h *Hypervisor) MachineTypes() []string { return slices.Sorted(maps.Keys(h.Machines)) }

// UsableCPUModels lists the CPU models that this node can run, by name.
func (h *Hypervisor) UsableCPUModels() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.CPUModels)), func(model string) bool { return !h.CPUModels[model] })
}
