package vmi

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
)

// jsonFields lists a struct's fields under their JSON names, with inlined structs flattened.
func jsonFields(t reflect.Type) []reflect.StructField {
	var fields []reflect.StructField
	for i := range t.NumField() {
		f := t.Field(i)
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "" && f.Anonymous:
			for _, inner := range jsonFields(pointee(f.Type)) {
				inner.Index = append([]int{i}, inner.Index...)
				fields = append(fields, inner)
			}
		case name != "" && name != "-":
			f.Name = name
			fields = append(fields, f)
		}
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// isScalarStruct reports whether JSON spells a struct as one value, as it does a quantity or a time.
// KubeVirt's own types with an UnmarshalJSON are ordinary objects: it only tidies their addresses.
func isScalarStruct(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t.Kind() == reflect.Struct && (pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		strings.HasPrefix(t.PkgPath(), "k8s.io/apimachinery/") && pointer.Implements(reflect.TypeFor[json.Unmarshaler]()))
}
