//go:build bench

package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

// rounds is how often each thing is timed. Ours and the baseline take turns, and the median counts.
const rounds = 9

var rows []string

func TestMain(m *testing.M) {
	status := m.Run()
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\nMEASURE\tVIRTNODE\tBASELINE\tRATIO\tGOAL\t\n%s\n", strings.Join(rows, "\n"))
	_ = out.Flush()
	os.Exit(status)
}

// samples are the times of one thing.
type samples []time.Duration

func (s *samples) time(f func()) {
	began := time.Now()
	f()
	*s = append(*s, time.Since(began))
}

func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)-1)*p/100]
}
func (s samples) median() time.Duration { return s.percentile(50) }

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func add(measure, ours, baseline, ratio, goal string, met bool) {
	verdict := ""
	if goal != "" && !met {
		verdict = "MISSED"
	}
	rows = append(rows, strings.Join([]string{measure, ours, baseline, ratio, goal, verdict}, "\t"))
}

// compare reports a time beside its baseline. The goal is factor times the baseline plus slack, and a factor of zero is none.
func compare(measure string, ours, baseline time.Duration, factor float64, slack time.Duration) {
	goal := ""
	if factor > 0 {
		goal = fmt.Sprintf("%gx", factor)
	}
	if slack > 0 {
		goal += " + " + ms(slack)
	}
	add(measure, ms(ours), ms(baseline), fmt.Sprintf("%.2fx", float64(ours)/float64(baseline)), goal, float64(ours) <= factor*float64(baseline)+float64(slack))
}

// within reports a time beside a limit. A limit of zero is none.
func within(measure string, ours, limit time.Duration) {
	atMost(measure, ours.Seconds()*1000, limit.Seconds()*1000, "ms")
}

func atMost(measure string, ours, limit float64, unit string) {
	goal := ""
	if limit > 0 {
		goal = fmt.Sprintf("%.4g %s", limit, unit)
	}
	add(measure, fmt.Sprintf("%.2f %s", ours, unit), "", "", goal, ours <= limit)
}

// rest lets what the last step left running in the background, such as the next spare jail, come to an end.
func rest() { time.Sleep(400 * time.Millisecond) }
