package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	v1 "kubevirt.io/api/core/v1"

	"github.com/virtnode/virtnode/pkg/client"
	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

func (a *app) resizeCommand() *cobra.Command {
	var wait *waitFlags
	var sockets *uint32
	var memory *string
	command := a.vmCommand("resize NAME", "Add CPU sockets to a running VM, or change its memory", func(ctx context.Context, ref *nodev1.VmRef, _ []string) error {
		if *sockets == 0 && *memory == "" {
			return errors.New("give --sockets or --memory")
		}
		return a.edit(ctx, ref, wait, func(spec *v1.VirtualMachineInstanceSpec) error {
			if *sockets > 0 {
				setSockets(&spec.Domain, *sockets)
			}
			if *memory == "" {
				return nil
			}
			guest, err := resource.ParseQuantity(*memory)
			if err != nil {
				return fmt.Errorf("--memory %q is not a size such as 2Gi", *memory)
			}
			setMemory(&spec.Domain, guest)
			return nil
		})
	})
	command.Example = "  vnctl resize web --sockets 2 --memory 4Gi"
	wait = addWait(command, client.Running)
	sockets = command.Flags().Uint32("sockets", 0, "the new `NUMBER` of sockets, up to maxSockets")
	memory = command.Flags().String("memory", "", "the guest's new memory `SIZE`, from what it booted with up to maxGuest")
	return command
}

// setSockets scales the CPU request and limit too, so that each vCPU keeps its share.
func setSockets(domain *v1.DomainSpec, sockets uint32) {
	if domain.CPU == nil {
		domain.CPU = &v1.CPU{}
	}
	cpu, resources := domain.CPU, domain.Resources
	before := int64(max(cpu.Sockets, 1))
	if cpu.Sockets+cpu.Cores+cpu.Threads == 0 {
		// Without a topology, the limit or else the request gave the number of sockets.
		before = cmp.Or(resources.Limits.Cpu().Value(), resources.Requests.Cpu().Value(), 1)
	}
	cpu.Sockets = sockets
	for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		if old, ok := list[corev1.ResourceCPU]; ok {
			list[corev1.ResourceCPU] = *resource.NewMilliQuantity(old.MilliValue()*int64(sockets)/before, resource.DecimalSI)
		}
	}
}

// setMemory moves the memory request and limit by as much as the guest's memory.
func setMemory(domain *v1.DomainSpec, guest resource.Quantity) {
	if domain.Memory == nil {
		domain.Memory = &v1.Memory{}
	}
	resources := domain.Resources
	before := cmp.Or(resources.Requests.Memory().Value(), resources.Limits.Memory().Value())
	if domain.Memory.Guest != nil {
		before = domain.Memory.Guest.Value()
	}
	domain.Memory.Guest = &guest
	for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		if old, ok := list[corev1.ResourceMemory]; ok && old.Value()+guest.Value() > before {
			list[corev1.ResourceMemory] = *resource.NewQuantity(old.Value()+guest.Value()-before, resource.BinarySI)
		}
	}
}

func (a *app) volumeCommand() *cobra.Command {
	return group("volume", "Plug claims into a running VM, and unplug them", a.volumeAddCommand(), a.volumeRemoveCommand())
}

func (a *app) volumeAddCommand() *cobra.Command {
	var wait *waitFlags
	var claim, bus, serial *string
	var readOnly *bool
	command := a.vmCommand("add NAME VOLUME", "Plug a claim in as a disk, or into the empty CD-ROM drive of that name", func(ctx context.Context, ref *nodev1.VmRef, args []string) error {
		name := args[0]
		return a.edit(ctx, ref, wait, func(spec *v1.VirtualMachineInstanceSpec) error {
			if slices.ContainsFunc(spec.Volumes, func(volume v1.Volume) bool { return volume.Name == name }) {
				return fmt.Errorf("%s already has a volume %q", ref.Name, name)
			}
			spec.Volumes = append(spec.Volumes, v1.Volume{Name: name, PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{
				ClaimName: cmp.Or(*claim, name), ReadOnly: *readOnly, Hotpluggable: true,
			}})
			if disks := &spec.Domain.Devices.Disks; !slices.ContainsFunc(*disks, func(disk v1.Disk) bool { return disk.Name == name }) {
				*disks = append(*disks, v1.Disk{Name: name, Serial: *serial, Disk: &v1.DiskTarget{Bus: v1.DiskBus(*bus), ReadOnly: *readOnly}})
			}
			return nil
		})
	})
	command.Example = "  vnctl claim import data data.qcow2\n  vnctl volume add web data --serial data"
	wait = addWait(command, client.Running)
	claim = command.Flags().String("claim", "", "the `CLAIM` (default: the volume's name)")
	bus = command.Flags().String("bus", "scsi", "the `BUS`: scsi or virtio")
	serial = command.Flags().String("serial", "", "the `SERIAL` number that the guest sees")
	readOnly = command.Flags().Bool("read-only", false, "plug the disk in read-only")
	return command
}

func (a *app) volumeRemoveCommand() *cobra.Command {
	var wait *waitFlags
	command := a.vmCommand("remove NAME VOLUME", "Unplug a disk, or eject a CD-ROM; the claim stays", func(ctx context.Context, ref *nodev1.VmRef, args []string) error {
		name := args[0]
		return a.edit(ctx, ref, wait, func(spec *v1.VirtualMachineInstanceSpec) error {
			at := slices.IndexFunc(spec.Volumes, func(volume v1.Volume) bool { return volume.Name == name })
			if at < 0 {
				return fmt.Errorf("%s has no volume %q", ref.Name, name)
			}
			spec.Volumes = slices.Delete(spec.Volumes, at, at+1)
			spec.Domain.Devices.Disks = slices.DeleteFunc(spec.Domain.Devices.Disks, func(disk v1.Disk) bool { return disk.Name == name && disk.CDRom == nil })
			return nil
		})
	})
	wait = addWait(command, client.Running)
	return command
}
