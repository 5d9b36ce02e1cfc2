package vmi

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	v1 "kubevirt.io/api/core/v1"
)

// Annotations for what KubeVirt's types cannot say. Each holds a YAML map from a device's name to its options.
const (
	DisksAnnotation      = "virtnode.io/disks"
	InterfacesAnnotation = "virtnode.io/interfaces"
)

// ManagedAnnotation marks a node's VM as a cluster's, which knows it by the UID of one instance.
const ManagedAnnotation = "controller.virtnode.io/managed"

// Options are a VMI's virtnode.io annotations, parsed.
type Options struct {
	Disks      map[string]DiskOptions
	Interfaces map[string]InterfaceOptions
}

// DiskOptions are the options of one disk.
type DiskOptions struct {
	// Format is raw (the default) or qcow2, for claims and hostDisks.
	Format string `json:"format,omitempty"`
	// IOPS limits reads and writes together, per second.
	IOPS uint64 `json:"iops,omitempty"`
	// Bandwidth limits reads and writes together, in bytes per second.
	Bandwidth resource.Quantity `json:"bandwidth,omitzero"`
}

// InterfaceOptions are the options of one interface.
type InterfaceOptions struct {
	// Ingress and Egress limit traffic to and from the guest, in bits per second.
	Ingress   resource.Quantity `json:"ingress,omitzero"`
	Egress    resource.Quantity `json:"egress,omitzero"`
	HostPorts []HostPort        `json:"hostPorts,omitempty"`
}

// HostPort forwards a port of the node to a port of the guest.
type HostPort struct {
	HostPort  uint16          `json:"hostPort"`
	GuestPort uint16          `json:"guestPort"`
	Protocol  corev1.Protocol `json:"protocol,omitempty"`
	HostIP    string          `json:"hostIP,omitempty"`
}

// ParseOptions reads the virtnode.io annotations. It does not fail for a validated VMI.
func ParseOptions(instance *v1.VirtualMachineInstance) (Options, field.ErrorList) {
	disks, diskErrs := parseAnnotation[DiskOptions](instance, DisksAnnotation)
	interfaces, interfaceErrs := parseAnnotation[InterfaceOptions](instance, InterfacesAnnotation)
	return Options{Disks: disks, Interfaces: interfaces}, append(diskErrs, interfaceErrs...)
}

func parseAnnotation[T DiskOptions | InterfaceOptions](instance *v1.VirtualMachineInstance, key string) (map[string]T, field.ErrorList) {
	text, ok := instance.Annotations[key]
	if !ok {
		return nil, nil
	}
	path := annotationPath(key)
	documents, err := parseDocuments([]byte(text), new(budget))
	if err != nil {
		return nil, field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	var options map[string]T
	var errs field.ErrorList
	for _, document := range documents {
		faults, _ := decodeStrictly(document, path, &options)
		for _, fault := range faults {
			errs = append(errs, &field.Error{Type: field.ErrorTypeInvalid, Field: fault.Field, BadValue: field.OmitValueType{}, Detail: fault.Message})
		}
	}
	return options, errs
}
