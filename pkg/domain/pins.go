package domain

import (
	"k8s.io/utils/cpuset"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

const realtimePriority = 1

func (b *builder) addPins() {
	if !b.spec.CPU.DedicatedCPUPlacement {
		return
	}
	placement := b.plan.GetPlacement()
	if pinned, enabled := len(placement.GetVcpus()), int(vmi.VCPUs(b.instance)); pinned != enabled {
		b.failf("the plan pins %d vCPUs, and the guest has %d", pinned, enabled)
		return
	}
	tune := &libvirtxml.DomainCPUTune{}
	for vcpu, cpu := range placement.GetVcpus() {
		tune.VCPUPin = append(tune.VCPUPin, libvirtxml.DomainCPUTuneVCPUPin{VCPU: uint(vcpu), CPUSet: numberSet([]uint32{cpu})})
	}
	if cpus := placement.GetEmulatorCpus(); len(cpus) > 0 {
		tune.EmulatorPin = &libvirtxml.DomainCPUTuneEmulatorPin{CPUSet: numberSet(cpus)}
	}
	for thread := range int(b.layout.GetIoThreads()) {
		tune.IOThreadPin = append(tune.IOThreadPin, libvirtxml.DomainCPUTuneIOThreadPin{IOThread: uint(thread + 1), CPUSet: numberSet(IOThreadCPUs(placement, b.layout, thread))})
	}
	if realtime, err := vmi.RealtimeVCPUs(b.instance); err != nil {
		b.failf("realtime.mask %w", err)
	} else if len(realtime) > 0 {
		tune.VCPUSched = []libvirtxml.DomainCPUTuneVCPUSched{{VCPUs: numberSet(realtime), Scheduler: "fifo", Priority: new(realtimePriority)}}
	}
	b.domain.CPUTune = tune
}

// IOThreadCPUs returns the CPUs of an I/O thread, counted from 0: its own, the emulator's, or a share of the vCPUs'.
func IOThreadCPUs(placement *launcherv1.Placement, layout *launcherv1.Layout, thread int) []uint32 {
	cpus, threads := placement.GetVcpus(), int(layout.GetIoThreads())
	switch {
	case thread < len(placement.GetIoThreadCpus()):
		return placement.GetIoThreadCpus()[thread : thread+1]
	case len(placement.GetEmulatorCpus()) > 0:
		return placement.GetEmulatorCpus()
	case threads >= len(cpus):
		return []uint32{cpus[(thread+1)%len(cpus)]}
	}
	// The first threads take one more each, until the remainder is used up.
	start := func(thread int) int { return thread*(len(cpus)/threads) + min(thread, len(cpus)%threads) }
	return cpus[start(thread):start(thread+1)]
}

// numberSet formats CPUs or nodes as libvirt reads them: 0-3,8.
func numberSet(numbers []uint32) string { return CPUSet(numbers).String() }

// CPUSet converts a plan's list of CPUs.
func CPUSet(numbers []uint32) cpuset.CPUSet {
	members := make([]int, len(numbers))
	for i, number := range numbers {
		members[i] = int(number)
	}
	return cpuset.New(members...)
}
