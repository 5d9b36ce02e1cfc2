//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"libvirt.org/go/libvirt"

	h "github.com/virtnode/virtnode/test/harness"
)

const (
	hotplugFactor, hotplugSlack = 1.5, 20 * time.Millisecond
	live                        = libvirt.DOMAIN_DEVICE_MODIFY_LIVE
	lanConfig                   = `{"cniVersion": "1.0.0", "name": "lan", "type": "bridge", "bridge": "lan0"}`
	lan                         = `{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: lan}, spec: {config: '` + lanConfig + `'}}`
)

func (w *twins) hotplug() {
	n, t := w.node, w.t
	done := make(chan struct{}, 64)
	h.Must(w.plain.conn.DomainEventDeviceRemovedRegister(nil, func(*libvirt.Connect, *libvirt.Domain, *libvirt.DomainEventDeviceRemoved) { done <- struct{}{} }))(t)
	manifest := func(patches ...string) string {
		return h.YAML(h.VMI("vm", append([]string{h.Masquerade, roomToGrow}, patches...)...), lan)
	}
	n.VnctlInput(strings.Repeat("x", 1<<20), "claim", "import", "data", "-")
	disk := w.plain.disks + "/data.img"
	w.plain.Shell(fmt.Sprintf("truncate -s 1M %s; chown %d %[1]s", disk, nobody))
	w.plain.addTap("lan")
	pluginAdd, pluginDel := w.pluginTimes()

	for _, c := range []struct {
		name, patch, xml   string
		addSlack, delSlack time.Duration
	}{
		{"SCSI disk", `spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data, hotpluggable: true}}], domain: {devices: {disks: [{name: data, disk: {bus: scsi}}]}}}`,
			`<disk type="file"><driver type="raw" cache="none"/><source file="` + disk + `"/><target dev="sda" bus="scsi"/><alias name="ua-x"/></disk>`, 0, 0},
		{"virtio disk", `spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data, hotpluggable: true}}], domain: {devices: {disks: [{name: data, disk: {bus: virtio}}]}}}`,
			`<disk type="file"><driver type="raw" cache="none"/><source file="` + disk + `"/><target dev="vdb" bus="virtio"/><alias name="ua-x"/></disk>`, 0, 0},
		{"NIC", `spec: {networks: [{name: default, pod: {}}, {name: lan, multus: {networkName: lan}}], domain: {devices: {interfaces: [{name: default, masquerade: {}}, {name: lan, bridge: {}}]}}}`,
			`<interface type="ethernet"><target dev="lan" managed="no"/><model type="virtio-non-transitional"/><rom enabled="no"/><alias name="ua-x"/></interface>`, pluginAdd, pluginDel},
	} {
		with, without := manifest(c.patch), manifest()
		var add, del, attach, detach samples
		for range rounds {
			add.time(func() { apply(n, with) })
			rest()
			del.time(func() { apply(n, without) })
			rest()
			attach.time(func() { h.Check(t, w.twin.AttachDeviceFlags(c.xml, live)) })
			rest()
			detach.time(func() { h.Check(t, w.twin.DetachDeviceAlias("ua-x", live)); <-done })
			rest()
		}
		compare("plug: "+c.name, add.median(), attach.median(), hotplugFactor, hotplugSlack+c.addSlack)
		compare("unplug: "+c.name, del.median(), detach.median(), hotplugFactor, hotplugSlack+c.delSlack)
	}
	var cliAdd samples
	for range rounds {
		cliAdd.time(func() { n.Vnctl("volume", "add", "vm", "data") })
		rest()
		n.Vnctl("volume", "remove", "vm", "data")
	}
	within("vnctl volume add", cliAdd.median(), 0)
	w.resize(manifest)
}

var (
	memoryDevice = regexp.MustCompile(`(?s)<memory model='virtio-mem'>.*?</memory>`)
	requested    = regexp.MustCompile(`<requested unit='KiB'>\d+`)
)

func (w *twins) resize(manifest func(...string) string) {
	plugged := make(chan uint64, 1024)
	h.Must(w.plain.conn.DomainEventMemoryDeviceSizeChangeRegister(nil, func(_ *libvirt.Connect, _ *libvirt.Domain, event *libvirt.DomainEventMemoryDeviceSizeChange) {
		plugged <- event.Size
	}))(w.t)
	var memory, plainMemory, sockets, plainSockets samples
	const step = 128
	for round := 1; round <= rounds; round++ {
		grown := manifest(fmt.Sprintf("spec: {domain: {memory: {guest: %dMi}}}", 256+round*step))
		kibibytes := uint64(round * step << 10)
		device := requested.ReplaceAllString(memoryDevice.FindString(h.Must(w.twin.GetXMLDesc(0))(w.t)), fmt.Sprint("<requested unit='KiB'>", kibibytes))
		memory.time(func() { apply(w.node, grown) })
		time.Sleep(time.Second) // QEMU sends one such event a second at most
		plainMemory.time(func() {
			h.Check(w.t, w.twin.UpdateDeviceFlags(device, live))
			for <-plugged != kibibytes {
			}
		})
		time.Sleep(time.Second)
	}
	for count := 2; count <= 6; count++ {
		grown := manifest(fmt.Sprintf("spec: {domain: {cpu: {sockets: %d}, memory: {guest: %dMi}}}", count, 256+rounds*step))
		sockets.time(func() { apply(w.node, grown) })
		time.Sleep(time.Second)
		plainSockets.time(func() { h.Check(w.t, w.twin.SetVcpusFlags(uint(count), libvirt.DOMAIN_VCPU_LIVE)) })
		time.Sleep(time.Second)
	}
	compare("plug: 128 MiB of memory", memory.median(), plainMemory.median(), hotplugFactor, hotplugSlack)
	compare("plug: a socket", sockets.median(), plainSockets.median(), hotplugFactor, hotplugSlack)
}

// pluginTimes returns what the CNI plugin takes by itself.
func (w *twins) pluginTimes() (add, del time.Duration) {
	host, pod := h.NewHost(w.t), h.NewHost(w.t)
	times := map[string]*samples{"ADD": {}, "DEL": {}}
	for range rounds {
		for _, verb := range []string{"ADD", "DEL"} {
			plugin := exec.Command("/usr/lib/cni/bridge")
			plugin.Stdin = strings.NewReader(lanConfig)
			plugin.Env = append(os.Environ(), "CNI_COMMAND="+verb, "CNI_CONTAINERID=c", "CNI_IFNAME=net1", "CNI_PATH=/usr/lib/cni", "CNI_NETNS="+pod.Path())
			times[verb].time(func() { h.Check(w.t, host.Do(plugin.Run)) })
		}
	}
	return times["ADD"].median(), times["DEL"].median()
}
