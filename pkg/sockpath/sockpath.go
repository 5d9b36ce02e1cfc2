// Package sockpath reaches unix sockets whose paths pass the kernel's limit of 107 bytes.
package sockpath

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// With gives f a short path to a socket, however deep its directory is.
func With(socket string, f func(path string) error) error {
	dir, err := os.OpenFile(filepath.Dir(socket), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return f(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket)))
}
