//go:build !faultpoints

package faultpoint

// Passed marks the end of a step.
func Passed(string) {}

func fail(string) error { return nil }
