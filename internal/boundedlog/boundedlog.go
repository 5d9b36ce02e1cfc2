// Package boundedlog keeps the tail of a log that another process appends to.
//
// Old data is punched out of the file instead of rotated. Offsets stay valid,
// and the writer is never blocked, signalled or even aware.
package boundedlog

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Kept is how much of a log can be read back.
const Kept = 1 << 20

// Trim frees the disk blocks of what can no longer be read. It leaves a margin for readers under way.
func Trim(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() <= 2*Kept {
		return err
	}
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()-2*Kept)
}

// Tail writes the last bytes of a log: at most history, or Kept if that is zero.
func Tail(w io.Writer, file *os.File, history int64) error {
	_, err := copyFrom(w, file, 0, history)
	return err
}

func copyFrom(w io.Writer, file *os.File, offset, history int64) (next int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if history <= 0 || history > Kept {
		history = Kept
	}
	offset = max(offset, info.Size()-history)
	if offset >= info.Size() {
		return offset, nil
	}
	buffer := make([]byte, min(info.Size()-offset, 32<<10))
	n, err := io.CopyBuffer(w, io.NewSectionReader(file, offset, info.Size()-offset), buffer)
	return offset + n, err
}

// Follow is Tail, and then writes what is appended. When ctx ends it writes the rest and returns nil.
func Follow(ctx context.Context, w io.Writer, file *os.File, history int64) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("inotify_init", err)
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	defer changes.Close()
	if _, err := unix.InotifyAddWatch(fd, file.Name(), unix.IN_MODIFY); err != nil {
		return os.NewSyscallError("inotify_add_watch", err)
	}
	defer context.AfterFunc(ctx, func() { _ = changes.Close() })()

	offset, err := copyFrom(w, file, 0, history)
	for events := make([]byte, 512); err == nil; {
		_, waitErr := changes.Read(events)
		offset, err = copyFrom(w, file, offset, 0)
		if errors.Is(waitErr, os.ErrClosed) {
			return err
		}
		err = errors.Join(err, waitErr)
	}
	return err
}
