package jail

import (
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs2"
)

// Usage is what the jail's cgroup has counted.
type Usage struct {
	CPU, Throttled time.Duration
	// The time in which some task stalled on each resource.
	CPUPressure, MemoryPressure, IOPressure time.Duration
	MemoryBytes, SwapBytes                  uint64
}

// Usage reads the jail's cgroup, which answers whatever state the VM is in.
func (j *Jail) Usage() (Usage, error) {
	stats, err := j.cgroup.Stats(&cgroups.StatsOptions{Controllers: cgroups.CPU | cgroups.Memory | cgroups.IO})
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{
		CPU:         time.Duration(stats.CpuStats.CpuUsage.TotalUsage),
		Throttled:   time.Duration(stats.CpuStats.ThrottlingData.ThrottledTime),
		MemoryBytes: stats.MemoryStats.Usage.Usage,
		SwapBytes:   stats.MemoryStats.SwapOnlyUsage.Usage,
	}
	if cgroups.IsCgroup2HybridMode() {
		stats = j.unifiedStats()
	}
	usage.CPUPressure = stalled(stats.CpuStats.PSI)
	usage.MemoryPressure = stalled(stats.MemoryStats.PSI)
	usage.IOPressure = stalled(stats.BlkioStats.PSI)
	return usage, nil
}

// unifiedStats reads the v2 tree of a hybrid host, which has the pressure files but no controllers.
func (j *Jail) unifiedStats() *cgroups.Stats {
	if unified, err := fs2.NewManager(&cgroups.Cgroup{}, j.cgroup.Path("")); err == nil {
		if stats, _ := unified.Stats(&cgroups.StatsOptions{Controllers: cgroups.CPU | cgroups.Memory | cgroups.IO}); stats != nil {
			return stats
		}
	}
	return cgroups.NewStats()
}

func stalled(pressure *cgroups.PSIStats) time.Duration {
	if pressure == nil {
		return 0
	}
	return time.Duration(pressure.Some.Total) * time.Microsecond
}
