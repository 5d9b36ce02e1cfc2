package domain_test

import (
	"path/filepath"
	"strings"
	"testing"
)

// TestGolden also pins what guests know themselves by: UUIDs, MACs, disk names and PCI addresses.
func TestGolden(t *testing.T) {
	manifests, err := filepath.Glob("testdata/*.yaml")
	if err != nil || len(manifests) == 0 {
		t.Fatalf("no manifests: %v", err)
	}
	for _, manifest := range manifests {
		name := strings.TrimSuffix(filepath.Base(manifest), ".yaml")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			instance := effective(t, readFile(t, manifest))
			xml := render(t, instance, example(t, instance))
			checkGolden(t, filepath.Join("testdata", name+".xml"), xml)
			checkSchema(t, xml)
		})
	}
}

func TestGoldenWithoutKVM(t *testing.T) {
	instance := effective(t, readFile(t, "testdata/windows.yaml"))
	plan := example(t, instance)
	plan.Host.Kvm = false
	xml := render(t, instance, plan)
	checkGolden(t, "testdata/windows-emulated.xml", xml)
	checkSchema(t, xml)
}
