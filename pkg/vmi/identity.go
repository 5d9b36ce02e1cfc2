package vmi

import (
	"crypto/sha256"
	"net"
	"strings"

	"github.com/google/uuid"
	v1 "kubevirt.io/api/core/v1"
)

// MAC returns the guest's address on an interface: the spec's, in lower case
// with colons, or else a locally administered one that is the same at every start.
func MAC(instance *v1.VirtualMachineInstance, iface v1.Interface, seed string) string {
	if mac, err := net.ParseMAC(iface.MacAddress); err == nil {
		return mac.String()
	}
	mac := net.HardwareAddr(derive(instance, seed, "mac/"+iface.Name)[:6])
	// Unicast and local. The top bit is clear because libvirt keeps fe:… for taps.
	mac[0] = mac[0]&0x7c | 0x02
	return mac.String()
}

// derivedUUID is of version 5, which the standard library does not make.
func derivedUUID(instance *v1.VirtualMachineInstance, seed, purpose string) string {
	return uuid.NewSHA1(uuid.Nil, derive(instance, seed, purpose)).String()
}

// derive must never change: guests know themselves by what comes from it.
func derive(instance *v1.VirtualMachineInstance, seed, purpose string) []byte {
	sum := sha256.Sum256([]byte(strings.Join([]string{seed, instance.Namespace, instance.Name, purpose}, "\x00")))
	return sum[:]
}
