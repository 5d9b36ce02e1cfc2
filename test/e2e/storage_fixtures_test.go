//go:build e2e

package e2e

import (
	"crypto/md5"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	st "github.com/virtnode/virtnode/pkg/storage/storagetest"
	h "github.com/virtnode/virtnode/test/harness"
)

const diskMiB = 1 << 20

// diskTools are shell functions for the guest. They find a disk by the serial number that addDisk gives it.
const diskTools = `
dev() { for d in /sys/block/*; do if grep -qs "id-$1+" $d/serial $d/device/vpd_pg80; then echo /dev/${d##*/}; return; fi; done; return 1; }
sum() { d=$(dev $1) && dd if=$d bs=1M count=1 iflag=direct 2>/dev/null | md5sum | cut -d' ' -f1; }
mib() { d=$(dev $1) && echo $(($(blockdev --getsize64 $d) / 1048576)); }
stamp() { d=$(dev $1) && echo -n "$2" | dd of=$d conv=notrunc,fsync 2>/dev/null; }
iso() { d=$(dev $1) && mkdir -p /mnt/$1 && mount -t iso9660 -o ro $d /mnt/$1 && cd /mnt/$1 && label $d; }
label() { echo "\"$(dd if=$1 bs=8 skip=4101 count=4 2>/dev/null | tr -d ' ')\""; }
`

// storageGuest is one VM with helpers for its disks.
type storageGuest struct {
	*h.Node
	instance *v1.VirtualMachineInstance
	objects  []string
}

func newStorageGuest(n *h.Node, name string, patches ...string) *storageGuest {
	return &storageGuest{Node: n, instance: h.VMI(name, patches...)}
}

func (g *storageGuest) addVolume(name, source string) {
	volume := v1.Volume{Name: name}
	// Through JSON, because the YAML decoder takes the claim of an ephemeral volume for a second source.
	h.Check(g.T, json.Unmarshal(h.Must(yaml.YAMLToJSON([]byte(source)))(g.T), &volume))
	g.instance.Spec.Volumes = append(g.instance.Spec.Volumes, volume)
}

// addDisk adds a volume and its disk. Device is YAML for the disk entry; without it the disk is on SCSI.
func (g *storageGuest) addDisk(name, source string, device ...string) *storageGuest {
	disk := v1.Disk{Name: name, Serial: "id-" + name + "+"}
	h.Check(g.T, yaml.UnmarshalStrict([]byte(append(device, "disk: {bus: scsi}")[0]), &disk))
	g.instance.Spec.Domain.Devices.Disks = append(g.instance.Spec.Domain.Devices.Disks, disk)
	g.addVolume(name, source)
	return g
}

func (g *storageGuest) addFilesystem(name, source string) {
	devices := &g.instance.Spec.Domain.Devices
	devices.Filesystems = append(devices.Filesystems, v1.Filesystem{Name: name, Virtiofs: &v1.FilesystemVirtiofs{}})
	g.addVolume(name, source)
}

// send adds an object, whose body is YAML for its other top-level keys.
func (g *storageGuest) send(kind, name, body string) *storageGuest {
	version := "v1"
	if kind == "DataVolume" {
		version = "cdi.kubevirt.io/v1beta1"
	}
	g.objects = append(g.objects, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s", version, kind, name, body))
	return g
}

// sendVolume binds a claim to a PersistentVolume at a path of the node.
func (g *storageGuest) sendVolume(claim, mode, path string) *storageGuest {
	return g.send("PersistentVolume", "pv-"+claim, fmt.Sprintf("spec: {claimRef: {name: %s, namespace: default}, volumeMode: %s, local: {path: %s}}", claim, mode, path))
}

func (g *storageGuest) sendDataVolume(name, source string) *storageGuest {
	return g.send("DataVolume", name, "spec: {storage: {resources: {requests: {storage: 4Mi}}}, source: "+source+"}")
}

func (g *storageGuest) manifest() string { return h.YAML(g.instance, g.objects...) }

func (g *storageGuest) run(script string) string {
	g.T.Helper()
	return g.Exec(g.instance.Name, diskTools+script)
}

// await repeats a script until it prints want.
func (g *storageGuest) await(script, want string) {
	g.T.Helper()
	g.AwaitExec(g.instance.Name, fmt.Sprintf("%s got=$(%s); echo $got; [ \"$got\" = %q ]", diskTools, script, want))
}

func (g *storageGuest) status(volume string) v1.VolumeStatus {
	for _, status := range g.Instance(g.instance.Name).Status.VolumeStatus {
		if status.Name == volume {
			return status
		}
	}
	return v1.VolumeStatus{}
}

func claimSource(name string) string { return "persistentVolumeClaim: {claimName: " + name + "}" }

// pattern is a disk of 1 MiB that no other name has.
func pattern(name string) []byte {
	return []byte(strings.Repeat(name+" ", diskMiB)[:diskMiB])
}

func patternSum(name string) string { return fmt.Sprintf("%x", md5.Sum(pattern(name))) }

func hostFile(n *h.Node, name string, data []byte) string {
	return st.WriteFile(n.T, filepath.Join(n.Dir, name), data)
}

// loopDevice attaches a file of the node until the test ends.
func loopDevice(n *h.Node, name string) (device, file string) {
	file = hostFile(n, name+".img", pattern(name))
	device = n.Shell("losetup --find --show " + file)
	// The kernel lets go of the device when its last user does.
	n.T.Cleanup(func() { n.Shell("losetup --detach " + device) })
	return device, file
}

func hostPathRoots(more ...string) string {
	return fmt.Sprintf("hostPathRoots: [$DIR, %s]\n", strings.Join(append(more, h.GuestDir()), ", "))
}

func startsWith(n *h.Node, path, want string) {
	n.T.Helper()
	h.Equal(n.T, "the start of "+path, string(h.Must(os.ReadFile(path))(n.T)[:len(want)]), want)
}
