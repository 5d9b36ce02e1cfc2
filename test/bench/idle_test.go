//go:build bench

package bench

import (
	"cmp"
	"os"
	"strings"
	"testing"
	"time"

	h "github.com/virtnode/virtnode/test/harness"
)

// TestIdle watches a guest with a NIC and an agent for the time in IDLE.
func TestIdle(t *testing.T) {
	span := h.Must(time.ParseDuration(cmp.Or(os.Getenv("IDLE"), "30s")))(t)
	n := h.NewNode(t)
	n.Boot(h.VMI("vm", h.Masquerade, roomToGrow))
	time.Sleep(35 * time.Second) // the agent is polled less and less
	var pids []int
	for name, pid := range n.Processes("vm") {
		if !strings.HasPrefix(name, "qemu") {
			pids = append(pids, pid)
		}
	}
	anonymous := func() (mebibytes float64) {
		for _, pid := range pids {
			mebibytes += anonymousMiB(t, pid)
		}
		return mebibytes
	}
	atMost("anonymous memory beside QEMU, with NIC and agent", anonymous(), 11, "MiB")
	before := cpuTime(t, append(pids, n.PID()))
	for range 6 {
		time.Sleep(span / 6)
		t.Logf("%.2f MiB", anonymous())
	}
	atMost("  after "+span.String(), anonymous(), 11, "MiB")
	atMost("idle CPU of launcher, libvirt and the whole handler", (cpuTime(t, append(pids, n.PID()))-before).Seconds()*1000/span.Seconds(), 0.5, "ms/s")
}
