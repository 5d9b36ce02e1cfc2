package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// Device nodes that speed up guests or add to what they can have.
const (
	KVMDevice      = "/dev/kvm"
	VhostNetDevice = "/dev/vhost-net"
	VSOCKDevice    = "/dev/vhost-vsock"
)

// CheckKVM returns why KVM cannot run guests, or nil.
func CheckKVM() error {
	if !HasDevice(KVMDevice) {
		return errors.New(KVMDevice + " does not exist")
	}
	if runtime.GOARCH != "amd64" {
		return nil
	}
	// Some sandboxes have a /dev/kvm that runs firmware and little more.
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return fmt.Errorf("read the CPU's features: %w", err)
	}
	if len(cpus) == 0 || !slices.Contains(cpus[0].Flags, "vmx") && !slices.Contains(cpus[0].Flags, "svm") {
		return errors.New("the CPU shows neither vmx nor svm")
	}
	return nil
}

// HasDevice reports whether a device node exists, without opening it.
func HasDevice(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}

// BootID differs after each boot of the machine.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// UnlimitedRealtime reports whether the kernel lets a realtime thread keep its CPU for good.
func UnlimitedRealtime() bool {
	limit, _ := os.ReadFile("/proc/sys/kernel/sched_rt_runtime_us")
	return strings.TrimSpace(string(limit)) == "-1"
}
