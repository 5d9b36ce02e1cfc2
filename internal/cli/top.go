package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

const clearScreen = "\x1b[H\x1b[2J"

func (a *app) topCommand() *cobra.Command {
	var allNamespaces, once *bool
	var interval *time.Duration
	command := a.command("top", "Show what running VMs use, and what slows them down", func(ctx context.Context, _ []string) error {
		if *interval < 100*time.Millisecond {
			return errors.New("--interval must be at least 100ms")
		}
		request := &nodev1.GetUsageRequest{Namespace: ifSet(!*allNamespaces, a.namespace())}
		_, live := terminalFD(a.out)
		live = live && !*once
		// Counters are read as a call begins. When it ends depends on the slowest VM.
		since := time.Now()
		before, err := a.client.Debug.GetUsage(ctx, request)
		for tick := time.Tick(*interval); err == nil; {
			<-tick
			asked := time.Now()
			var now *nodev1.GetUsageResponse
			if now, err = a.client.Debug.GetUsage(ctx, request); err != nil {
				break
			}
			fmt.Fprint(a.out, ifSet(live, clearScreen))
			if err = a.printUsage(before.Vms, now.Vms, asked.Sub(since), *allNamespaces); !live {
				break
			}
			before, since = now, asked
		}
		return err
	})
	command.Long = `Show what running VMs use. On a terminal the table is live; otherwise it is printed once.

  CPU        use, in percent of one CPU
  STEAL      time that vCPUs waited for a host CPU
  THROTTLED  time held back by the CPU limit
  PRESSURE   time stalled on CPU, memory and I/O
  SWAP       the VM's memory in the node's swap, and the guest's own swapping
  LATENCY    the mean time of a disk request`
	allNamespaces = command.Flags().BoolP("all-namespaces", "A", false, "show every namespace")
	once = command.Flags().Bool("once", false, "print one table and exit")
	interval = command.Flags().Duration("interval", time.Second, "the time between samples")
	return command
}

func (a *app) printUsage(before, now []*nodev1.VmUsage, elapsed time.Duration, withNamespace bool) error {
	earlier := map[string]*nodev1.VmUsage{}
	for _, usage := range before {
		earlier[usage.Uid] = usage
	}
	var rates []usageRate
	for _, usage := range now {
		rates = append(rates, usageRate{cmp.Or(earlier[usage.Uid], usage), usage, elapsed})
	}
	cpu := (*nodev1.VmUsage).GetCpuTime
	slices.SortStableFunc(rates, func(a, b usageRate) int { return cmp.Compare(b.gain(cpu), a.gain(cpu)) })
	t := newTable(a.out, "NAME", "VCPUS", "CPU", "STEAL", "THROTTLED", "PRESSURE", "MEMORY", "SWAP", "IOPS", "LATENCY", "NETWORK")
	for _, rate := range rates {
		t.row(append([]string{ifSet(withNamespace, rate.now.Namespace+"/") + rate.now.Name}, rate.cells()...)...)
	}
	return t.flush()
}

// usageRate is what a VM's counters gained between two samples.
type usageRate struct {
	before, now *nodev1.VmUsage
	elapsed     time.Duration
}

type usageCounter = func(*nodev1.VmUsage) uint64

// gain is zero for a counter that fell, as one does when a disk is unplugged.
func (r usageRate) gain(counter usageCounter) uint64 {
	return counter(r.now) - min(counter(r.before), counter(r.now))
}

func (r usageRate) percent(counter usageCounter) string {
	return fmt.Sprintf("%.0f%%", 100*float64(r.gain(counter))/float64(r.elapsed))
}

func (r usageRate) perSecond(counter usageCounter) uint64 {
	return uint64(float64(r.gain(counter)) / r.elapsed.Seconds())
}

func (r usageRate) cells() []string {
	type usage = nodev1.VmUsage
	fromLauncher := func(text string) string {
		return cmp.Or(ifSet(r.before.Unresponsive || r.now.Unresponsive, "?"), text)
	}
	latency := ""
	if requests := r.gain((*usage).GetDiskRequests); requests > 0 {
		latency = time.Duration(r.gain((*usage).GetDiskTime) / requests).Round(10 * time.Microsecond).String()
	}
	return []string{
		number(r.now.Vcpus), r.percent((*usage).GetCpuTime), fromLauncher(r.percent((*usage).GetStealTime)), r.percent((*usage).GetThrottledTime),
		r.percent((*usage).GetCpuPressureTime) + "/" + r.percent((*usage).GetMemoryPressureTime) + "/" + r.percent((*usage).GetIoPressureTime),
		size(r.now.MemoryBytes), size(r.now.SwapBytes) + "+" + fromLauncher(size(r.perSecond((*usage).GetGuestSwapTrafficBytes))+"/s"),
		fromLauncher(number(r.perSecond((*usage).GetDiskRequests))), fromLauncher(latency), fromLauncher(size(r.perSecond((*usage).GetNetworkBytes)) + "/s"),
	}
}
