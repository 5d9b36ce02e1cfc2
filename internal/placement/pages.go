package placement

import (
	"cmp"
	"slices"
)

// chooseCells returns the indexes of the fewest nodes that can be the cells of a guest with
// NUMA passthrough: each has a core and an even share of the pages, and together they have all cores.
func chooseCells(nodes []FreeNode, need demand, split bool) []int {
	room := make([]int, len(nodes))
	var candidates []int
	for i, node := range nodes {
		if room[i] = coreRoom(node, need.Threads, split); room[i] > 0 {
			candidates = append(candidates, i)
		}
	}
	slices.SortStableFunc(candidates, func(a, b int) int { return cmp.Compare(room[b], room[a]) })
	for count := int64(1); count <= min(int64(len(candidates)), int64(need.Cores), need.Pages); count++ {
		var cells []int
		cores := 0
		fill := func(upTo, pages int64) bool {
			for _, i := range candidates {
				if int64(len(cells)) < upTo && nodes[i].Pages[need.PageBytes] >= pages && !slices.Contains(cells, i) {
					cells, cores = append(cells, i), cores+room[i]
				}
			}
			return int64(len(cells)) == upTo
		}
		// The cells that take an odd page come first, as fewer nodes can be one.
		if share := need.Pages / count; fill(need.Pages%count, share+1) && fill(count, share) && cores >= need.Cores {
			return cells
		}
	}
	return nil
}

func takePages(allocation *Allocation, nodes []FreeNode, need demand) bool {
	if need.Pages == 0 {
		return true
	}
	// A running guest's memory is bound to the nodes that it started on.
	cells, bound := slices.Clone(allocation.Cells), len(allocation.Cells) > 0
	byID := map[int]FreeNode{}
	for _, node := range vcpuNodesFirst(nodes, *allocation) {
		byID[node.ID] = node
		if vcpus := vcpusOn(*allocation, node); !bound && (len(vcpus) > 0 || !need.NUMAPassthrough) {
			cells = append(cells, Cell{Node: node.ID, VCPUs: vcpus})
		}
	}
	left := need.Pages
	fill := func(mostEach int64) {
		for i, cell := range cells {
			room := byID[cell.Node].Pages[need.PageBytes]
			if !bound {
				room -= cell.Pages
			}
			pages := min(left, room, mostEach)
			cells[i].Pages += pages
			left -= pages
		}
	}
	if need.NUMAPassthrough {
		fill(need.Pages / int64(len(cells)))
		fill(1)
	} else {
		fill(need.Pages)
	}
	if !bound {
		cells = slices.DeleteFunc(cells, func(cell Cell) bool { return cell.Pages == 0 })
		slices.SortFunc(cells, func(a, b Cell) int { return cmp.Compare(a.Node, b.Node) })
		for i, from := range cells {
			for _, to := range cells {
				cells[i].Distances = append(cells[i].Distances, byID[from.Node].Distances[to.Node])
			}
		}
	}
	allocation.PageBytes, allocation.Cells = need.PageBytes, cells
	return left == 0
}
