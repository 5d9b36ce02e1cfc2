package network

import (
	"testing"

	"github.com/virtnode/virtnode/pkg/vmi"
)

func TestAbandonedInterfaceIsReleasedBeforeWhatItHoldsIsReused(t *testing.T) {
	m := newManager(t, Config{})
	old := chainOf(t, m, answers, answers)
	if _, err := m.add(t.Context(), "/jail", &old); err != nil {
		t.Fatal(err)
	}
	old.DeviceID, old.Forwards = "0000:03:00.1", []vmi.HostPort{{HostPort: 2222, GuestPort: 22}}
	scriptPlugin(t, m, "ptp", refuses)
	check(t, "Abandon", m.Abandon(old), nil)

	check(t, "an unrelated interface", m.detachAbandoned(t.Context(), Attachment{}.sharesWith), nil)
	for _, heir := range []Attachment{{CNI: old.CNI}, {DeviceID: old.DeviceID}, {Forwards: old.Forwards}} {
		checkError(t, m.prepare(t.Context(), Namespace{}, &heir), "the switch is down")
	}

	scriptPlugin(t, m, "ptp", answers)
	takeCalls(t, m)
	for range 2 {
		check(t, "the DEL", m.detachAbandoned(t.Context(), old.sharesWith), nil)
	}
	_, order := takeCalls(t, m)
	check(t, "calls", order, []string{"DEL ptp", "DEL bridge"})
}
