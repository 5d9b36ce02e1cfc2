package vmi

// Limits on one manifest file.
const (
	MaxFileBytes = 4 << 20
	// MaxNesting is the depth of maps and lists.
	MaxNesting = 64
	// MaxValues and MaxExpandedBytes count an aliased value each time it is used. They hold for all files of a [Manifest] together.
	MaxValues        = 500_000
	MaxExpandedBytes = 4 * MaxFileBytes
	// MaxSeparators bounds the syntax tree of YAML before it is built. Each can begin two values.
	MaxSeparators = MaxValues / 2
	// MaxObjects is how many objects a request may carry beside its manifest.
	MaxObjects = 4096
	// MaxFaults is how many faults are reported before the rest are dropped.
	MaxFaults = 100
)

// Limits on one VM.
const (
	MaxDisks      = 256
	MaxInterfaces = 32
	// MaxOtherDevices bounds each of filesystems, host devices, GPUs, inputs and panic devices.
	MaxOtherDevices = 32
	// MaxPresets is how many presets may select one VM.
	MaxPresets     = 32
	MaxCPUFeatures = 512
	MaxTotalVCPUs  = 512
	MaxIOThreads   = 256
	// MaxPCIBus is the highest bus that a pciAddress may name.
	MaxPCIBus = 200
	// MaxMemoryBytes also keeps sums of sizes far from overflow.
	MaxMemoryBytes = 64 << 40
)
