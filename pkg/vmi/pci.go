package vmi

import (
	"fmt"
	"strings"
)

// PCIAddress is a function's place on a PCI bus.
type PCIAddress struct {
	Domain, Bus, Slot, Function uint
}

// ParsePCIAddress reads the form 0000:81:00.0.
func ParsePCIAddress(text string) (PCIAddress, error) {
	var a PCIAddress
	_, err := fmt.Sscanf(text, "%x:%x:%x.%x", &a.Domain, &a.Bus, &a.Slot, &a.Function)
	if err != nil || a.Bus > 0xff || a.Slot > 0x1f || a.Function > 7 || !strings.EqualFold(a.String(), text) {
		return PCIAddress{}, fmt.Errorf("%.64q is not a PCI address such as 0000:01:00.0", text)
	}
	return a, nil
}

func (a PCIAddress) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", a.Domain, a.Bus, a.Slot, a.Function)
}
