//go:build faultpoints || faults

package faultpoint

import (
	"encoding/json"

	"github.com/google/renameio/v2"
)

// Kind is what happens at a step.
type Kind string

// A step fails before it runs, and the handler is killed after it has.
const (
	Fail Kind = "fail"
	Kill Kind = "kill"
)

// Order is in the file that VIRTNODE_FAULT names. It asks for a fault at the first step that is not spared.
type Order struct {
	Kind   Kind
	Spared []string
	// The handler adds the steps that it passes, and the one that met the fault.
	Passed []string
	Met    string
}

// Write replaces the order in a file.
func (o Order) Write(file string) error {
	text, _ := json.Marshal(o)
	return renameio.WriteFile(file, text, 0o600)
}
