//go:build node

package node

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	v1 "kubevirt.io/api/core/v1"

	"github.com/virtnode/virtnode/internal/placement"
	"github.com/virtnode/virtnode/pkg/vmi"
	h "github.com/virtnode/virtnode/test/harness"
)

// workload writes and reads every blank disk at once, and then
// touches the guest's free memory, leaving only enough for the agent to answer.
const workload = `
for disk in $(ls /dev/vd? | tail -n +2); do
	(dd if=/dev/zero of=$disk bs=1M count=16 oflag=direct && dd if=$disk of=/dev/null bs=1M iflag=direct count=16) 2>/dev/null &
done
wait
mount -t tmpfs -o size=100% fill /mnt
dd if=/dev/zero of=/mnt/fill bs=1M count=$(awk '/MemAvailable/ { print int($2 / 1024) - 24 }' /proc/meminfo) 2>/dev/null`

// TestOverhead holds placement.Overhead to what VMs take, and logs the figures of docs/placement.md.
func TestOverhead(t *testing.T) {
	n := startNode(t)
	for _, shape := range []struct {
		vcpus, disks int
		memory       string
		video        bool
	}{
		{1, 1, "256Mi", false}, {1, 1, "256Mi", true}, {4, 1, "256Mi", false}, {1, 20, "256Mi", false}, {1, 1, "4Gi", false},
	} {
		n.step(fmt.Sprintf("%+v", shape), func(t *testing.T) {
			defer n.DeleteAll()
			n.Boot(guest("measured", fmt.Sprintf(`
cpu: {cores: %d}
memory: {guest: %s}
resources: {limits: {memory: %[2]s}}
devices: {autoattachGraphicsDevice: %t}`, shape.vcpus, shape.memory, shape.video), h.Masquerade, blankDisks(shape.disks-1)))
			n.Exec("measured", workload)
			checkOverhead(t, n.jail("measured"), n.Instance("measured"))
		})
	}
}

// blankDisks is a patch that adds disks.
func blankDisks(count int) string {
	var disks, volumes string
	for i := range count {
		disks += fmt.Sprintf("{name: blank%d, disk: {bus: virtio}},", i)
		volumes += fmt.Sprintf("{name: blank%d, emptyDisk: {capacity: 1Gi}},", i)
	}
	return fmt.Sprintf("spec: {domain: {devices: {disks: [%s]}}, volumes: [%s]}", disks, volumes)
}

func checkOverhead(t *testing.T, vm jail, instance *v1.VirtualMachineInstance) {
	ram := vmi.GuestMemory(instance)
	guest := residentBytes(vm.qemuFile("smaps"), ram)
	stat := vm.file("memory.stat")
	// The page cache can be reclaimed, but for the part that is tmpfs.
	taken := must(strconv.ParseInt(vm.file("memory.current"), 10, 64)) - field(stat, "file") + field(stat, "shmem") - guest
	allowed := placement.Overhead(instance)
	mib := func(bytes int64) float64 { return float64(bytes) / (1 << 20) }
	t.Logf("MiB: guest touched %.0f; overhead %.1f, of it kernel %.1f; QEMU's RSS beside the guest %.1f; allowed %.1f",
		mib(guest), mib(taken), mib(field(stat, "kernel")), mib(field(vm.qemuFile("status"), "VmRSS:")<<10-guest), mib(allowed))
	if guest < ram*3/4 || taken > allowed || field(vm.file("memory.events"), "oom_kill") != 0 {
		t.Errorf("the guest touched %d of %d bytes, and the VM takes %d beside them where %d are allowed", guest, ram, taken, allowed)
	}
}

// residentBytes returns the resident part of the mapping that has a size.
func residentBytes(smaps string, size int64) int64 {
	for _, mapping := range strings.Split(smaps, "\nSize:")[1:] {
		if field("Size: "+mapping, "Size:")<<10 == size {
			return field(mapping, "Rss:") << 10
		}
	}
	return 0
}

// field returns the number that follows a key at the start of a line.
func field(text, key string) int64 {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			return must(strconv.ParseInt(words[1], 10, 64))
		}
	}
	panic("no field " + key)
}
