package placement

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/virtnode/virtnode/internal/host"
)

// Free is what no VM holds.
type Free struct {
	Nodes       []FreeNode
	CPUs        cpuset.CPUSet
	MemoryBytes int64
	Devices     []host.Device
	// Holders names the VM that holds each device file.
	Holders map[string]string
}

// FreeNode is what no VM holds of one NUMA node.
type FreeNode struct {
	host.Node
	// Threads holds the free dedicated threads of each core that has any.
	Threads [][]int
	// Pages is keyed by page size.
	Pages map[int64]int64
}

// Available subtracts a ledger from a node.
func Available(node Node, ledger Ledger) Free {
	free := Free{CPUs: node.Dedicated.Intersection(node.Topology.CPUs()), MemoryBytes: node.MemoryBytes, Devices: node.Devices, Holders: map[string]string{}}
	type pool struct {
		node      int
		pageBytes int64
	}
	heldPages := map[pool]int64{}
	for vm, held := range ledger {
		free.MemoryBytes -= held.MemoryBytes
		if len(held.VCPUs) > 0 {
			free.CPUs = free.CPUs.Difference(held.CPUs())
		}
		for _, cell := range held.Cells {
			heldPages[pool{cell.Node, held.PageBytes}] += cell.Pages
		}
		for _, grant := range held.Devices {
			free.Holders[grant.Device.File] = vm
		}
	}
	for _, numa := range node.Topology.Nodes {
		entry := FreeNode{Node: numa, Pages: map[int64]int64{}}
		for _, core := range numa.Cores {
			if threads := core.Intersection(free.CPUs); !threads.IsEmpty() {
				entry.Threads = append(entry.Threads, threads.List())
			}
		}
		for _, pages := range numa.Hugepages {
			// The ledger knows of VMs that are still starting, and the kernel of other programs.
			entry.Pages[pages.PageBytes] = max(0, min(pages.Free, pages.Total-heldPages[pool{numa.ID, pages.PageBytes}]))
		}
		free.Nodes = append(free.Nodes, entry)
	}
	return free
}

// SharedCPUs returns the CPUs on which VMs without dedicated ones run.
func SharedCPUs(node Node, ledger Ledger) cpuset.CPUSet {
	shared := node.Topology.CPUs().Difference(node.Dedicated)
	for _, held := range ledger {
		// A VM keeps its CPUs when the pool is configured anew.
		if len(held.VCPUs) > 0 {
			shared = shared.Difference(held.CPUs())
		}
	}
	return shared
}

// canGive reports whether a device is free for a VM that holds an allocation.
func (f Free) canGive(device host.Device, vm string, held Allocation) bool {
	holder := f.Holders[device.File]
	return (holder == "" || holder == vm) &&
		!slices.ContainsFunc(held.Devices, func(grant Grant) bool { return grant.Device.ID == device.ID })
}

func quantity(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }

// shortage says what a request needs and what is free.
func shortage(free Free, vm string, current Allocation, need demand) error {
	var needs, has []string
	if cpus := need.cpus(); cpus > 0 {
		needs = append(needs, fmt.Sprintf("%d dedicated CPUs", cpus))
		has = append(has, "dedicated CPUs "+perNode(free, func(node FreeNode) int64 { return int64(countThreads(node.Threads)) }))
	}
	if need.Pages > 0 {
		needs = append(needs, fmt.Sprintf("%d hugepages of %s", need.Pages, quantity(need.PageBytes)))
		has = append(has, "hugepages "+perNode(free, func(node FreeNode) int64 { return node.Pages[need.PageBytes] }))
	}
	counts := map[string]int{}
	for _, device := range need.Devices {
		counts[device.Resource]++
	}
	for _, device := range need.Devices {
		if count := counts[device.Resource]; count > 0 {
			needs = append(needs, fmt.Sprintf("%d of %s", count, device.Resource))
			has = append(has, fmt.Sprintf("%s %d", device.Resource, countFree(free, vm, current, device.Resource)))
			delete(counts, device.Resource)
		}
	}
	rule := ""
	if need.NUMAPassthrough {
		rule = ", with the pages spread evenly over the NUMA nodes of its vCPUs"
	} else if need.Pages > 0 && len(current.Cells) > 0 {
		rule = ", with the pages on the NUMA nodes that it started on"
	}
	return fmt.Errorf("%w: it needs %s%s; free: %s", ErrNoRoom, strings.Join(needs, " and "), rule, strings.Join(has, "; "))
}

func perNode(free Free, count func(FreeNode) int64) string {
	var parts []string
	for _, node := range free.Nodes {
		parts = append(parts, fmt.Sprintf("%d on node %d", count(node), node.ID))
	}
	return strings.Join(parts, ", ")
}

func countFree(free Free, vm string, held Allocation, resource string) (count int) {
	for _, device := range free.Devices {
		if device.Resource == resource && free.canGive(device, vm, held) {
			count++
		}
	}
	return count
}
