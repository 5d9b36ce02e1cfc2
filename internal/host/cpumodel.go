package host

import (
	"encoding/xml"
	"fmt"
	"io/fs"

	"k8s.io/apimachinery/pkg/util/sets"
)

// cpuModel is a file of libvirt's CPU map.
type cpuModel struct {
	Parent struct {
		Name string `xml:"name,attr"`
	} `xml:"model>model"`
	Features []struct {
		Name    string `xml:"name,attr"`
		Removed string `xml:"removed,attr"`
	} `xml:"model>feature"`
}

// CPUFeatures lists every feature that a host-model guest gets. libvirt reports only how
// the host differs from a model, so the model is read from the runtime's own CPU map.
func (h *Hypervisor) CPUFeatures(runtime fs.FS) ([]string, error) {
	features, err := modelFeatures(runtime, h.HostCPUModel)
	return sets.List(features.Insert(h.RequiredCPUFeatures...).Delete(h.DisabledCPUFeatures...)), err
}

func modelFeatures(runtime fs.FS, name string) (sets.Set[string], error) {
	if name == "" {
		return sets.New[string](), nil
	}
	var model cpuModel
	data, err := fs.ReadFile(runtime, "usr/share/libvirt/cpu_map/x86_"+name+".xml")
	if err == nil {
		err = xml.Unmarshal(data, &model)
	}
	if err != nil {
		return sets.New[string](), fmt.Errorf("read the CPU model %s: %w", name, err)
	}
	features, err := modelFeatures(runtime, model.Parent.Name)
	for _, feature := range model.Features {
		if features.Insert(feature.Name); feature.Removed == "yes" {
			features.Delete(feature.Name)
		}
	}
	return features, err
}
