package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// namespaces are open descriptors of a jail's namespaces and root directory.
type namespaces struct {
	mount, network, ipc, uts, root *os.File
}

// openNamespaces opens the namespaces of a process or thread, given its directory in /proc.
func openNamespaces(procDir string) (*namespaces, error) {
	ns := &namespaces{}
	for name, file := range map[string]**os.File{
		"ns/mnt": &ns.mount, "ns/net": &ns.network, "ns/ipc": &ns.ipc, "ns/uts": &ns.uts,
	} {
		var err error
		if *file, err = os.Open(procDir + "/" + name); err != nil {
			ns.close()
			return nil, err
		}
	}
	return ns, nil
}

func (ns *namespaces) close() {
	if ns == nil {
		return
	}
	for _, file := range []*os.File{ns.mount, ns.network, ns.ipc, ns.uts, ns.root} {
		_ = file.Close()
	}
}

func inode(file *os.File) uint64 {
	info, err := file.Stat()
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}

// findNamespaces opens the jail's namespaces through any process that is still in them.
func (j *Jail) findNamespaces() error {
	pids, err := j.PIDs()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		ns, err := openNamespaces(fmt.Sprintf("/proc/%d", pid))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			continue
		}
		if err != nil {
			return err
		}
		if inode(ns.mount) != j.MountNamespace || inode(ns.network) != j.NetworkNamespace {
			ns.close()
			continue
		}
		j.namespaces = ns
		return j.inside(func() (err error) {
			ns.root, err = os.Open("/")
			return err
		})
	}
	return ErrEmpty
}

// onThrowawayThread runs f on a thread that ends with it, so f may change the thread's namespaces.
func onThrowawayThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self describes it. Hold it while another does the work.
			defer runtime.UnlockOSThread()
			done <- onThrowawayThread(f)
			return
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- err
			return
		}
		unix.Umask(0o022)
		done <- f()
	}()
	return <-done
}

// inside runs f as root in the jail's namespaces.
func (j *Jail) inside(f func() error) error {
	ns := j.namespaces
	if ns == nil {
		return ErrEmpty
	}
	return onThrowawayThread(func() error {
		for _, file := range []*os.File{ns.network, ns.ipc, ns.uts, ns.mount} {
			if err := withFD(file, func(fd int) error { return unix.Setns(fd, 0) }); err != nil {
				return fmt.Errorf("enter jail: %w", err)
			}
		}
		return f()
	})
}

// withFD runs f with a descriptor that a concurrent Close cannot hand to another file.
func withFD(file *os.File, f func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := conn.Control(func(fd uintptr) { result = f(int(fd)) }); err != nil {
		return err
	}
	return result
}

// Network returns the jail's network namespace, and a path by which other
// processes can open it while this one lives. The file is nil for an empty jail.
func (j *Jail) Network() (*os.File, string) {
	if j.namespaces == nil {
		return nil, ""
	}
	var path string
	err := withFD(j.namespaces.network, func(fd int) error {
		path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
		return nil
	})
	if err != nil {
		return nil, ""
	}
	return j.namespaces.network, path
}
