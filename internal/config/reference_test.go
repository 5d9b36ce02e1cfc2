package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

func TestEveryKeyIsInTheReference(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Config]()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key != "" && key != "-" && !strings.Contains(string(page), "`"+key+"`") && !strings.Contains(string(page), "`"+key+".") {
			t.Errorf("docs/configuration.md lacks %s", key)
		}
	}
}
