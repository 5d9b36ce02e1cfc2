// Package proc holds processes by pidfd, so that a reused pid is never mistaken for them.
package proc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ErrGone is proof that a process has ended.
var ErrGone = errors.New("the process has ended")

// ID names one process for as long as the host is up.
type ID struct {
	PID int `json:"pid"`
	// StartTime is in clock ticks since boot.
	StartTime uint64 `json:"startTime"`
}

// Process is a handle on one process.
type Process struct {
	ID
	pidfd  *os.File
	exited chan struct{}
}

// Open returns a handle on the process that now has the pid.
func Open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, ErrGone // the last two: the number now belongs to a thread
	}
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	p := &Process{PID: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), exited: make(chan struct{})}
	if p.StartTime, err = startTime(pid); err != nil {
		p.Close()
		return nil, err
	}
	go p.watch()
	return p, nil
}

// Find returns a handle on the process, or ErrGone.
func (id ID) Find() (*Process, error) {
	p, err := Open(id.PID)
	if err != nil {
		return nil, err
	}
	if p.ID != id || !p.Alive() {
		p.Close()
		return nil, ErrGone
	}
	return p, nil
}

func startTime(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	var stat procfs.ProcStat
	if err == nil {
		stat, err = process.Stat()
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return 0, ErrGone
	}
	return stat.Starttime, err
}

// watch waits in the runtime's poller, so a watched process costs no thread.
func (p *Process) watch() {
	conn, err := p.pidfd.SyscallConn()
	if err != nil {
		return
	}
	err = conn.Read(func(fd uintptr) bool {
		if !hasExited(fd) {
			return false
		}
		// Reaps a child of ours, and fails harmlessly for any other process.
		_ = unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG, nil)
		return true
	})
	if err == nil {
		close(p.exited)
	}
}

func hasExited(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Alive reports whether the process still runs.
func (p *Process) Alive() bool {
	return p.control(func(fd uintptr) error {
		if hasExited(fd) {
			return ErrGone
		}
		return nil
	}) == nil
}

// Signal sends a signal. A process that has ended is no error.
func (p *Process) Signal(signal syscall.Signal) error {
	err := p.control(func(fd uintptr) error { return unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Stop sends a signal and waits up to limit for the process to end.
func (p *Process) Stop(ctx context.Context, signal syscall.Signal, limit time.Duration) error {
	if err := p.Signal(signal); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-time.After(limit):
		return fmt.Errorf("process %d is still there %s after it was %s", p.PID, limit, signal)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Process) control(f func(fd uintptr) error) error {
	conn, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := conn.Control(func(fd uintptr) { result = f(fd) }); err != nil {
		return err
	}
	return result
}

// Close lets go of the process without disturbing it. It accepts nil.
func (p *Process) Close() {
	if p != nil {
		_ = p.pidfd.Close()
	}
}
