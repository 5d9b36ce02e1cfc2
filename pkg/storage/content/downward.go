package content

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/virtnode/virtnode/pkg/storage/iso"
)

func (g *generator) downwardAPI(fields []corev1.DownwardAPIVolumeFile, path *field.Path) []iso.File {
	var list []iso.File
	for i, item := range fields {
		var value string
		switch path := path.Index(i); {
		case (item.FieldRef == nil) == (item.ResourceFieldRef == nil):
			g.fail(field.Required(path, "exactly one of fieldRef and resourceFieldRef"))
		case item.FieldRef != nil:
			value = g.metadataField(item.FieldRef.FieldPath, path.Child("fieldRef", "fieldPath"))
		default:
			value = g.resourceField(item.ResourceFieldRef, path.Child("resourceFieldRef"))
		}
		file := iso.File{Path: item.Path, Data: []byte(value)}
		if item.Mode != nil {
			file.Mode = fs.FileMode(*item.Mode).Perm()
		}
		list = append(list, file)
	}
	return list
}

func (g *generator) metadataField(name string, path *field.Path) string {
	values := map[string]string{
		"metadata.name":      g.Instance.Name,
		"metadata.namespace": g.Instance.Namespace,
		"metadata.uid":       string(g.Instance.UID),
	}
	for prefix, pairs := range map[string]map[string]string{"metadata.labels": g.Instance.Labels, "metadata.annotations": g.Instance.Annotations} {
		if subscript, ok := strings.CutPrefix(name, prefix+"['"); ok && strings.HasSuffix(subscript, "']") {
			return pairs[strings.TrimSuffix(subscript, "']")]
		}
		values[prefix] = formatPairs(pairs)
	}
	value, ok := values[name]
	if !ok {
		g.fail(field.NotSupported(path, name, slices.Sorted(maps.Keys(values))))
	}
	return value
}

// formatPairs writes labels or annotations as a pod's downward API volume does.
func formatPairs(pairs map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		lines = append(lines, fmt.Sprintf("%s=%q", key, pairs[key]))
	}
	return strings.Join(lines, "\n")
}

// resourceField gives one of the VMI's own requests or limits in units of the divisor, rounded up. An unset one is 0.
func (g *generator) resourceField(ref *corev1.ResourceFieldSelector, path *field.Path) string {
	resources := g.Instance.Spec.Domain.Resources
	kind, name, _ := strings.Cut(ref.Resource, ".")
	list, ok := map[string]corev1.ResourceList{"requests": resources.Requests, "limits": resources.Limits}[kind]
	if !ok || !slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, name) {
		g.fail(field.Invalid(path.Child("resource"), ref.Resource, "must be the requests or limits of cpu, memory or ephemeral-storage, as in limits.cpu"))
		return ""
	}
	quantity := list[corev1.ResourceName(name)]
	divisor := ref.Divisor.MilliValue()
	if divisor <= 0 {
		divisor = 1000
	}
	return strconv.FormatInt((quantity.MilliValue()+divisor-1)/divisor, 10)
}
