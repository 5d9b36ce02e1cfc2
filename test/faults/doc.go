// Package faults kills and fails handlers and launchers, and checks each VM against a model. Its tests have the build tag faults.
package faults
