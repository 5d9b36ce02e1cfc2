package jail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/virtnode/virtnode/pkg/domain"
	"github.com/virtnode/virtnode/pkg/sockpath"
)

// openPath resolves a path that the jail controls. It follows no link and opens no device or pipe.
func openPath(dir *os.File, path string) (file *os.File, err error) {
	err = withFD(dir, func(dirFD int) error {
		fd, err := unix.Openat2(dirFD, path, &unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
		})
		if err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
		file = os.NewFile(uintptr(fd), path)
		return nil
	})
	return file, err
}

func fdPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// OpenHome opens a regular file below the jail's home for reading. It also works in an empty jail.
func (j *Jail) OpenHome(path string) (*os.File, error) {
	home, err := os.Open(j.hostPath(homeName))
	if err != nil {
		return nil, err
	}
	defer home.Close()
	file, err := openPath(home, strings.TrimPrefix(path, domain.HomeDir))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s in the jail is not a regular file", path)
	}
	return os.Open(fdPath(file))
}

// OpenLauncherLog opens what the jail's launchers wrote to standard error.
func (j *Jail) OpenLauncherLog() (*os.File, error) { return os.Open(j.hostPath(logName)) }

// Home returns the host's path for a path below the jail's home.
// It may be used only until a guest has run in the jail, which could plant links.
func (j *Jail) Home(path string) string {
	return filepath.Join(j.hostPath(homeName), strings.TrimPrefix(path, domain.HomeDir))
}

// OwnHome gives the jail what was put under [Jail.Home].
func (j *Jail) OwnHome() error {
	return filepath.WalkDir(j.hostPath(homeName), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, j.UID, j.UID))
	})
}

// SocketPath returns a path to a socket in the jail that stays valid, whatever the jail does, until release is called.
func (j *Jail) SocketPath(path string) (pinned string, release func(), err error) {
	if j.namespaces == nil {
		return "", nil, ErrEmpty
	}
	socket, err := openPath(j.namespaces.root, path)
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = socket.Close() }
	info, err := socket.Stat()
	if err == nil && (info.Mode().Type() != fs.ModeSocket || int(info.Sys().(*syscall.Stat_t).Uid) != j.UID) {
		err = fmt.Errorf("%s is not a socket of the jail", path)
	}
	if err != nil {
		release()
		return "", nil, err
	}
	return fdPath(socket), release, nil
}

// Dial connects to a socket that a process of the jail listens on.
func (j *Jail) Dial(ctx context.Context, path string) (net.Conn, error) {
	pinned, release, err := j.SocketPath(path)
	if err != nil {
		return nil, err
	}
	defer release()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", pinned)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, errors.Unwrap(err))
	}
	return conn, nil
}

// Listen listens on a socket in the jail, which only the jail's processes and root can reach.
func (j *Jail) Listen(path string) (net.Listener, error) {
	if j.namespaces == nil {
		return nil, ErrEmpty
	}
	dir, err := openPath(j.namespaces.root, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// None of these follows a link in the last element.
	pinned := filepath.Join(fdPath(dir), filepath.Base(path))
	if err := removeIfPresent(pinned); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: pinned, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Lchown(pinned, j.UID, j.UID); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// DialLauncher connects to the launcher's API. Its socket is outside the jail, which cannot replace it.
func (j *Jail) DialLauncher(ctx context.Context) (conn net.Conn, err error) {
	err = sockpath.With(j.hostPath(socketName), func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}
