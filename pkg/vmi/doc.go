// Package vmi turns manifests into the VirtualMachineInstance that a node runs.
//
// [Manifest.Add] decodes files strictly. [Effective] applies instancetypes,
// preferences, presets and defaults, and refuses by path whatever is invalid or
// would not be honoured. [Changes] says whether one effective VMI can become
// another while it runs. Helpers such as [VCPUs] expect an effective VMI.
//
// The package does no I/O.
package vmi
