package host

import (
	"errors"
	"os"
	"strings"
)

// CheckPostCopy fails unless an unprivileged QEMU can fetch memory as its guest touches it.
func CheckPostCopy() error {
	if value, _ := os.ReadFile("/proc/sys/vm/unprivileged_userfaultfd"); strings.TrimSpace(string(value)) != "1" {
		return errors.New("the sysctl vm.unprivileged_userfaultfd is not 1")
	}
	return nil
}
