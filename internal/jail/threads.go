package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// kernelThreadFlag is PF_KTHREAD in the flags of /proc/PID/stat.
const kernelThreadFlag = 0x00200000

func isKernelThread(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && stat.Flags&kernelThreadFlag != 0
}

// Pins say where in a jail's CPUs its threads run. They are empty for a VM that shares CPUs.
type Pins struct {
	VCPUs, IOThreads []cpuset.CPUSet
	// Rest, if any, takes all other threads off the vCPUs' CPUs: QEMU's, libvirt's, the launcher's and the kernel's workers.
	Rest cpuset.CPUSet
}

// Pin moves each of the jail's threads to its CPUs. libvirt pins only QEMU's own, and only as they start.
//
// Threads go by the names that they gave themselves. One that lies gains nothing but another of its own VM's CPUs.
func (j *Jail) Pin(pins Pins) error {
	if len(pins.VCPUs) == 0 {
		return nil
	}
	named := map[string]cpuset.CPUSet{}
	for i, cpus := range pins.VCPUs {
		named[fmt.Sprintf("CPU %d", i)] = cpus
	}
	for i, cpus := range pins.IOThreads {
		named[fmt.Sprintf("IO iothread%d", i+1)] = cpus
	}
	pids, errs := j.PIDs()
	note := func(err error) {
		if !ended(err) {
			errs = errors.Join(errs, err)
		}
	}
	for _, pid := range pids {
		threads, err := procfs.AllThreads(pid)
		note(err)
		for _, thread := range threads {
			note(pinByName(thread, named, pins.Rest))
		}
	}
	return errs
}

func pinByName(thread procfs.Proc, named map[string]cpuset.CPUSet, cpus cpuset.CPUSet) error {
	name, err := thread.Comm()
	name, _, _ = strings.Cut(name, "/") // a vCPU's ends in /KVM or /TCG
	if own, ok := named[name]; ok {
		cpus = own
	}
	if err != nil || cpus.IsEmpty() {
		return err
	}
	if err := pin(thread.PID, cpus); err != nil {
		return fmt.Errorf("pin thread %q to CPUs %s: %w", name, cpus, err)
	}
	return nil
}

func pin(tid int, cpus cpuset.CPUSet) error {
	var mask unix.CPUSet
	for _, cpu := range cpus.UnsortedList() {
		mask.Set(cpu)
	}
	return unix.SchedSetaffinity(tid, &mask)
}

// ended reports whether an error only says that a thread is gone.
func ended(err error) bool { return errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrNotExist) }

// PinTimerThread keeps KVM's PIT thread on the first vCPU's CPU, so that timer
// interrupts cross no core. It is a kernel thread, which QEMU's own pins miss.
func PinTimerThread(qemuPID int, cpu int, realtime bool) error {
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	name := fmt.Sprintf("kvm-pit/%d", qemuPID)
	for _, process := range processes {
		if comm, _ := process.Comm(); comm != name || !isKernelThread(process.PID) {
			continue
		}
		err = pin(process.PID, cpuset.New(cpu))
		if realtime {
			// One above the vCPUs, or a spinning vCPU would starve its own timer.
			err = errors.Join(err, unix.SchedSetAttr(process.PID, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 2}, 0))
		}
		return err
	}
	return nil
}
