// Package host reads facts about the machine: its CPUs, memory and devices, and what it lacks.
package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"k8s.io/utils/cpuset"
)

// Sys is the machine's sysfs.
var Sys = os.DirFS("/sys")

// Topology is the machine's online CPUs and memory, by NUMA node.
type Topology struct {
	Nodes []Node
}

// Node is one NUMA node.
type Node struct {
	ID int
	// Cores holds each core's online threads.
	Cores       []cpuset.CPUSet
	MemoryBytes int64
	Hugepages   []HugepagePool
	// Distances is keyed by node ID.
	Distances map[int]int
}

// HasCPU reports whether a CPU is online and on this node.
func (n Node) HasCPU(cpu int) bool {
	return slices.ContainsFunc(n.Cores, func(core cpuset.CPUSet) bool { return core.Contains(cpu) })
}

// HugepagePool is a node's pages of one size.
type HugepagePool struct {
	PageBytes   int64
	Total, Free int64
}

// CPUs returns every online CPU.
func (t Topology) CPUs() cpuset.CPUSet {
	var all []int
	for _, node := range t.Nodes {
		for _, core := range node.Cores {
			all = append(all, core.UnsortedList()...)
		}
	}
	return cpuset.New(all...)
}

// OrdinaryMemory returns the memory that is not set aside as hugepages.
func (t Topology) OrdinaryMemory() (bytes int64) {
	for _, node := range t.Nodes {
		bytes += node.MemoryBytes
		for _, pool := range node.Hugepages {
			bytes -= pool.Total * pool.PageBytes
		}
	}
	return bytes
}

// sysReader reads attributes, and keeps the errors for the end.
type sysReader struct {
	sys fs.FS
	err error
}

func (r *sysReader) text(name string) string {
	data, err := fs.ReadFile(r.sys, name)
	r.err = errors.Join(r.err, err)
	return strings.TrimSpace(string(data))
}

func (r *sysReader) parse(text string) int64 {
	number, err := strconv.ParseInt(text, 10, 64)
	r.err = errors.Join(r.err, err)
	return number
}

func (r *sysReader) number(name string) int64 { return r.parse(r.text(name)) }

func (r *sysReader) list(name string) cpuset.CPUSet {
	set, err := cpuset.Parse(r.text(name))
	r.err = errors.Join(r.err, err)
	return set
}

// ReadTopology reads the topology from sysfs.
func ReadTopology(sys fs.FS) (Topology, error) {
	r := &sysReader{sys: sys}
	online := r.list("devices/system/cpu/online")
	if _, err := fs.Stat(sys, "devices/system/node"); errors.Is(err, fs.ErrNotExist) {
		return r.withoutNUMA(online)
	}
	var topology Topology
	ids := r.list("devices/system/node/online").List()
	for _, id := range ids {
		dir := fmt.Sprintf("devices/system/node/node%d", id)
		node := Node{
			ID: id, Cores: r.cores(r.list(dir + "/cpulist").Intersection(online)),
			Hugepages: r.hugepages(dir), Distances: map[int]int{},
		}
		for i, distance := range strings.Fields(r.text(dir + "/distance")) {
			if i < len(ids) {
				node.Distances[ids[i]] = int(r.parse(distance))
			}
		}
		_, total, _ := strings.Cut(r.text(dir+"/meminfo"), "MemTotal:")
		kibibytes, _, _ := strings.Cut(total, "kB")
		node.MemoryBytes = r.parse(strings.TrimSpace(kibibytes)) << 10
		topology.Nodes = append(topology.Nodes, node)
	}
	return topology, r.err
}

// withoutNUMA describes the one node of a kernel that was built without NUMA.
func (r *sysReader) withoutNUMA(online cpuset.CPUSet) (Topology, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return Topology{}, err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return Topology{}, err
	}
	node := Node{Cores: r.cores(online), MemoryBytes: int64(*memory.MemTotalBytes), Hugepages: r.hugepages("kernel/mm"), Distances: map[int]int{0: 10}}
	return Topology{Nodes: []Node{node}}, r.err
}

func (r *sysReader) cores(cpus cpuset.CPUSet) (cores []cpuset.CPUSet) {
	for _, cpu := range cpus.List() {
		threads := r.list(fmt.Sprintf("devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)).Intersection(cpus)
		if list := threads.List(); len(list) > 0 && list[0] == cpu {
			cores = append(cores, threads)
		}
	}
	return cores
}

func (r *sysReader) hugepages(dir string) (pools []HugepagePool) {
	dirs, _ := fs.Glob(r.sys, dir+"/hugepages/hugepages-*kB")
	for _, dir := range dirs {
		size := strings.TrimSuffix(strings.TrimPrefix(path.Base(dir), "hugepages-"), "kB")
		pools = append(pools, HugepagePool{PageBytes: r.parse(size) << 10, Total: r.number(dir + "/nr_hugepages"), Free: r.number(dir + "/free_hugepages")})
	}
	return pools
}
