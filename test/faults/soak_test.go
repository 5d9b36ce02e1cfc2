//go:build faults && soak

package faults

import (
	"flag"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	h "github.com/virtnode/virtnode/test/harness"
)

var soakTime = flag.Duration("soak", 30*time.Minute, "how long the soak lasts")

// usage is what a handler holds with no VM.
type usage struct{ goroutines, descriptors, anonymousKiB int }

func usageOf(t *testing.T, n *h.Node) usage {
	process := h.Must(procfs.NewProc(n.PID()))(t)
	goroutines := regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindStringSubmatch(n.Vnctl("debug", "metrics"))[1]
	return usage{h.Must(strconv.Atoi(goroutines))(t), h.Must(process.FileDescriptorsLen())(t), int(h.Must(process.NewStatus())(t).RssAnon >> 10)}
}

// TestSoak walks in rounds, and measures between them the one handler that is never killed.
func TestSoak(t *testing.T) {
	w := newWalk(t, "handler-faultpoints", 1)
	var rounds []usage
	for began := time.Now(); time.Since(began) < *soakTime || len(rounds) < 4; {
		w.run(100)
		for _, s := range w.subjects {
			s.always = killed // the last kill may have just been
			s.reach(absent)
			s.always = calm
		}
		time.Sleep(2 * time.Second) // for the spare jail, and connections that are closing
		rounds = append(rounds, usageOf(t, w.nodes[0]))
		t.Logf("%s: %+v", time.Since(began).Round(time.Second), rounds[len(rounds)-1])
	}
	w.finish()
	// A leak raises the least that is held, while noise does not.
	least := func(part []usage, of func(usage) int) int {
		return of(slices.MinFunc(part, func(a, b usage) int { return of(a) - of(b) }))
	}
	for name, measure := range map[string]struct {
		of    func(usage) int
		slack int
	}{
		"goroutines":  {func(u usage) int { return u.goroutines }, 3},
		"descriptors": {func(u usage) int { return u.descriptors }, 2},
		"KiB":         {func(u usage) int { return u.anonymousKiB }, 6 << 10},
	} {
		if early, late := least(rounds[1:len(rounds)/2+1], measure.of), least(rounds[len(rounds)-2:], measure.of); late > early+measure.slack {
			t.Errorf("%s grew from %d to %d", name, early, late)
		}
	}
}
