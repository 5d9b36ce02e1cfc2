package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// dropEmptyLeases frees the addresses whose files a crash of the node has left empty.
// host-local does not sync them, and its DEL finds a lease only by the holder written inside.
func dropEmptyLeases(dir string) (err error) {
	locks, _ := fs.Glob(os.DirFS(dir), "*/*/lock") // fails only for a bad pattern
	for _, lock := range locks {
		err = errors.Join(err, dropEmptyLeasesBeside(flock.New(filepath.Join(dir, lock))))
	}
	return err
}

func dropEmptyLeasesBeside(lock *flock.Flock) error {
	// A plugin that has the lock may be about to fill one, and has outlived no crash.
	if locked, err := lock.TryLock(); !locked {
		return err
	}
	defer lock.Close()
	dir := filepath.Dir(lock.Path())
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		info, statErr := entry.Info()
		if _, parseErr := netip.ParseAddr(entry.Name()); parseErr == nil && statErr == nil && info.Size() == 0 {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
