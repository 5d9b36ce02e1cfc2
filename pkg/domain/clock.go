package domain

import (
	"strconv"

	v1 "kubevirt.io/api/core/v1"
	"libvirt.org/go/libvirtxml"

	"github.com/virtnode/virtnode/pkg/vmi"
)

func (b *builder) addClock() {
	clock := &libvirtxml.DomainClock{Offset: "utc"}
	switch spec := b.spec.Clock; {
	case spec == nil:
	case spec.Timezone != nil:
		clock.Offset, clock.TimeZone = "timezone", string(*spec.Timezone)
	case spec.UTC != nil && spec.UTC.OffsetSeconds != nil:
		clock.Adjustment = strconv.Itoa(*spec.UTC.OffsetSeconds)
	case spec.UTC != nil:
		clock.Adjustment = "reset"
	}
	if b.spec.Clock != nil && b.spec.Clock.Timer != nil {
		clock.Timer = b.timers(b.spec.Clock.Timer)
	}
	// A fixed frequency lets a guest that relies on its TSC move to another host.
	if hints := b.instance.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil && b.kvm && b.amd64 {
		clock.Timer = append(clock.Timer, libvirtxml.DomainTimer{Name: "tsc", Frequency: uint64(*hints.TSCFrequency)})
	}
	b.domain.Clock = clock
}

func (b *builder) timers(spec *v1.Timer) []libvirtxml.DomainTimer {
	var timers []libvirtxml.DomainTimer
	add := func(timer libvirtxml.DomainTimer, enabled *bool) {
		timer.Present = yesNo(vmi.On(enabled))
		timers = append(timers, timer)
	}
	if rtc := spec.RTC; rtc != nil {
		add(libvirtxml.DomainTimer{Name: "rtc", TickPolicy: string(rtc.TickPolicy), Track: string(rtc.Track)}, rtc.Enabled)
	}
	if hpet := spec.HPET; hpet != nil {
		add(libvirtxml.DomainTimer{Name: "hpet", TickPolicy: string(hpet.TickPolicy)}, hpet.Enabled)
	}
	if !b.kvm {
		return timers // The PIT's policy and the paravirtual clocks are KVM's.
	}
	if pit := spec.PIT; pit != nil {
		add(libvirtxml.DomainTimer{Name: "pit", TickPolicy: string(pit.TickPolicy)}, pit.Enabled)
	}
	if spec.KVM != nil {
		add(libvirtxml.DomainTimer{Name: "kvmclock"}, spec.KVM.Enabled)
	}
	if spec.Hyperv != nil {
		add(libvirtxml.DomainTimer{Name: "hypervclock"}, spec.Hyperv.Enabled)
	}
	return timers
}
