//go:build node

package node

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
	v1 "kubevirt.io/api/core/v1"

	h "github.com/virtnode/virtnode/test/harness"
)

func hugepageDir(node int, pageBytes int64) string {
	return fmt.Sprintf("/sys/devices/system/node/node%d/hugepages/hugepages-%dkB", node, pageBytes>>10)
}

// reserveHugepages sets each node's pool until the test ends.
func reserveHugepages(t *testing.T, pageBytes int64, perNode ...int) {
	t.Helper()
	for node, pages := range perNode {
		file := hugepageDir(node, pageBytes) + "/nr_hugepages"
		set := func(pages string) {
			if err := os.WriteFile(file, []byte(pages), 0); err != nil || read(file) != pages {
				t.Fatalf("%s is %s, not %s: %v", file, read(file), pages, err)
			}
		}
		t.Cleanup(func() { set("0") })
		set(strconv.Itoa(pages))
	}
}

func mirroredGuest(memory string) *v1.VirtualMachineInstance {
	return guest("mirrored", fmt.Sprintf(`
cpu: {sockets: 2, dedicatedCpuPlacement: true, numa: {guestMappingPassthrough: {}}, realtime: {mask: "1"}}
memory: {guest: %s, hugepages: {pageSize: 2Mi}}
ioThreadsPolicy: shared`, memory))
}

// TestNUMAPassthrough has a guest that needs the pages of both nodes.
func TestNUMAPassthrough(t *testing.T) {
	reserveHugepages(t, 2<<20, 64, 100)
	n := startNode(t)
	n.step("pages are counted by node", func(t *testing.T) {
		n.expectRefusal(mirroredGuest("320Mi"), "hugepages 64 on node 0, 100 on node 1")
	})
	n.step("a shared VM takes the pages of a node that has no shared CPU", func(t *testing.T) {
		n.Apply(h.YAML(idle("shared", "memory: {guest: 192Mi, hugepages: {pageSize: 2Mi}}")), "--wait")
		h.Equal(t, "hugepage mappings", n.jail("shared").hugepages(), "bind:1 N1=96")
		n.jail("shared").expectPins(t, nil, sharedCPUs)
		n.delete("shared")
	})
	n.Boot(mirroredGuest("258Mi"))
	vm := n.jail("mirrored")

	n.step("each cell lies on its node", func(t *testing.T) {
		vm.expectPins(t, map[string]string{"CPU 0/KVM": "2", "CPU 1/KVM": "4", "IO iothread1": "2,4"}, "2,4")
		h.Equal(t, "hugepage mappings", vm.hugepages(), "bind:0 N0=64\nbind:1 N1=65")
	})
	n.step("the guest sees the host's nodes", func(t *testing.T) {
		const nodes = "/sys/devices/system/node/"
		h.Equal(t, "the CPUs of its nodes", n.Exec("mirrored", "cat "+nodes+"node*/cpulist"), "0\n1")
		h.Equal(t, "its distances", n.Exec("mirrored", "cat "+nodes+"node*/distance"), read(nodes+"node0/distance")+"\n"+read(nodes+"node1/distance"))
	})
	n.step("only the masked vCPU and the timer are realtime", func(t *testing.T) {
		realtime := map[string]uint{}
		for _, thread := range append(vm.threads(), vm.timerThread(t)) {
			if thread.policy == unix.SCHED_FIFO {
				realtime[thread.name] = thread.priority
			}
		}
		h.Equal(t, "FIFO priorities", fmt.Sprint(realtime), fmt.Sprintf("map[CPU 1/KVM:1 kvm-pit/%d:2]", vm.qemu.PID))
	})
}

// TestGigabytePages also shows that pages of two sizes are counted apart.
func TestGigabytePages(t *testing.T) {
	reserveHugepages(t, 1<<30, 0, 1)
	reserveHugepages(t, 2<<20, 512, 0)
	n := startNode(t)
	const domain = "{cpu: {dedicatedCpuPlacement: true}, memory: {guest: 1Gi, hugepages: {pageSize: 1Gi}}}"
	n.Boot(guest("first", domain))
	vm := n.jail("first")
	h.Equal(t, "hugepage mappings", vm.hugepages(), "bind:1 N1=1")
	h.Equal(t, "the cpuset", vm.file("cpuset.cpus.effective"), "4")
	n.expectRefusal(guest("second", domain), "hugepages 0 on node 0, 0 on node 1")
}
