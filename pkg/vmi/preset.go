package vmi

import (
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	v1 "kubevirt.io/api/core/v1"
)

type preset = v1.VirtualMachineInstancePreset

const excludePresetsAnnotation = "virtualmachineinstancepresets.admission.kubevirt.io/exclude"

// selects is also true for a malformed selector, so that applyPresets gets to report it.
func selects(p *preset, instance *v1.VirtualMachineInstance) bool {
	if instance.Annotations[excludePresetsAnnotation] == "true" {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(&p.Spec.Selector)
	return err != nil || selector.Matches(labels.Set(instance.Labels))
}

// applyPresets fills what the VMI leaves unset. Presets must agree on all that they fill.
func (c *checker) applyPresets(presets []preset) {
	if len(presets) > MaxPresets {
		c.forbid(metadataPath("labels"), fmt.Sprintf("match %d presets, and at most %d may apply", len(presets), MaxPresets))
		return
	}
	domain := &c.instance.Spec.Domain
	filled := func(sources ...preset) *v1.DomainSpec {
		result := domain.DeepCopy()
		for _, p := range sources {
			if p.Spec.Domain != nil {
				fillFields(result, p.Spec.Domain.DeepCopy())
			}
		}
		return result
	}
	for i, p := range presets {
		if _, err := metav1.LabelSelectorAsSelector(&p.Spec.Selector); err != nil {
			c.forbid(metadataPath("labels"), fmt.Sprintf("the selector of preset %q is invalid: %v", p.Name, err))
		}
		for _, earlier := range presets[:i] {
			for _, path := range differences(domainPath(), filled(earlier, p), filled(p, earlier)) {
				c.forbid(path, fmt.Sprintf("presets %q and %q conflict", earlier.Name, p.Name))
			}
		}
		if len(c.errs) > 0 {
			return
		}
	}
	*domain = *filled(presets...)
}

// fillFields copies the fields and map entries that target lacks. It takes a pointer or a list whole.
func fillFields[T any](target, source *T) {
	fillValue(reflect.ValueOf(target).Elem(), reflect.ValueOf(source).Elem())
}

func fillValue(target, source reflect.Value) {
	switch {
	case target.IsZero():
		target.Set(source)
	case target.Kind() == reflect.Struct:
		for i := range target.NumField() {
			fillValue(target.Field(i), source.Field(i))
		}
	case target.Kind() == reflect.Map:
		for key, value := range source.Seq2() {
			if !target.MapIndex(key).IsValid() {
				target.SetMapIndex(key, value)
			}
		}
	}
}
