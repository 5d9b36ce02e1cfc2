package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// macClaims gives each MAC on the built-in bridge to one attachment, because a second
// guest with it would take the first one's traffic. It is a directory of symbolic
// links from a MAC to its holder's container ID.
type macClaims string

func (dir macClaims) take(a Attachment) error {
	if !a.BuiltIn {
		return nil
	}
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return err
	}
	err := os.Symlink(a.CNI.ContainerID, dir.path(a))
	switch {
	case !errors.Is(err, fs.ErrExist):
		return err
	case dir.heldBy(a):
		return nil
	}
	return fmt.Errorf("another VM on the pod network has the MAC %s", a.podMAC())
}

func (dir macClaims) release(a Attachment) error {
	if !dir.heldBy(a) {
		return nil
	}
	return os.Remove(dir.path(a))
}

func (dir macClaims) heldBy(a Attachment) bool {
	holder, _ := os.Readlink(dir.path(a))
	return holder != "" && holder == a.CNI.ContainerID
}

func (dir macClaims) path(a Attachment) string {
	return filepath.Join(string(dir), a.podMAC())
}
