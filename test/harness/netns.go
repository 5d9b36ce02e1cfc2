package harness

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Host is a network namespace that has only a loopback link at first. It ends with the test.
type Host struct {
	T  testing.TB
	ns *os.File
}

// NewHost makes a Host.
func NewHost(t testing.TB) *Host {
	t.Helper()
	h := &Host{T: t}
	Check(t, switchedThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace, which needs root: %w", err)
		}
		if h.ns, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		return netlink.LinkSetUp(&netlink.Device{Index: 1})
	}))
	t.Cleanup(func() { _ = h.ns.Close() })
	return h
}

// switchedThread runs f, which may change its thread's network namespace, and changes it back.
func switchedThread(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	err = f()
	if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Do runs f in the namespace. Sockets that it opens and processes that it starts stay there.
func (h *Host) Do(f func() error) error {
	return switchedThread(func() error {
		if err := unix.Setns(int(h.ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Path names the namespace to other programs, as in `ip link set DEV netns PATH`.
func (h *Host) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.ns.Fd()) }

// Shell runs a script in the namespace, and returns its output.
func (h *Host) Shell(script string) string {
	h.T.Helper()
	var output []byte
	err := h.Do(func() (err error) {
		output, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	if err != nil {
		h.T.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Listen listens on a TCP address in the namespace until the test ends.
func (h *Host) Listen(address string) (listener net.Listener) {
	h.T.Helper()
	Check(h.T, h.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	h.T.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Serve serves HTTP in the namespace until the test ends, and returns the address.
func (h *Host) Serve(address string, handler http.Handler) string {
	listener := h.Listen(address)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	h.T.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

// Dial connects from the namespace to a literal address.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Transport sends HTTP requests from the namespace.
func (h *Host) Transport() *http.Transport {
	return &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}
}

// Fetch returns the body at a URL.
func (h *Host) Fetch(url string) (string, error) {
	response, err := (&http.Client{Transport: h.Transport(), Timeout: 10 * time.Second}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
