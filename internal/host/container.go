package host

import (
	"errors"
	"os"
)

// CheckContainer returns why guests that were started from this container would end with it, or nil.
func CheckContainer() error {
	if os.Getpid() == 1 {
		return errors.New("the handler has a PID namespace of its own, and guests would end with it; give its pod hostPID")
	}
	// A kernel that hides either link has no cgroup namespaces to differ in.
	own, ownErr := os.Readlink("/proc/self/ns/cgroup")
	hosts, hostErr := os.Readlink("/proc/1/ns/cgroup")
	if ownErr == nil && hostErr == nil && own != hosts {
		return errors.New("the handler has a cgroup namespace of its own, and guests would end with it; make its container privileged")
	}
	return nil
}
