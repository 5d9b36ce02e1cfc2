package placement

import "slices"

// threadPool holds the free threads of each core of one node.
type threadPool [][]int

func countThreads(pool threadPool) (count int) {
	for _, core := range pool {
		count += len(core)
	}
	return count
}

// takeSiblings takes count threads of one core, or returns nil.
// It prefers a core that the VM already has part of, and then the emptiest, so that VMs seldom share one.
func (pool threadPool) takeSiblings(count int, started map[*[]int]bool) []int {
	var best *[]int
	for i := range pool {
		core := &pool[i]
		if len(*core) >= count && (best == nil || !started[best] && (started[core] || len(*core) > len(*best))) {
			best = core
		}
	}
	if best == nil {
		return nil
	}
	threads := (*best)[:count]
	*best, started[best] = (*best)[count:], true
	return threads
}

// takeFragment takes one thread from the core that has the fewest left.
func (pool threadPool) takeFragment() (cpu int, ok bool) {
	best := -1
	for i, core := range pool {
		if len(core) > 0 && (best < 0 || len(core) < len(pool[best])) {
			best = i
		}
	}
	if best < 0 {
		return 0, false
	}
	cpu, pool[best] = pool[best][0], pool[best][1:]
	return cpu, true
}

func takeFragments(pools []threadPool, count int) (cpus []int) {
	for _, pool := range pools {
		for len(cpus) < count {
			cpu, ok := pool.takeFragment()
			if !ok {
				break
			}
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// coreRoom counts the guest cores that a node has room for.
// With split, a guest core may be made of threads that are not siblings.
func coreRoom(node FreeNode, threads int, split bool) (cores int) {
	if split {
		return countThreads(node.Threads) / threads
	}
	for _, core := range node.Threads {
		cores += len(core) / threads
	}
	return cores
}

// takeCPUs pins the missing guest cores, and then the I/O and emulator threads.
func takeCPUs(allocation *Allocation, nodes []FreeNode, need demand, split bool) bool {
	pools := make([]threadPool, len(nodes))
	total := 0
	for i, node := range nodes {
		pools[i] = slices.Clone(node.Threads)
		total += countThreads(pools[i])
	}
	if total < need.cpus() {
		return false
	}
	if need.Cores > 0 && !takeCores(allocation, pools, nodes, need, split) {
		return false
	}
	allocation.IOThreadCPUs = slices.Concat(allocation.IOThreadCPUs, takeFragments(pools, need.IOThreadCPUs))
	allocation.EmulatorCPUs = slices.Concat(allocation.EmulatorCPUs, takeFragments(pools, need.EmulatorCPUs))
	return true
}

func takeCores(allocation *Allocation, pools []threadPool, nodes []FreeNode, need demand, split bool) bool {
	shares := make([]int, len(nodes))
	if need.NUMAPassthrough {
		for _, cell := range chooseCells(nodes, need, split) {
			shares[cell] = 1
		}
	}
	left := dealCores(shares, nodes, need, false)
	if split {
		left = dealCores(shares, nodes, need, true)
	}
	// What is left would be cores with threads on two nodes, which no guest cell can hold.
	if left > 0 && (!split || need.NUMAPassthrough) {
		return false
	}
	allocation.VCPUs = slices.Clone(allocation.VCPUs)
	started := map[*[]int]bool{}
	for i, share := range shares {
		for range share {
			threads := pools[i].takeSiblings(need.Threads, started)
			if threads == nil {
				threads = takeFragments(pools[i:i+1], need.Threads)
				allocation.SplitCores++
			}
			allocation.VCPUs = append(allocation.VCPUs, threads...)
		}
	}
	allocation.VCPUs = append(allocation.VCPUs, takeFragments(pools, left*need.Threads)...)
	allocation.SplitCores += left
	return true
}

// dealCores raises each node's share of the guest's cores, and returns how many found no node.
// It fills node after node. The cells of a guest with NUMA take turns, as its memory is split evenly too.
func dealCores(shares []int, nodes []FreeNode, need demand, split bool) (left int) {
	left = need.Cores
	room := make([]int, len(nodes))
	for i, node := range nodes {
		left -= shares[i]
		if !need.NUMAPassthrough || shares[i] > 0 {
			room[i] = coreRoom(node, need.Threads, split)
		}
	}
	for ; left > 0; left-- {
		next := -1
		for i := range nodes {
			if shares[i] < room[i] && (next < 0 || need.NUMAPassthrough && shares[i] < shares[next]) {
				next = i
			}
		}
		if next < 0 {
			break
		}
		shares[next]++
	}
	return left
}
