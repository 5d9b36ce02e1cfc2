package host

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestCPUFeatures(t *testing.T) {
	runtime := fstest.MapFS{
		"usr/share/libvirt/cpu_map/x86_Old.xml": {Data: []byte(`<cpus><model name='Old'><feature name='sse'/><feature name='mpx'/><feature name='hle'/></model></cpus>`)},
		"usr/share/libvirt/cpu_map/x86_New.xml": {Data: []byte(`<cpus><model name='New'><model name='Old'/><feature name='avx'/><feature name='mpx' removed='yes'/></model></cpus>`)},
	}
	hypervisor, err := ParseHypervisor(`<capabilities/>`, `<domainCapabilities><cpu><mode name='host-model' supported='yes'>
		<model>New</model><feature policy='require' name='x2apic'/><feature policy='disable' name='hle'/></mode></cpu></domainCapabilities>`)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := hypervisor.CPUFeatures(runtime); err != nil || !slices.Equal(got, []string{"avx", "sse", "x2apic"}) {
		t.Errorf("got %v, %v", got, err)
	}
}
